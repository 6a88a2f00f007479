"""Sound from cameras to players, in real time. MediaMTX is the server and FFmpeg the camera and player."""

import subprocess
import threading
from collections import deque
from types import SimpleNamespace

import av
import numpy as np
import pytest

from benchmarks.rig.servers import FFMPEG, HOST, free_port, wait_until
from tests.runtime.fakes import FakeBackend
from tests.runtime.live import beacon
from tests.runtime.live.checks import assert_plays, finish, need, wait_for_frames
from unhaze.media.containers import MPEG_CLOCK
from unhaze.media.sound.aac import SoundEncoder
from unhaze.runtime.live.sound import SoundInput, SoundRelay

CLOSE = 0.04  # seconds. A beep is found to within a packet or two.
UNNOTICED = 0.1  # for a server's viewers, since it aligns the tracks by their arrival
FORMATS = {
    "pcm_alaw": (8000, 1),
    "pcm_mulaw": (8000, 1),
    "g726": (8000, 1),
    "aac": (16_000, 1),
    "libopus": (48_000, 2),
}


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    need("ffmpeg")
    folder = tmp_path_factory.mktemp("beacons")

    def make(codec="pcm_alaw", suffix=".nut", periods=50, size="64x48"):
        path = folder / f"{codec}-{periods}-{size}{suffix}"
        return (
            path if path.exists() else beacon.make(path, codec, *FORMATS[codec], periods=periods, size=size)
        )

    return make


def unchanged():
    return FakeBackend(lambda picture: picture)


def view(url, path, seconds):
    command = [*FFMPEG, "-rtsp_transport", "tcp", "-i", url, "-t", str(seconds), "-c", "copy", path]
    subprocess.run(command, check=True, timeout=60)
    return path


def offset(path):
    offsets = beacon.offsets(path)
    assert len(offsets), path.name
    return np.median(offsets)


def test_each_format_reaches_a_recording_in_sync(watch, stack, footage, tmp_path):
    clips = {codec: footage(codec, ".mp4" if codec == "aac" else ".mkv", 3) for codec in FORMATS}
    cameras = [{"name": codec, "source": str(clip)} for codec, clip in clips.items()]
    statuses = watch(unchanged(), *cameras, output=str(tmp_path / "{name}.mp4"))
    wait_until(lambda: all(status.meter["frames_out"] > 30 for status in statuses), "the recordings")
    stack.close()

    for codec, (_, channels) in FORMATS.items():
        sound = beacon.tracks(recorded := tmp_path / f"{codec}.mp4")["audio"]
        assert (sound["codec_name"], sound["channels"]) == ("aac", channels)
        assert abs(offset(recorded)) < CLOSE, codec


def test_a_served_camera_that_returns_larger_and_with_other_sound(
    start, server, link, add_camera, footage, tmp_path
):
    """MediaMTX has aligned a new stream's tracks only after a moment, so each is viewed before it is used."""
    larger, camera, port = footage("libopus", size="128x96"), add_camera("open", footage()), free_port()
    view(server.url("open"), tmp_path / "camera.mkv", 0.5)
    flags = ("--defog", "off", "--segment-seconds", 600, "--serve", port)
    service = start(server.url("open", port=link.port), "-o", tmp_path / "rec" / "gate.mkv", *flags)
    service.wait_for_frames(25)
    link.silent = True
    camera.start(larger)
    view(server.url("open"), tmp_path / "camera.mkv", 0.5)
    link.silent = False
    link.cut()
    wait_until(lambda: len([*(tmp_path / "rec").iterdir()]) == 2, "a segment of the new size")
    service.wait_for_frames(10)
    for seconds in (0.5, 2.6):
        served = view(f"rtsp://{HOST}:{port}/{HOST}", tmp_path / "served.mkv", seconds)
    finish(service)

    first, second = sorted((tmp_path / "rec").iterdir())
    sizes = [assert_plays(path).sizes for path in (first, second, served)]
    assert sizes == [{(64, 48)}, {(128, 96)}, {(128, 96)}]
    assert [offset(first), offset(second)] == pytest.approx([0, 0], abs=CLOSE)
    assert abs(offset(served)) < UNNOTICED


