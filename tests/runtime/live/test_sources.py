"""Each kind of camera, through the command."""

import base64
import itertools
import shutil
import subprocess
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.rig.servers import FFMPEG, HOST, PASSWORD, USER, Process, free_port, wait_until
from benchmarks.rig.service import UNHAZE
from tests.runtime.jobs import camera_job
from tests.runtime.live.checks import assert_plays, contrast, finish, need, states
from unhaze.base.errors import InputError
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.endpoints import Http, Rtsp
from unhaze.runtime.live.outputs import OUTPUTS
from unhaze.runtime.live.outputs.sink import Output
from unhaze.runtime.live.sources import SOURCES
from unhaze.runtime.live.sources.feed import camera_frames
from unhaze.runtime.live.sources.source import Source


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_rtsp_in_both_codecs_with_a_login_typed_as_it_is(run, server, add_camera, clip, tmp_path, transport):
    codecs = {"locked264": "libx264", "locked265": "libx265"}
    for path, codec in codecs.items():
        add_camera(path, clip(codec=codec))
    urls = [server.url(path, password=PASSWORD) for path in codecs]

    result = run(*urls, "--transport", transport, "--max-frames", 12, "-o", tmp_path / "{name}.mp4")

    assert result.status == 0
    for path, name in zip(codecs, (HOST, f"{HOST}-2"), strict=True):
        assert server.mentions(f"reading from path '{path}', with {transport.upper()}")
        assert len(assert_plays(tmp_path / f"{name}.mp4").times) == 12
        assert contrast(tmp_path / f"{name}.mp4") > 1.3 * contrast(clip())


def test_mjpeg_from_ffmpeg(run, stack, clip, tmp_path):
    url = f"http://{HOST}:{free_port()}/video.mjpg"
    serve = ("-f", "mpjpeg", "-listen", "1", url)
    stack.enter_context(Process()).launch(*FFMPEG, "-re", "-stream_loop", "-1", "-i", clip(), *serve)

    assert run(url, "--max-frames", 10, "-o", tmp_path / "out.mkv").status == 0
    assert len(assert_plays(tmp_path / "out.mkv").times) == 10


class MjpegCamera(BaseHTTPRequestHandler):
    """Asks for a login, which FFmpeg's server cannot, and sends five frames a second."""

    def do_GET(self):
        if (
            self.headers["Authorization"]
            != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        ):
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="camera"\r\n\r\n')
            return
        jpeg = cv2.imencode(".jpg", np.full((48, 64, 3), 150, np.uint8))[1].tobytes()
        self.wfile.write(
            b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
        )
        with suppress(OSError):
            while True:
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n")
                time.sleep(0.2)


def test_mjpeg_with_a_login_is_recorded_at_its_true_pace(run, stack, tmp_path):
    camera = stack.enter_context(ThreadingHTTPServer((HOST, 0), MjpegCamera))
    threading.Thread(target=camera.serve_forever, args=[0.05], daemon=True).start()
    stack.callback(camera.shutdown)
    address = f"{HOST}:{camera.server_port}/stream"

    assert (
        run(f"http://{USER}:{PASSWORD}@{address}", "--max-frames", 9, "-o", tmp_path / "out.mp4").status == 0
    )

    assert np.median(np.diff(assert_plays(tmp_path / "out.mp4").times)) > 0.15, "not FFmpeg's guess of 0.04"
    with pytest.raises(InputError, match="wrong user name or password") as refusal:
        next(camera_frames(camera_job(f"http://{USER}:n0t-it@{address}")))
    assert "n0t-it" not in str(refusal.value)


def test_frames_for_a_job_that_samples_a_camera(server, camera):
    with closing(camera_frames(camera_job(server.url("open")))) as frames:
        assert [frame.size for frame in itertools.islice(frames, 3)] == [(160, 96)] * 3


