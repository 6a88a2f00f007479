"""What writing does to whatever is already at the output's name."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.runtime.fakes import scene, use_fake
from tests.runtime.player import record
from unhaze.base.errors import InputError
from unhaze.base.files import replacing, write_bytes

COMMANDS = {
    ".mp4": ("stream", "demo", "--max-frames", 1, "--overwrite"),
    ".png": ("image", "in.png", "--overwrite"),
    ".onnx": ("build", "--overwrite"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    use_fake(monkeypatch)
    monkeypatch.chdir(tmp_path)
    Image.fromarray(scene()).save("in.png")


@pytest.fixture(params=COMMANDS)
def output(request):
    return Path(f"out{request.param}")


@pytest.fixture
def write(cli, output):
    return lambda: cli(*COMMANDS[output.suffix], "-o", output)


def test_a_link_stays_and_its_file_keeps_its_permissions_and_owner(write, output):
    target = Path("private")
    target.write_bytes(b"earlier")
    target.chmod(0o640)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(target, *owner)
    output.symlink_to(target)
    assert write().status == 0
    assert output.is_symlink()
    assert target.read_bytes() != b"earlier"
    now = target.stat()
    assert (stat.S_IMODE(now.st_mode), now.st_uid, now.st_gid) == (0o640, *owner)


def test_a_read_only_file_is_refused(write, output):
    output.write_bytes(b"earlier")
    output.chmod(0o444)
    write().refused(output.name, "read-only")
    assert output.read_bytes() == b"earlier"


def test_a_pipe_is_refused_and_stays_a_pipe(write, output):
    os.mkfifo(output)
    write().refused(output.name, "pipe")
    assert output.is_fifo()


def test_a_link_to_itself_is_refused(write, output):
    output.symlink_to(output)
    write().refused(output.name)
    assert output.is_symlink()


@pytest.mark.parametrize(
    "arguments",
    [
        "stream pipe.mp4 -o out.mp4",
        "image pipe.png -o out.png",
        "build --model pipe.onnx -o out.onnx",
        "import pipe.pth -o out.safetensors",
    ],
)
def test_a_pipe_as_input_is_refused_without_waiting_for_a_writer(cli, arguments):
    name = next(word for word in arguments.split() if word.startswith("pipe"))
    os.mkfifo(name)
    cli(*arguments.split()).refused(name, "is a pipe")


def test_a_private_file_is_private_while_it_is_written():
    path = Path("secret")
    path.touch(0o600)
    with replacing(path) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600


def test_a_new_file_gets_the_usual_permissions():
    write_bytes(Path("new"), b"data")
    assert Path("new").stat().st_mode == Path("in.png").stat().st_mode


def test_a_pipe_is_sent_the_statistics(cli):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert cli("stream", "demo", "--max-frames", 2, "--stats-json", "pipe").status == 0
        assert json.load(reader)["streams"][0]["frames_out"] == 2
    assert Path("pipe").is_fifo()


def test_the_file_behind_standard_output_is_added_to_and_not_replaced(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    source = record(tmp_path / "in.mp4", frames=2)
    command = [sys.executable, "-m", "unhaze", "stream", source, "--stats-json", "/dev/fd/1"]
    with log.open("ab") as stdout:
        subprocess.run(command, cwd=tmp_path, stdout=stdout, check=True)
    first, rest = log.read_text().split("\n", 1)
    assert (first, json.loads(rest)["streams"][0]["frames_out"]) == ("earlier", 2)


def test_a_pipe_is_never_replaced_even_without_an_earlier_check():
    os.mkfifo("pipe")
    with pytest.raises(InputError, match="is a pipe"), replacing(Path("pipe")):
        pass
    assert Path("pipe").is_fifo()
