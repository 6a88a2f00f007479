"""JetPack 6 as nearly as a PC allows: the Pythons of install-pythons.sh, and the steps of docs/jetson.md."""

import json
import os
import re
import subprocess
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
import pytest
from packaging.requirements import Requirement

from benchmarks.rig.servers import ClipPublisher, Server, free_port, make_clip
from tests.networks import tiny_network
from tests.runtime.live.checks import need
from unhaze.base.info import InferenceSettings, Size
from unhaze.cli import main
from unhaze.model.weights import save_weights

HERE, ROOT = Path(__file__).parent, Path(__file__).parents[2]
PYTHONS = ROOT / ".tools/jetpack"
PAGE = (ROOT / "docs/jetson.md").read_text()
INSTALL, *USE = re.findall(r"(?ms)^```sh\n(.*?)^```", PAGE)
NEEDS_A_GPU = re.compile(r"--self-test|\.engine")
ON_THE_PC = "# on the PC"
STILLS = ("jpg", "png", "tif", "webp", "bmp")


class Shell:
    """Runs commands with the given folders first on the PATH, and none of the tests' own environment."""

    def __init__(self, *folders, **variables):
        path = os.pathsep.join([*map(str, folders), os.defpath])
        self.environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        self.environment |= {"PATH": path, "CUDA_VISIBLE_DEVICES": "", **variables}

    def __call__(self, script, folder, statuses=(0,)):
        command = ["bash", "-ec", script]
        done = subprocess.run(command, cwd=folder, env=self.environment, capture_output=True, text=True)
        printed = done.stdout + done.stderr
        assert done.returncode in statuses, f"{script}\n{printed}"
        assert "Traceback" not in printed, f"{script}\n{printed}"
        return printed


@pytest.fixture(scope="module")
def opt(tmp_path_factory):
    """What the page's first block makes of /opt/unhaze."""
    if not (PYTHONS / "made-from").exists():
        pytest.skip("needs tests/jetpack/install-pythons.sh to have run")
    home = tmp_path_factory.mktemp("jetson")
    # On ARM, pyproject.toml's own marker asks for this.
    (home / "constraints.txt").write_text("onnxruntime==1.20.1")
    floor = re.search(r"scikit-build-core>=([\d.]+)", (ROOT / "pyproject.toml").read_text())[1]
    (home / "build.txt").write_text(f"scikit-build-core=={floor}")
    shell = Shell(
        PYTHONS / "system/bin",
        PIP_CONSTRAINT=str(home / "constraints.txt"),
        PIP_BUILD_CONSTRAINT=str(home / "build.txt"),
        PIP_COMPILE="0",
        UNHAZE_CUDA="OFF",  # tests/kernels compiles those
    )
    stand_ins = 'sudo() { "$@"; }; apt() { :; }\n'
    printed = shell(stand_ins + INSTALL.replace("/opt/unhaze", str(home / "unhaze")), ROOT)
    assert "pip-22.0.2" in printed
    return home / "unhaze"


@pytest.fixture(scope="module")
def jetson(opt):
    """The newest dependencies that JetPack 6 is given, over its system's packages."""
    return Shell(opt / "bin")


@pytest.fixture(scope="module")
def lowest(opt, tmp_path_factory):
    """The same build of unhaze on the lowest dependencies, those of the `torch` extra included."""
    folder = tmp_path_factory.mktemp("lowest")
    for installed in opt.glob("lib/*/site-packages/unhaze*"):
        (folder / installed.name).symlink_to(installed)
    (folder / "bin").mkdir()
    (folder / "bin/unhaze").write_text('#!/bin/sh\nexec python -m unhaze "$@"\n')
    (folder / "bin/unhaze").chmod(0o755)
    return Shell(folder / "bin", PYTHONS / "lowest/bin", PYTHONPATH=str(folder))


