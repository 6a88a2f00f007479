"""Signals, a full disk and a failing GPU: how the process ends, and what it leaves."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.rig.servers import HOST, wait_until
from benchmarks.rig.service import UNHAZE, fetch
from tests.runtime.live.checks import assert_plays, finish
from unhaze.runtime.live.children import reap, spawn
from unhaze.runtime.live.outputs import publisher

SUFFIXES = (".mp4", ".mkv", ".ts")


def with_backend(body):
    """The command, with a backend whose class has `body`."""
    script = f"""
import sys, time
from tests.runtime.fakes import FakeBackend
from unhaze.cli import main
from unhaze.base.errors import UnhazeError
from unhaze.runtime.dehaze import factory
from unhaze.runtime.live import session
from unhaze.runtime.dehaze.correctors import CpuCorrector

class Backend(FakeBackend):
    {body}

def open_corrector(*_, **__):
    backend = Backend()
    backend.on_gpu = True  # so that every frame is estimated
    return CpuCorrector(backend)

factory.open_corrector = open_corrector
sys.exit(main())
"""
    root = str(Path(__file__).parents[3])
    return ["env", f"PYTHONPATH={root}", sys.executable, "-c", script]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_the_middle_of_an_outage(start, server, camera, link, tmp_path, number):
    sources = server.url("open", port=link.port), server.url("open"), server.url("open-absent")
    service = start(*sources, "-o", tmp_path / "{name}.mp4", "--timeout", 600)
    service.wait_for_frames(10)
    service.wait_for_frames(camera=1)
    link.silent = True  # The reader now sits inside FFmpeg for longer than `stop` waits.
    service.wait_for_frames(5, camera=1)

    service.stop(number)

    assert service.process.returncode == 0
    silent, live, absent = service.stats()
    for stats in (silent, live):
        assert len(assert_plays(tmp_path / f"{stats['name']}.mp4").times) == stats["frames_out"]
        assert 0 < stats["latency_ms"]["p50"] <= stats["latency_ms"]["p95"] <= stats["latency_ms"]["p99"]
    assert (absent["state"], absent["frames_in"], absent["latency_ms"]["p50"]) == ("wrong path", 0, None)
    assert not (tmp_path / f"{absent['name']}.mp4").exists()


def test_a_signal_while_an_engine_is_being_built(start, clip):
    building = "def __init__(self): print('building', flush=True); time.sleep(600)"
    service = start(clip(), "--loop", program=with_backend(building))
    wait_until(lambda: "building" in service.log, "the build to begin")

    finish(service)
    assert service.stats()[0]["state"] == "connecting"


def test_a_signal_while_a_camera_is_stuck_in_a_driver(start, clip, tmp_path):
    stuck = """def __init__(self):
        super().__init__()
        apply, frames = CpuCorrector.apply, iter(range(5))
        def apply_five(*arguments):
            if next(frames, None) is None: print('stuck', flush=True); time.sleep(600)
            return apply(*arguments)
        CpuCorrector.apply = apply_five"""
    service = start(clip(), "--loop", "-o", tmp_path / "out.mp4", program=with_backend(stuck))
    wait_until(lambda: "stuck" in service.log, "the hang")

    service.stop()

    assert len(assert_plays(tmp_path / "out.mp4").times) == service.stats()[0]["frames_out"] >= 5


def test_an_interrupted_file_is_complete_but_does_not_pass_for_done(start, clip, tmp_path):
    slow = "def __init__(self): super().__init__(seconds=0.3)"
    service = start(clip(), "-o", tmp_path / "out.mp4", program=with_backend(slow))
    service.wait_for_frames(2)

    service.stop(signal.SIGINT)

    assert service.process.returncode == 130
    assert service.stats()[0]["state"] == "interrupted"
    assert len(assert_plays(tmp_path / "out.partial.mp4").times) == service.stats()[0]["frames_out"] < 30


def test_sigkill_loses_under_two_seconds(start, server, camera, tmp_path):
    outputs = [tmp_path / f"out{suffix}" for suffix in SUFFIXES]
    # With one keyframe in all, nothing may depend on the next.
    flags = [flag for output in outputs for flag in ("-o", output)]
    service = start(server.url("open"), *flags, "-o", server.url("open-out"), "--gop", 1000)
    service.wait_for_frames(50)
    children, frames = service.tree()[1:], service.cameras()[0]["frames_out"]

    service.stop(signal.SIGKILL)

    for output in outputs:
        assert len(assert_plays(output).times) > frames - 2 * 15
    wait_until(lambda: not any(map(is_alive, children)), "the publisher to end")


def test_a_child_is_spared_ctrl_c_but_gets_no_share_of_the_cpu_of_its_own():
    child = spawn(publisher.__name__)
    try:
        wait_until(lambda: os.getpgid(child.pid) == child.pid, "a process group of its own")
        assert os.getsid(child.pid) == os.getsid(0)  # Linux shares the CPU among sessions first.
    finally:
        reap(child, patience=0)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.external
def test_disk_full(start, clip, tmp_path):
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    (disk := tmp_path / "disk").mkdir()
    mounting = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', str(disk)]
    flags = [flag for suffix in SUFFIXES for flag in ("-o", disk / f"out{suffix}")]
    service = start(clip(), "--loop", *flags, program=[*mounting, *UNHAZE])
    service.wait_for_frames(40)
    disk = Path(f"/proc/{service.process.pid}/root{disk}")

    def all_outputs(state):
        return all(output["state"] == state for output in service.cameras()[0]["outputs"])

    frames = service.cameras()[0]["frames_out"]
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2 << 20))
    wait_until(lambda: all_outputs("failing"), "the disk to be full")
    service.wait_for_frames(50)
    assert fetch(service.url + "healthz")[0] == 503
    for suffix in SUFFIXES:
        assert len(assert_plays(disk / f"out{suffix}").times) > frames - 2 * 15

    (disk / "filler").unlink()
    wait_until(lambda: all_outputs("writing"), "recording to resume")
    service.wait_for_frames(15)
    service.process.send_signal(signal.SIGSTOP)  # The disk lasts only as long as the process.
    for suffix in SUFFIXES:
        assert sum(len(assert_plays(path).times) for path in disk.glob(f"out_*{suffix}")) > 10
    assert service.log.count("No space left") == service.log.count("works again") == 3


FAILURES = {
    "an error of ours": ("raise UnhazeError('the GPU fell off the bus')", "fell off the bus"),
    "a library's error": ("raise RuntimeError('CUDA error 719')", "CUDA error 719"),
    "a hang": (
        "session.HANG_SECONDS, self.close = 1, lambda: time.sleep(600); time.sleep(600)",
        "has been stuck",
    ),
}


@pytest.mark.parametrize(("failure", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failed_gpu_ends_the_process(start, stack, clip, tmp_path, failure, message):
    mute = stack.enter_context(socket.create_server((HOST, 0)))  # Another camera's reader is inside FFmpeg.
    sources = shutil.copy(clip(), tmp_path / "in.mp4"), f"rtsp://{HOST}:{mute.getsockname()[1]}/mute"
    body = f"""def infer(self, images):
        if len(self.batches) == 8: {failure}
        return super().infer(images)"""
    service = start(*sources, "--loop", "-o", tmp_path / "{name}.mkv", program=with_backend(body))

    assert service.process.wait(60) == 1
    assert message in service.log.splitlines()[-1]
    assert "Traceback" not in service.log
    assert len(assert_plays(tmp_path / "in.mkv").times) == service.stats()[0]["frames_out"]


def test_python_is_not_ended_under_a_reader_that_still_waits():
    """A real one would crash only if its callback fell just after Python's end, so that is watched for."""
    code = """if True:
        import atexit, threading
        from unhaze.cli import main
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        atexit.register(print, "ending")
        raise SystemExit(main())"""
    done = subprocess.run([sys.executable, "-c", code, "stream"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "nothing to dehaze" in done.stderr
