"""A machine that has an NVIDIA GPU and runs on its CPU says why, and what cures it."""

import sys
from types import SimpleNamespace

import pytest

from unhaze.base.errors import install_advice
from unhaze.export import tensor_rt
from unhaze.kernels import cuda
from unhaze.runtime.backends import open_backend


@pytest.fixture
def machine(tmp_path, monkeypatch, install):
    """Has no TensorRT. `driver` is the CUDA version that it runs, and `card` a PCI vendor and class."""

    def set_up(driver=None, status=0, jetson=False, card=None):
        def report(version):
            version._obj.value = driver

        library = SimpleNamespace(cuInit=lambda _: status, cuDriverGetVersion=report)
        monkeypatch.setattr(cuda, "_driver", lambda: library if driver else None)
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
        monkeypatch.setattr(cuda, "JETSON_RELEASE", tmp_path if jetson else tmp_path / "absent")
        monkeypatch.setattr(cuda, "PCI_DEVICES", tmp_path / "pci")
        if card:
            (device := tmp_path / "pci/0000:01:00.0").mkdir(parents=True)
            for name, value in zip(("vendor", "class"), card, strict=True):
                (device / name).write_text(f"{value}\n")

    install()
    return set_up


@pytest.fixture
def warning(caplog):
    def start(*arguments):
        caplog.clear()
        open_backend(*arguments).close()
        return "".join(message for message in caplog.messages if "GPU is not used" in message)

    return start


@pytest.mark.parametrize(
    ("has", "backend", "cure"),
    [
        ({"card": ("0x10de", "0x030200")}, "auto", "there is no NVIDIA driver; install one"),
        ({"jetson": True}, "auto", "--runtime nvidia"),
        ({"driver": 12060, "status": 100}, "auto", "groups video and render"),
        ({"driver": 11040}, "auto", "install one for CUDA 12 or newer"),
        ({"driver": 12060}, "auto", "pip install '.[tensorrt-cu12]'"),
        ({"driver": 14000}, "auto", "pip install '.[tensorrt-cu13]'"),
        ({"driver": 12060, "jetson": True}, "auto", "apt install nvidia-jetpack"),
        ({"driver": 12060}, "torch", "pip install '.[cuda12,torch]'"),
        ({"driver": 12060, "jetson": True}, "torch", "NVIDIA's PyTorch for this JetPack"),
        ({"driver": 12060}, "onnxruntime", "--backend auto"),
    ],
)
def test_each_cause_has_its_cure(machine, warning, has, backend, cure):
    machine(**has)
    assert cure in warning(None, backend)


@pytest.mark.parametrize("card", [None, ("0x8086", "0x030000"), ("0x10de", "0x060400")])
def test_a_machine_without_one_says_nothing(machine, warning, card):
    machine(card=card)
    assert not warning()


def test_bindings_that_are_newer_than_the_driver_are_named_at_every_start(
    machine, warning, trt_double, cuda_double, install, tiny_model
):
    machine(driver=12060, jetson=True)
    install(tensorrt=trt_double)
    assert not warning(tiny_model)
    cuda_double.CUDART_VERSION = 13000
    cuda_double.cudaGetDeviceCount = lambda: (cuda_double.cudaError_t.cudaErrorInsufficientDriver, None)
    for _ in range(2):
        said = warning(tiny_model)
        assert "cuda-bindings 13 is too new for the driver, which is for CUDA 12" in said
        assert f"{sys.executable} -m pip install '.[cuda12]'" in said


@pytest.mark.parametrize(
    ("library", "cure"),
    [("libnvdla_compiler.so", "apt install nvidia-l4t-dla-compiler"), ("libnvinfer.so.10", "nvidia-jetpack")],
)
def test_a_jetsons_tensorrt_that_lacks_a_library_gets_its_package(
    machine, warning, cli, tmp_path, monkeypatch, library, cure
):
    machine(driver=12060, jetson=True)
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError('{library}: cannot open\\nshared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    monkeypatch.setattr(tensor_rt, "installed", "tensorrt".__eq__)
    (line,) = (line for line in cli("doctor").out.splitlines() if line.startswith("no   TensorRT   "))
    for said in (line, warning()):
        assert library in said
        assert cure in said
        assert "pip install" not in said


def test_advice_to_add_an_extra_keeps_cuda_12(tmp_path, monkeypatch):
    (installed := tmp_path / "cuda_bindings-12.9.2.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: cuda-bindings\nVersion: 12.9.2\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "'.[cuda12,torch]'" in install_advice("torch")
    assert "'.[cuda13]'" in install_advice("cuda13")
