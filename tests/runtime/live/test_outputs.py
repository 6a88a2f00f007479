"""Recordings, RTSP publishing and GStreamer outputs, through the command."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.rig.servers import PASSWORD, wait_until
from benchmarks.rig.service import fetch
from tests.runtime.live.checks import assert_plays, contrast, finish, play
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.live.outputs import publisher


def output_state(service, index):
    return service.cameras()[0]["outputs"][index]["state"]


def watch(url):
    """What a viewer decodes who joins in the middle of a group of pictures, as all do."""
    return play(url, "-rtsp_transport", "tcp", "-analyzeduration", "1", "-read_intervals", "%+#30")


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_published_stream_plays(gstreamer, start, server, clip, codec):
    service = start(clip(), "--loop", "--codec", codec, "-o", server.url("locked-out", password=PASSWORD))
    wait_until(lambda: server.publishings("locked-out"), "the stream to be published")

    played = watch(server.url("locked-out"))

    assert (played.codec, played.sizes) == (codec, {(160, 96)})
    assert played.keyframes
    assert len(played.times) >= 10
    # A second player, with an RTSP client of its own.
    client = ("rtspsrc", f"location={server.url('locked-out')}", "protocols=tcp", "latency=0")
    player = ("gst-launch-1.0", "-q", *client, "!", "decodebin", "!", "fakesink", "num-buffers=3")
    subprocess.run(player, check=True, timeout=60)
    children = service.tree()[1:]
    assert not any(PASSWORD[:3] in " ".join(child.cmdline()) for child in children)
    finish(service)
    assert not any(child.is_running() for child in children)


def test_publishers_take_turns_to_start(monkeypatch, stack, server):
    """Or a reload that adds several would take the CPU from the cameras that run."""
    (job,) = make_plan(load_settings(cameras=["demo"], loop=True, output=server.url("open-out"))).jobs
    outputs = [publisher.Publisher(job.outputs[0], job) for _ in range(3)]
    spawn, ask, events = publisher.spawn, publisher.Publisher._ask, []
    monkeypatch.setattr(publisher, "_starting", threading.Semaphore(1))  # as on two cores
    monkeypatch.setattr(publisher, "spawn", lambda *a, **k: events.append("starting") or spawn(*a, **k))
    monkeypatch.setattr(publisher.Publisher, "_ask", lambda *a: ask(*a) or events.append(a[0]))
    for output in outputs:
        stack.callback(output.close)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(publisher.Publisher.prepare, outputs))

    for order, output in enumerate(sorted(outputs, key=events.index), 1):
        assert events[: events.index(output)].count("starting") == order


def test_a_stalled_server_stalls_nothing_else_and_publishing_resumes(start, server, link, clip, tmp_path):
    recording = tmp_path / "out.mp4"
    link.silent = True
    service = start(clip(), "--loop", "-o", recording, "-o", server.url("open-out", port=link.port))
    wait_until(lambda: output_state(service, 1) == "failing", "the stall to be noticed")
    service.wait_for_frames(30)
    assert b"cannot write to rtsp://" in fetch(service.url + "healthz")[1]

    link.silent = False
    link.cut()
    wait_until(lambda: output_state(service, 1) == "writing", "publishing to begin")
    server.start()
    wait_until(lambda: server.publishings("open-out"), "publishing to resume after the server's restart")
    assert watch(server.url("open-out")).keyframes

    finish(service, recording)
    assert service.stats()[0]["outputs"][1]["frames_dropped"] > 0
    assert service.log.count("it has stalled") == 1


def test_a_frozen_publisher_does_not_delay_the_exit(start, server, clip, tmp_path):
    service = start(clip(), "--loop", "-o", tmp_path / "out.mp4", "-o", server.url("open-out"))
    wait_until(lambda: server.publishings("open-out"), "the stream to be published")
    (publisher,) = service.tree()[1:]
    publisher.suspend()
    try:
        service.wait_for_frames(5)
        finish(service, tmp_path / "out.mp4")
    finally:
        publisher.kill()


def test_publishing_with_a_wrong_password_is_tried_once(start, server, link, clip):
    service = start(clip(), "--loop", "-o", server.url("locked-out", port=link.port, password="n0t-it"))
    wait_until(lambda: "wrong user name or password" in service.log, "the refusal")
    service.wait_for_frames(35)
    assert link.connections == 1
    assert "n0t-it" not in service.log


def test_an_output_that_never_worked_fails_the_run(run, server, clip):
    server.kill()
    result = run(clip(), "--loop", "-o", server.url("open-out"), "--max-frames", 5)
    assert result.status == 1
    assert "Connection refused" in result.err
    assert "is incomplete" in result.err.splitlines()[-1]


def test_timed_segments_hold_every_frame(run, clip, tmp_path):
    result = run(clip(), "--loop", "--max-frames", 40, "--segment-seconds", 1, "-o", tmp_path / "gate.mp4")

    assert result.status == 0
    segments = [assert_plays(path) for path in tmp_path.glob("gate_*Z*.mp4")]
    assert len(segments) >= 3
    assert sum(len(segment.times) for segment in segments) == 40
    assert all(segment.times[-1] < 1 for segment in segments)


def test_encoding_flags_reach_a_live_recording(run, clip, tmp_path):
    flags = ("--loop", "--max-frames", 12, "--codec", "hevc", "--gop", 4, "--side-by-side")
    assert run(clip(), *flags, "-o", tmp_path / "out.mov").status == 0

    played = assert_plays(tmp_path / "out.mov")
    assert (played.codec, played.sizes, played.keyframes[:2]) == ("hevc", {(320, 96)}, [0, 4])


def test_gstreamer_encoder_feeds_a_recording(gstreamer, run, clip, tmp_path):
    codec = "gst:x264enc tune=zerolatency speed-preset=ultrafast key-int-max=5"

    assert run(clip(), "--loop", "--max-frames", 12, "--codec", codec, "-o", tmp_path / "out.mp4").status == 0

    played = assert_plays(tmp_path / "out.mp4")
    assert (len(played.times), played.keyframes) == (12, [0, 5, 10])
    assert contrast(tmp_path / "out.mp4") > 1.3 * contrast(clip())


@pytest.mark.parametrize(
    ("elements", "complaint"),
    [
        ("nosuchenc", "nosuchenc"),
        ("jpegenc", "makes mjpeg"),
        ("x264enc bframes=2 b-adapt=false rc-lookahead=2 threads=1", "B-frames"),
    ],
)
def test_unusable_gstreamer_encoder(gstreamer, run, clip, tmp_path, elements, complaint):
    for length in ([], ["--max-frames", 4]):
        run(clip(), "--loop", *length, "--codec", f"gst:{elements}", "-o", tmp_path / "out.mp4").refused(
            complaint
        )


def test_a_slow_gstreamer_encoder_is_waited_for_at_the_end(gstreamer, run, clip, tmp_path):
    codec = "gst:identity sleep-time=500000 ! x264enc tune=zerolatency"

    assert run(clip(), "--loop", "--max-frames", 3, "--codec", codec, "-o", tmp_path / "out.mp4").status == 0

    assert len(assert_plays(tmp_path / "out.mp4").times) == 3


def test_gstreamer_output_finishes_its_file_on_sigterm(gstreamer, start, clip, tmp_path):
    camera = tmp_path / "north gate ! 1.mp4"
    camera.write_bytes(clip().read_bytes())
    sink = f"gst:x264enc tune=zerolatency ! mp4mux ! filesink location={tmp_path}/{{name}}.out.mp4"
    service = start(camera, "--loop", "-o", sink)
    wait_until(lambda: service.cameras()[0]["outputs"][0]["frames_written"] > 25, "frames to be written")

    finish(service)
    played = assert_plays(camera.with_suffix(".out.mp4"))
    assert len(played.times) == service.stats()[0]["outputs"][0]["frames_written"]
    assert contrast(camera.with_suffix(".out.mp4")) > 1.3 * contrast(clip())


def test_gstreamer_output_that_fails_is_started_again(gstreamer, start, clip, tmp_path):
    service = start(clip(), "--loop", "-o", f"gst:filesink location={tmp_path}/later/frames.yuv")
    wait_until(lambda: output_state(service, 0) == "failing", "the failure")
    (tmp_path / "later").mkdir()
    wait_until(lambda: output_state(service, 0) == "writing", "the recovery")

    finish(service)
    assert service.log.count("Could not open file") == service.log.count("works again") == 1
