"""Many cameras on one network: batches, NaN, and what a slow part may not do to the rest."""

import re
import subprocess
import sys
import threading
import time

import cv2
import numpy as np

from benchmarks.rig.servers import wait_until
from tests.runtime.fakes import FakeBackend, stretch
from tests.runtime.live.checks import wait_for_frames
from unhaze.media.reading.decoding import Decoder
from unhaze.runtime.dehaze.correctors import NativeCorrector


def gain(status):
    before, after = status.latest
    return after.planes[0].std() / before.planes[0].std()


class Gate:
    """Holds up a function until it is opened, or the test ends."""

    def __init__(self, function, stack):
        self._function, self._opened, self.waiting = function, threading.Event(), False
        self.open = self._opened.set
        stack.callback(self.open)

    def __call__(self, *arguments):
        self.waiting = True
        self._opened.wait()
        return self._function(*arguments)


def test_cameras_are_batched_and_frames_do_not_wait_for_the_network(watch, stack, clip):
    backend = FakeBackend(stretch)
    statuses = watch(backend, *[str(clip())] * 3)
    wait_until(lambda: all(status.dehazer.estimates for status in statuses), "an estimate for each")
    backend.network = gate = Gate(stretch, stack)
    wait_until(lambda: gate.waiting, "the network to be held")
    runs = len(backend.batches)

    for status in statuses:
        wait_for_frames(status, 5)
        assert gain(status) > 1.3
    assert len(backend.batches) == runs
    gate.open()
    wait_until(lambda: len(backend.batches) > runs, "the next run")
    assert backend.batches[runs] == 3


def test_on_a_cpu_the_cameras_share_a_pace_that_leaves_the_cores_to_their_frames(watch, clip, monkeypatch):
    monkeypatch.setattr("unhaze.runtime.live.estimator.CPU_PACE", 4 / cv2.getNumberOfCPUs())
    started = time.monotonic()
    statuses = watch(FakeBackend(stretch), *[str(clip())] * 2)
    wait_until(lambda: all(status.dehazer.estimates >= 3 for status in statuses), "estimates for each")
    assert sum(status.dehazer.estimates for status in statuses) <= 2 + 4 * (time.monotonic() - started)


def test_nan_passes_the_frame_through_and_poisons_nothing(watch, clip, caplog):
    backend = FakeBackend(stretch)
    (status,) = watch(backend, str(clip()))
    wait_for_frames(status, 3)
    assert status.report().frames_passed_through == 0

    backend.network = lambda rgb: rgb * np.nan
    wait_until(lambda: status.report().frames_passed_through > 5, "frames to pass through")
    before, after = status.latest
    assert all(map(np.array_equal, before.planes, after.planes))

    backend.network = stretch
    wait_until(lambda: 1.3 < gain(status) < 1.7, "dehazing to resume")
    passed = status.report().frames_passed_through
    wait_for_frames(status, 5)
    assert status.report().frames_passed_through == passed
    assert caplog.text.count("NaN") == 1


def test_a_camera_that_cannot_keep_up_drops_frames_instead_of_falling_behind(watch, stack, clip):
    gate = Gate(stretch, stack)
    (status,) = watch(FakeBackend(gate), str(clip()), corrector=NativeCorrector, max_frames=2)
    wait_until(lambda: status.meter["frames_dropped"] > 10, "frames to be dropped")
    gate.open()

    wait_until(lambda: status.state == "finished", "two frames")
    assert status.latest[0].time > 10 / 15, "the second is a recent one"


def test_a_dead_camera_and_a_stuck_one_hold_up_no_other(watch, stack, server, add_camera, link, monkeypatch):
    add_camera("open-stuck")
    add_camera("open-good")
    link.silent = True
    decode = Decoder.decode
    gate = Gate(decode, stack)

    def stuck_for_one(*arguments):
        return (gate if threading.current_thread().name.endswith("open-stuck") else decode)(*arguments)

    monkeypatch.setattr(Decoder, "decode", stuck_for_one)
    urls = (
        server.url("open-dead", port=link.port),
        {"name": "open-stuck", "source": server.url("open-stuck")},
        server.url("open-good"),
    )
    dead, stuck, good = watch(FakeBackend(stretch), *urls)
    wait_until(lambda: stuck.meter["frames_dropped"] > 10, "the stuck decoder's backlog to be dropped")
    wait_for_frames(good, 15)
    assert dead.meter["frames_in"] == stuck.meter["frames_out"] == 0

    gate.open()
    wait_for_frames(stuck, 5)


def test_the_threads_of_all_cameras_share_one_heap(clip, tmp_path):
    """Or each heap grows to hold every codec that is ever opened on it. glibc lists them on stderr."""
    script = """
import ctypes, sys
from unhaze.cli import main
status = main(sys.argv[1:])
ctypes.CDLL(None).malloc_stats()
sys.exit(status)
"""
    arguments = ["stream", "demo", clip(), "--loop", "--max-frames", "3", "-o", tmp_path / "{name}.mp4"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert re.findall(r"Arena \d+", done.stderr) == ["Arena 0"]