@pytest.fixture(params=["jetson", "lowest"])
def shell(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Foggy, with a keyframe each second."""
    fog = ["-f", "lavfi", "-i", "testsrc2=d=2,lutyuv=y=140+val/5:u=112+val/8:v=112+val/8"]
    return make_clip(tmp_path_factory.mktemp("clip") / "fog.mp4", fog, "160x96", 15)


def grey_frames(path):
    with av.open(path) as video:
        return np.array([frame.to_ndarray(format="gray") for frame in video.decode(video=0)])


def test_every_dependency_has_a_floor_to_be_tested_at(opt):
    pins = [Requirement(line) for line in (PYTHONS / "lowest.txt").read_text().splitlines()]
    assert not [pin.name for pin in pins if not pin.marker and "==" not in str(pin.specifier)]


def test_on_jetpack_6_no_extra_takes_a_release_that_fails_there(opt):
    (metadata,) = opt.glob("lib/*/site-packages/unhaze-*/METADATA")
    wanted = map(Requirement, re.findall(r"(?m)^Requires-Dist: (.*)", metadata.read_text()))
    machine = {"platform_machine": "aarch64", "python_version": "3.10", "extra": "torch"}
    limits = {
        found.name: found.specifier for found in wanted if found.marker and found.marker.evaluate(machine)
    }
    assert list(limits["onnxruntime"].filter(["1.20.1", "1.21.0"])) == ["1.20.1"]
    assert list(limits["torch"].filter(["2.10.0", "2.11.0"])) == ["2.10.0"]


def test_a_newer_python_is_given_no_pyav_that_these_tests_never_meet(opt):
    (metadata,) = opt.glob("lib/*/site-packages/unhaze-*/METADATA")
    wanted = Requirement(re.search(r"(?m)^Requires-Dist: (av\b.*)", metadata.read_text())[1])
    following = f"{int(av.__version__.split('.')[0]) + 1}.0"
    assert list(wanted.specifier.filter([av.__version__, following])) == [av.__version__]


def test_the_pages_commands_run_as_far_as_they_can_with_no_gpu(jetson, lowest, tmp_path):
    usage = InferenceSettings(mode="guided", working_size=Size(32, 32))
    save_weights(tiny_network("fourier-rwkv"), usage, tmp_path / "mine.safetensors")
    for command in "".join(USE).splitlines():
        if NEEDS_A_GPU.search(command):
            assert re.search(r"TensorRT, which is not|\.engine: ", jetson(command, tmp_path, statuses=(1, 2)))
        else:
            (lowest if ON_THE_PC in command else jetson)(command, tmp_path)
    assert len(grey_frames(tmp_path / "demo.mp4")) > 30
    assert onnx.load(tmp_path / "four.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 4


def test_doctor_finds_what_a_jetson_would_have(shell, tmp_path):
    found = {row["name"]: row["detail"] for row in json.loads(shell("unhaze doctor --json", tmp_path))}
    assert found["Python"].startswith("3.10.")
    assert found["ONNX Runtime"] == "1.20.1"
    assert found["PyAV"].startswith("17.")
    assert "libunhaze_cpu" in found["CPU kernels"]
    assert re.search(r"\[cuda12,torch\]|^torch 2\.8\.0", found["PyTorch"])


def test_every_module_imports_unless_it_needs_another_extra(lowest, tmp_path):
    (tmp_path / "imports.py").write_text("""
import importlib, pkgutil, unhaze
for module in pkgutil.walk_packages(unhaze.__path__, "unhaze.", onerror=print):
    try:
        module.name.endswith("__main__") or importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        print("missing", error.name)
""")
    missing = set(re.findall(r"(?m)^missing (\w+)", lowest("python imports.py", tmp_path)))
    assert missing <= {"accelerate", "gi", "ray", "supervision", "tensorboard", "transformers"}


def test_the_launcher_dehazes_real_fog_on_the_tuned_kernels(jetson, shared, tmp_path):
    video = shared / "data/video/fog_city_pan.mp4"
    assert "CPU kernels" not in jetson(f"python {ROOT}/runtime/stream.py {video} -o clear.mp4", tmp_path)
    hazy, clear = grey_frames(video), grey_frames(tmp_path / "clear.mp4")
    assert clear.shape == hazy.shape
    before, after = (np.abs(np.diff(np.float32(frames[-1]))).mean() for frames in (hazy, clear))
    assert after > 1.5 * before


def test_a_file_stills_and_a_camera_are_dehazed(shell, clip, tmp_path):
    need("mediamtx")
    hazy = grey_frames(clip)
    (tmp_path / "fog").mkdir()
    for kind in STILLS:
        cv2.imwrite(str(tmp_path / f"fog/1.{kind}"), hazy[0])
    shell(f"unhaze stream {clip} -o file.mp4; timeout 600 unhaze image fog -o clear", tmp_path)
    stills = [cv2.imread(str(tmp_path / f"clear/1.{kind}"), cv2.IMREAD_GRAYSCALE) for kind in STILLS]
    with Server(tmp_path) as server, ClipPublisher(server, "locked") as publisher:
        server.start()
        publisher.start(clip)
        config = (
            f"output: camera.mp4\npreview: {free_port()}\ncameras: [{{source: '{server.url('locked')}'}}]"
        )
        (tmp_path / "cameras.yaml").write_text(config)
        shell("unhaze stream --config cameras.yaml --max-frames 20", tmp_path)
    file, camera = (grey_frames(tmp_path / f"{name}.mp4") for name in ("file", "camera"))
    assert (len(file), len(camera)) == (len(hazy), 20)
    for clear in (file[-1], camera[-1], *stills):
        assert clear.std() > 1.1 * hazy[-1].std()


def test_every_kind_of_graph_builds_and_loads(shell, clip, tmp_path):
    # As earlier releases wrote it on a PC, with the newest `onnx`.
    stored = tmp_path / "stored.onnx"
    assert main(["build", "--size", "160x96", "-o", str(stored)]) == 0
    proto = onnx.load(stored)
    proto.ir_version = 14
    onnx.save(proto, stored)
    assert shell(f"python {HERE}/build_and_load.py {clip} {stored}", tmp_path).count(": runs\n") == 9


def test_the_launcher_builds_a_whole_frame_graph_that_passes_compare(lowest, clip, tmp_path):
    lowest(f"python {ROOT}/export/build.py --size 160x96 -o whole.onnx", tmp_path)
    assert "PASS" in lowest(f"unhaze compare whole.onnx {clip} --report whole.html", tmp_path)
    assert (tmp_path / "whole.html").stat().st_size