def test_a_looped_file_is_in_sync_at_every_turn_behind_a_gstreamer_encoder(gstreamer, run, footage, tmp_path):
    codec = "gst:x264enc tune=zerolatency speed-preset=ultrafast"
    flags = ("--loop", "--max-frames", 34, "--defog", "off", "--codec", codec)
    assert run(footage("aac", ".mp4", 1), *flags, "-o", tmp_path / "out.mp4").status == 0

    offsets = beacon.offsets(tmp_path / "out.mp4")
    assert len(offsets) >= 2
    assert abs(offsets).max() < CLOSE


@pytest.mark.parametrize("camera", [[], ["--loop"]])
def test_no_audio_leaves_it_out_of_files_and_recordings(run, footage, tmp_path, camera):
    result = run(
        footage("aac", ".mp4", 1), *camera, "--max-frames", 3, "--no-audio", "-o", tmp_path / "out.mp4"
    )

    assert (result.status, list(beacon.tracks(tmp_path / "out.mp4"))) == (0, ["video"])
    assert "left out" not in result.err


def test_with_audio_false_a_camera_is_not_even_asked_for_it(watch, server, add_camera, footage, tmp_path):
    add_camera("open", footage())
    watch(unchanged(), {"source": server.url("open"), "audio": "false"}, output=str(tmp_path / "out.ts"))

    wait_until(lambda: server.mentions("is reading from path"), "the connection")
    assert server.mentions("with TCP, 1 track (H264)")


def test_a_camera_that_refuses_its_sound_still_gives_its_picture(
    watch, stack, server, add_camera, footage, link, tmp_path, caplog
):
    add_camera("open", footage())
    link.rewrite = lambda message: message.replace(b"trackID=1", b"trackID=7")
    (status,) = watch(unchanged(), server.url("open", port=link.port), output=str(tmp_path / "out.ts"))
    wait_for_frames(status, 3)
    stack.close()

    assert list(beacon.tracks(tmp_path / "out.ts")) == ["video"]
    assert "refuses to send its sound" in caplog.text


def test_garbled_sound_costs_no_frame_and_sound_alone_is_an_outage(
    watch, stack, server, add_camera, footage, link, tmp_path, caplog
):
    add_camera("open", footage("aac"))
    rng, sound, picture = np.random.default_rng(0), b"$\2", b"$\0"
    link.rewrite = lambda m: m[:20] + rng.bytes(len(m) - 20) if m.startswith(sound) and len(m) > 20 else m
    (status,) = watch(
        unchanged(), server.url("open", port=link.port), output=str(tmp_path / "out.mp4"), timeout=1.5
    )
    wait_for_frames(status, 15)
    link.rewrite = lambda message: b"" if message.startswith(picture) else message
    wait_until(lambda: "sound but no picture" in caplog.text, "the outage")
    stack.close()

    assert len(assert_plays(tmp_path / "out.mp4").times) == status.meter["frames_out"]
    assert caplog.text.count("sound that cannot be decoded") == 1


def test_sound_that_falls_behind_skips_to_the_present(monkeypatch):
    clock, sounds = SimpleNamespace(monotonic=lambda: 0), []
    monkeypatch.setattr("unhaze.runtime.live.sound.time", clock)

    def deliver(sound):
        sounds.append(sound)
        clock.monotonic = lambda: 3  # The first took that long.

    with av.open("sine=samples_per_frame=4410:duration=3", format="lavfi") as camera:
        relay, heard = SoundRelay("gate"), SoundInput(camera.streams.audio[0])
        for packet in camera.demux():
            heard.hear(packet)
        heard.waiting = deque(one._replace(arrival=one.timestamp) for one in heard.waiting)
        relay.follow(heard)
        relay.start(deliver)
        wait_until(lambda: sounds and sounds[-1].pts * MPEG_CLOCK > 2.8, "the last sound")
        relay.close()

    assert not [sound for sound in sounds if 0.3 < sound.pts * MPEG_CLOCK < 1.3]


def test_sound_that_hangs_holds_up_neither_picture_nor_exit(run, footage, tmp_path, monkeypatch, stack):
    stack.callback((freed := threading.Event()).set)
    monkeypatch.setattr(SoundEncoder, "write", lambda *_: freed.wait())

    assert (
        run(footage("aac", ".mp4", 1), "--loop", "--max-frames", 14, "-o", tmp_path / "out.mp4").status == 0
    )
    assert len(assert_plays(tmp_path / "out.mp4").times) == 14
