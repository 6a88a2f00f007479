"""Recordings, fed faster than real time."""

import errno
import json
import os
import resource
import shutil
import threading
import time
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest

from benchmarks.rig.servers import wait_until
from tests.runtime.fakes import FakeBackend
from tests.runtime.jobs import camera_job
from tests.runtime.live.checks import assert_plays, need
from unhaze.media.containers import LIVE_SUFFIXES
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.media.writing.packets import PacketEncoder
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.endpoints import Rtsp, parse_output
from unhaze.runtime.live.faults import Fault
from unhaze.runtime.live.outputs.recording import Recorder
from unhaze.runtime.live.outputs.retention import report_other_files
from unhaze.runtime.live.sources import SOURCES
from unhaze.runtime.live.sources.source import Source

CAP = 150_000


def encode(times, rate=10, **options):
    """Packets of noise, which no encoder can shrink by itself."""
    need("ffprobe")
    rng, packets = np.random.default_rng(0), []
    frames = [Frame((rng.integers(0, 256, (48, 64, 3), np.uint8),), time=time) for time in times]
    encoder = PacketEncoder(frames[0], Fraction(rate), EncoderSettings(**options), packets.append)
    for frame in frames:
        encoder.write(frame)
    encoder.close()
    return packets


def recorder(path, segment_seconds=None, max_disk=None):
    return Recorder(parse_output(str(path)), camera_job(segment_seconds=segment_seconds, max_disk=max_disk))


def record(recording, packets):
    for packet in packets:
        recording.write(packet)
    recording.close()


@pytest.mark.parametrize("suffix", LIVE_SUFFIXES)
def test_the_cap_holds_across_restarts_and_deletes_only_our_own_oldest(tmp_path, suffix):
    strangers = [tmp_path / name for name in ("notes.txt", f"gate_20000101T000000Z{suffix}")]
    for path in strangers:
        path.write_bytes(bytes(CAP))
    record(recorder(tmp_path / f"gate_2{suffix}", 2, CAP), encode([0]))
    kept = set(tmp_path.iterdir())
    packets = encode(np.arange(200) / 10)
    assert sum(len(packet.data) for packet in packets) > 1.5 * CAP

    earlier = set()
    for _ in range(2):
        recording = recorder(tmp_path / f"gate{suffix}", 2, CAP)
        for packet in packets:
            recording.write(packet)
            segments = set(tmp_path.iterdir()) - kept
            assert sum(path.stat().st_size for path in segments) <= CAP
        recording.close()
        assert sum(path.stat().st_size for path in segments) > CAP / 2
        now = {(path, path.stat().st_mtime_ns) for path in segments}
        assert not now & earlier
        earlier = now
    assert kept < set(tmp_path.iterdir())
    assert len(assert_plays(min(segments)).times) == 20


def test_a_restart_keeps_the_earlier_recording(tmp_path):
    record(recorder(tmp_path / "out.mp4"), encode([0, 0.1, 0.2]))
    record(recorder(tmp_path / "out.mp4"), encode([0]))

    assert [len(assert_plays(path).times) for path in sorted(tmp_path.iterdir())] == [3, 1]


@pytest.mark.parametrize("suffix", LIVE_SUFFIXES)
def test_an_outage_of_a_week_loses_no_frame(tmp_path, suffix):
    week = 7 * 86_400
    record(recorder(tmp_path / f"out{suffix}"), encode([0, 0.1, week, week + 0.1], gop=100))

    assert sum(len(assert_plays(path).times) for path in tmp_path.iterdir()) == 4


def test_frames_do_not_wait_for_a_slow_disk_to_sync_and_its_errors_are_heard(tmp_path, monkeypatch):
    answer = threading.Event()

    def fsync(_):
        answer.wait(5)
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr("unhaze.runtime.live.outputs.segment.SYNC_SECONDS", 0)
    recording, packets = recorder(tmp_path / "out.ts"), iter(encode(np.arange(200) / 10))
    for packet in islice(packets, 20):
        recording.write(packet)
    assert len(assert_plays(tmp_path / "out.ts").times) == 20

    answer.set()
    with pytest.raises(Fault, match="Input/output error"):
        wait_until(lambda: recording.write(next(packets)), "the error")


