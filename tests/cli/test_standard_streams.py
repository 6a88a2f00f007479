import logging
import subprocess
import sys
import warnings

import av
import pytest

from unhaze.base.redaction import redact

# Each is refused, or fails, before any connection is made.
URLS = [
    "http://admin:open SECRET@127.0.0.1:9/snap.jpg",
    "http://admin:SECRET/'@@127.0.0.1:9/snap.jpg",
    "https://127.0.0.1:9/SECRET/m.onnx",
    "rtsp://admin:pw@127.0.0.1:9/my SECRET,",
    "ftp://127.0.0.1:9/c.yaml?auth=SECRET",
]
PLACES = [
    "image {} -o a.jpg",
    "image a.jpg -o {}",
    "eval {}",
    "eval . --labels {}",
    "stream --config {}",
    "stream demo --model {}",
    "stream demo --stats-json {}",
    "stream demo --backend {}",
    "stream demo --size {}",
    "build -o {}",
    "import {} -o m.safetensors",
    "compare {} demo",
    "train {}",
    "models {}",
    "{}",
]


@pytest.mark.parametrize("place", PLACES)
def test_a_url_in_the_wrong_place_shows_no_secret(cli, tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    for url in URLS:
        result = cli(*(word.format(url) for word in place.split()))
        result.refused()
        assert "secret" not in (result.out + result.err).lower()
    assert not list(tmp_path.iterdir())


def test_every_way_to_stderr_is_masked(cli, monkeypatch):
    url = "rtsp://admin:SECRET@camera/SECRET"

    def run(_):
        logging.getLogger("unhaze.any").info("opening %s", url)
        logging.getLogger("unhaze.any").error("failed", exc_info=ValueError(url))
        print(warnings.formatwarning(url, UserWarning, "library.py", 1), file=sys.stderr)

    monkeypatch.setattr("unhaze.cli.models.run", run)
    assert cli("models").err.count("rtsp://***@camera/***") == 3


def test_masking_keeps_what_is_no_secret():
    for text in (
        "rtsp://camera:554 is offline",
        "write it as rtsp://user:password@host:port/path",
        "a/b.mp4",
    ):
        assert redact(text) == text


def test_a_crash_is_masked_too():
    code = """
import unhaze.cli.models, unhaze.cli
unhaze.cli.models.run = lambda _: int("rtsp://admin:" + "sec" "ret@camera")
unhaze.cli.main()"""
    done = subprocess.run([sys.executable, "-c", code, "models"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "rtsp://***@camera" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("redirection", ["<&- >&- 2>&-", "2>/dev/full"])
def test_a_file_job_needs_no_standard_stream(tmp_path, redirection):
    script = f'"$0" -m unhaze stream demo --max-frames 3 -o out.mp4 {redirection}'
    assert subprocess.run(["sh", "-c", script, sys.executable], cwd=tmp_path).returncode == 0
    with av.open(tmp_path / "out.mp4") as video:
        assert len(list(video.decode(video=0))) == 3


def test_an_error_keeps_its_status_and_a_lost_result_is_a_failure():
    def status(arguments):
        command = ["sh", "-c", f'"$0" -m unhaze {arguments}', sys.executable]
        return subprocess.run(command, stderr=subprocess.DEVNULL).returncode

    assert (status("absent 2>&-"), status("absent 2>/dev/full"), status("models >&-")) == (2, 2, 1)
