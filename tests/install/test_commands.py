import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.install.test_docs import PAGES
from unhaze.cli import COMMANDS

REFERENCE = Path(__file__).parents[2] / "docs/commands.md"
HEAVY = ("torch", "onnx", "onnxruntime", "av", "cv2", "tensorrt_rtx", "aiohttp")


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_help_needs_no_large_package():
    printed = python(f"""
import contextlib, sys
sys.modules.update(dict.fromkeys({HEAVY}))
from unhaze.cli import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
""")
    assert re.findall(r"usage: unhaze (\w+)", printed) == list(COMMANDS)


def test_dehazing_with_a_preset_neither_imports_pytorch_nor_starts_telemetry(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    loaded = python("""
import sys, numpy, unhaze
with unhaze.Dehazer(backend="onnxruntime") as dehaze:
    dehaze(numpy.zeros((32, 32, 3), "uint8"))
print(*sys.modules)
""").split()
    assert "onnxruntime" in loaded
    assert not {"torch", "unhaze.model.base", "unhaze.training"} & set(loaded)
    assert not list(tmp_path.rglob("Microsoft"))


def test_kernels_models_and_training_import_without_pyav_or_tensorrt():
    imported = python("""
import importlib, pkgutil, sys
sys.modules.update(av=None, tensorrt=None, tensorrt_rtx=None)
for name in ("unhaze.kernels", "unhaze.model", "unhaze.training"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        print(importlib.import_module(module.name).__name__)
""").split()
    assert {"unhaze.kernels.library", "unhaze.model.weights", "unhaze.training.config"} <= set(imported)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_lists_the_command_and_uses_only_flags_that_it_has(cli, capfd, command):
    with pytest.raises(SystemExit):
        cli(command, "--help")
    flags = set(re.findall(r"--[\w-]+", capfd.readouterr().out))
    manual = "\n".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    examples = " ".join(re.findall(rf"unhaze {command} ([^`|#\n]*)", manual))
    assert f"| `{command}` |" in REFERENCE.read_text()
    assert set(re.findall(r"--[\w-]+", examples)) <= flags


def test_a_wrong_command_line_gets_one_line_without_the_password(cli):
    for arguments in ([], ["dehaze"], ["models", "rtsp://admin:hunter2@camera/live"]):
        result = cli(*arguments)
        result.refused("--help")
        assert len(result.err.splitlines()) == 1
        assert "hunter2" not in result.err


def test_a_choice_in_any_letter_case(cli):
    cli("stream", "absent.mp4", "--transport", "UDP", "--backend", "Torch", "--mode", "GUIDED").refused(
        "absent.mp4"
    )


def test_an_ascii_locale_takes_any_name(tmp_path):
    (tmp_path / "c.yaml").write_text("cameras: [{source: demo, name: 北门}]\noutput: '{name}.mp4'", "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [
        sys.executable,
        REFERENCE.parents[1] / "runtime/stream.py",
        "--config",
        "c.yaml",
        "--max-frames",
        "1",
    ]
    subprocess.run(command, cwd=tmp_path, env=os.environ | locale, check=True)
    assert (tmp_path / "北门.mp4").stat().st_size


def test_doctor_says_what_is_there(cli):
    found = {finding["name"]: finding for finding in json.loads(cli("doctor", "--json").out)}
    assert found["PyTorch"]["ok"]
    assert {"ONNX Runtime", "GPU", "CUDA kernels", "TensorRT", "TensorRT plugins"} <= found.keys()
    assert len(cli("doctor").out.splitlines()) == len(found)


def test_the_version_is_the_projects(cli, capfd):
    with pytest.raises(SystemExit, match="0"):
        cli("--version")
    version = re.search(r'(?m)^version = "(.*)"', (REFERENCE.parents[1] / "pyproject.toml").read_text())[1]
    assert capfd.readouterr().out == f"unhaze {version}\n"