def test_the_bitrate_holds_when_the_frame_rate_changes():
    times = [*np.arange(50) / 10, *5 + np.arange(450) / 30]
    last_seconds = encode(times, bitrate=60_000)[-300:]

    assert 8 * sum(len(packet.data) for packet in last_seconds) / 10 == pytest.approx(60_000, rel=0.25)


def test_the_cap_spares_what_only_looks_like_its_own_and_says_so_once(tmp_path, caplog):
    packets, path = encode(np.arange(200) / 10), tmp_path / "gate.mp4"
    record(recorder(path, 2, CAP), packets[:40])
    locked, ours = sorted(tmp_path.iterdir(), key=lambda segment: len(segment.name))
    locked.chmod(0o444)
    shutil.copy(ours, tmp_path / "gate_20000101T000000Z.mp4")
    record(recorder(path, 2), packets[:20])  # with no cap, like all that earlier versions left
    kept = {other: other.read_bytes() for other in tmp_path.iterdir() if other != ours}
    first = ours.read_bytes()
    record(recorder(tmp_path / "yard.mp4", 2, CAP), packets[:20])

    with caplog.at_level("INFO"):
        report_other_files([path, tmp_path / "yard.mp4"])
    record(recorder(path, 2, CAP), packets[60:])

    assert kept == {other: other.read_bytes() for other in kept}
    assert not ours.exists() or ours.read_bytes() != first
    (message,) = caplog.messages
    assert f"other files take {sum(map(len, kept.values())) / 1000:.1f}KB (3 of them)" in message


@pytest.mark.parametrize("suffix", LIVE_SUFFIXES)
def test_a_flush_stores_every_frame_and_the_file_goes_on(tmp_path, suffix):
    times = [0, 0.1, 0.2, 9, 9.1, 9.2, 9.3, 9.4]
    recording = recorder(path := tmp_path / f"out{suffix}")
    for count, packet in enumerate(encode(times), 1):
        recording.write(packet)
        if count in (3, 5):
            recording.flush()
            assert len(assert_plays(path).times) == count
    recording.close()

    played = assert_plays(path).times
    assert np.subtract(played, played[0]) == pytest.approx(times, abs=0.002)


def test_a_departed_cameras_last_frames_reach_the_disk(watch, monkeypatch, tmp_path):
    class Departing(Source):
        sent = False

        def read(self):
            if not Departing.sent:
                Departing.sent = True
                yield from ((index, True) for index in range(3))
            raise Fault("it closed the connection")

        def decode(self, packet):
            time.sleep(0.1)  # so that it is gone before any is decoded
            return [Frame((np.zeros((48, 64, 3), np.uint8),), time=packet / 10)]

    monkeypatch.setitem(SOURCES, Rtsp, Departing)
    (status,) = watch(FakeBackend(), "rtsp://127.0.0.1:1/", output=str(path := tmp_path / "out.mp4"))

    wait_until(lambda: path.exists() and b"mdat" in path.read_bytes(), "the frames to be stored")
    assert (len(assert_plays(path).times), status.state) == (3, "offline")


def test_frames_lost_to_a_full_disk_are_counted_and_fail_the_run(run, clip, tmp_path):
    stats, source = tmp_path / "s.json", clip()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, limits[1]))
    try:
        result = run(source, "--loop", "--max-frames", 30, "-o", tmp_path / "out.mp4", "--stats-json", stats)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    saved = sum(len(assert_plays(path).times) for path in tmp_path.glob("out*.mp4"))
    (output,) = json.loads(stats.read_text())["streams"][0]["outputs"]
    assert (result.status, output["frames_written"], output["frames_dropped"]) == (1, saved, 30 - saved)
    assert f"{saved} frames written and {30 - saved} lost" in result.err.splitlines()[-1]
    assert saved