def test_v4l2_device_that_is_unplugged_and_goes_silent(start, tmp_path):
    driver, state, recording = tmp_path / "webcam.so", tmp_path / "state", tmp_path / "out.mp4"
    source = Path(__file__).with_name("webcam.c")
    subprocess.run([need("gcc"), "-shared", "-fPIC", "-o", driver, source, "-ldl"], check=True)
    state.write_text("w")
    program = ["env", f"LD_PRELOAD={driver}", f"WEBCAM_STATE={state}", *UNHAZE]
    service = start(42, "-o", recording, "--timeout", 1.5, program=program)
    service.wait_for_frames(5)

    for fault in "us":
        state.write_text(fault)
        service.wait_for_state("offline")
        state.write_text("w")
        service.wait_for_frames(5)

    assert finish(service, recording).sizes == {(64, 48)}
    assert states(service, "video42") == ["live", "offline", "live", "offline", "live"]


def test_gstreamer_source_that_ends_is_started_again(gstreamer, start, tmp_path):
    # GStreamer pads rows of this width.
    pipeline = "gst:videotestsrc is-live=true num-buffers=15 ! video/x-raw,format=NV12,width=162,height=96"
    service = start(pipeline, "-o", tmp_path / "out.mp4", "--strength", 0)
    service.wait_for_frames(20)

    finish(service, tmp_path / "out.mp4")
    assert states(service, "camera")[:3] == ["live", "offline", "live"]
    _, picture = cv2.VideoCapture(str(tmp_path / "out.mp4")).read()
    assert np.ptp(picture[:50].astype(int), axis=0).mean() < 4, "the colour bars are upright"


def test_gstreamer_decodes_rtsp(gstreamer, run, server, add_camera, tmp_path):
    add_camera("locked")
    login = f'user-id={USER} user-pw="{PASSWORD}"'
    location = f"location=rtsp://{HOST}:{server.port}/locked protocols=tcp latency=100"
    pipeline = f"gst:rtspsrc {location} {login} ! rtph264depay ! avdec_h264"

    result = run(pipeline, "--max-frames", 5, "-o", tmp_path / "out.ts")

    assert result.status == 0
    assert assert_plays(tmp_path / "out.ts").sizes == {(160, 96)}
    with pytest.raises(InputError, match="wrong user name or password"):
        next(camera_frames(camera_job(pipeline.replace(PASSWORD, "n0t-it"))))


def test_a_variable_between_a_pipelines_quotes_stays_text(gstreamer, run, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("CLIP", str(shutil.copy(clip(), tmp_path / 'a" ! b\\1 é.mp4')))
    (config := tmp_path / "cameras.yaml").write_text(
        """cameras: ['gst:filesrc location="${CLIP}" ! decodebin']"""
    )

    assert run("--config", config, "--max-frames", 1, "-o", tmp_path / "out.mp4").status == 0
    assert assert_plays(tmp_path / "out.mp4").sizes == {(160, 96)}


def test_gstreamer_pipeline_that_cannot_be_built(gstreamer, run):
    run("gst:nosuchsrc ! videoconvert").refused("cannot build the pipeline", "nosuchsrc")
    result = run('gst:videotestsrc pattern="rtsp://admin:hunter2@host"')
    result.refused("cannot build the pipeline")
    assert "hunter2" not in result.err


def test_a_new_source_and_a_new_output_are_one_class_and_one_row_each(run, monkeypatch):
    written = []

    class Grey(Source):
        def read(self):
            for level in itertools.count(150):
                yield level, True
                wait_until(lambda: len(written) > level - 150, "the frame to be written")  # noqa: B023

        def decode(self, packet):
            return [Frame((np.full((48, 64, 3), packet, np.uint8),))]

    class Levels(Output):
        encoded = False

        def write(self, item):
            written.append(item.frame.planes[0].mean())

    monkeypatch.setitem(SOURCES, Http, Grey)
    monkeypatch.setitem(OUTPUTS, Rtsp, Levels)
    flags = ("--strength", 0, "--max-frames", 3)
    assert run(f"http://{HOST}:1/", "-o", f"rtsp://{HOST}:1/", *flags).status == 0
    assert written == [150, 151, 152]
