import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import cv2
import numpy as np
import onnx
import pytest

from tests.calibration.toys import save_pictures, scene, toy_graph
from unhaze.base.info import Size
from unhaze.calibration.calibration_file import read_calibration
from unhaze.calibration.footage import gather_footage
from unhaze.calibration.ranges import HEADROOM, PERCENTILE, measure_ranges
from unhaze.comparison.probe import Probe
from unhaze.picture.accelerators.host import network_input
from unhaze.picture.frames.frame import Frame


def test_frames_are_the_runtimes_own_and_none_is_on_both_sides(footage):
    size = Size(24, 16)
    with gather_footage([footage, footage], 64, size) as sides:
        frames, held_out = ({image.tobytes() for image in side} for side in sides)
    assert (len(frames), len(held_out)) == (12, 4)
    assert frames | held_out == {network_input([Frame((scene(n),))], size).tobytes() for n in range(16)}


def test_each_method_treats_a_rare_outlier_as_it_should():
    proto = toy_graph(side=64)
    tensor = proto.graph.node[0].output[0]
    frames = list(np.random.default_rng(0).normal(0, 0.1, (8, 1, 3, 64, 64)).astype(np.float32))
    frames[-1][0, :, 0, 0] = 3
    probe = Probe(proto, [tensor])
    values = np.array([probe.tensors(frame)[tensor] for frame in frames])
    minmax, percentile, entropy = (
        measure_ranges(proto, [tensor], frames, method)[tensor]
        for method in ("minmax", "percentile", "entropy")
    )
    peak, tails = np.abs(values).max(), np.percentile(values, [50 - PERCENTILE / 2, 50 + PERCENTILE / 2])
    assert minmax == pytest.approx(HEADROOM * peak)
    assert percentile == pytest.approx(np.abs(tails).max(), rel=0.02)
    assert np.percentile(np.abs(values), 99.9) < entropy < peak / 2


def test_a_method_is_recorded_and_prints_nothing(build, footage, ranges_file):
    result = build("--calib", footage, "--calib-method", "Percentile")
    assert (result.status, result.out) == (0, "")
    assert read_calibration(ranges_file).method == "percentile"


def test_memory_does_not_grow_with_the_frames(tmp_path):
    onnx.save(toy_graph(side=96), model := tmp_path / "toy.onnx")
    footage = save_pictures(tmp_path / "footage", map(scene, range(256)))
    # Not ru_maxrss, which starts at the peak of the process that forked.
    script = (
        "import sys; from unhaze.cli import main; assert main(sys.argv[1:]) == 0; "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )

    def peak_megabytes(frames):
        options = ["--calib", footage, "--calib-frames", str(frames), "--calib-method", "percentile"]
        command = [sys.executable, "-c", script, "build", "--model", model, *options, "--min-psnr", "10"]
        # By default glibc keeps more and more freed memory, which would blur the figure.
        environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
        return int(subprocess.check_output([*command, "-o", tmp_path / "out.onnx"], env=environment)) / 1024

    # The further frames alone are 21 MB, and their activations 340 MB.
    assert peak_megabytes(256) < peak_megabytes(64) + 10


class Camera(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(ConnectionError):
            for number in count():
                jpeg = cv2.imencode(".jpg", scene(number))[1].tobytes()
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
                threading.Event().wait(0.02)


def test_a_live_camera_and_a_video_share_the_frames(build, ranges_file, output):
    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        camera = f"http://me:secret@127.0.0.1:{server.server_port}/live.mjpg"
        result = build("--calib", camera, "--calib", "demo", "--calib-frames", 12)
    assert result.status == 0, result.err
    calibration = read_calibration(ranges_file)
    assert (calibration.frames, calibration.held_out_frames) == (9, 3)
    assert "taking 6 frames" in result.err
    assert b"secret" not in result.err.encode() + ranges_file.read_bytes() + output.read_bytes()
