"""`unhaze bench`. No test depends on how fast this machine is."""

import json
import math
import threading
from fractions import Fraction
from itertools import islice
from unittest.mock import Mock, call

import numpy as np
import pytest

from benchmarks.rig.servers import wait_until
from tests.runtime.fakes import FakeBackend
from unhaze.base.errors import UnhazeError
from unhaze.base.info import Size
from unhaze.media.writing.packets import PacketEncoder
from unhaze.runtime.bench.footage import Footage
from unhaze.runtime.bench.throughput import measure
from unhaze.runtime.dehaze.correctors import CpuCorrector
from unhaze.runtime.live.camera import Camera

QUICK = ("--size", "96x64", "--seconds", "0.02", "--backend", "onnxruntime")


@pytest.fixture(scope="module")
def footage():
    return Footage(Size(96, 64), Fraction(20))


def test_json_keeps_the_figures_with_and_without_codecs_apart(cli):
    status, out, _ = cli("bench", *QUICK, "--fps", "2.5", "--json")
    assert status == 0
    result = json.loads(out)
    assert result["camera"] == {"size": "96x64", "fps": 2.5}
    assert (result["on_gpu"], result["frames_on_gpu"], result["mode"]) == (False, None, "guided")
    assert 0 < result["network"]["median_ms"] <= result["network"]["p99_ms"]
    for figures in (result["without_codecs"], result["with_codecs"]):
        assert figures["cameras"] == math.floor(0.8 * figures["frames_per_second"] / 2.5)
    assert "264" in result["with_codecs"]["encoder"]
    assert "encoder" not in result["without_codecs"]


def test_the_table_says_how_many_cameras(cli):
    status, out, _ = cli("bench", *QUICK, "--size", "97x65", "--fps", "10")
    assert status == 0
    cameras = next(line for line in out.splitlines() if line.startswith("with codecs")).split()[-1]
    assert f"With codecs, this machine holds {cameras} camera" in out
    assert "97x65 at 10 frames a second" in out
    assert "without codecs" in out


@pytest.mark.parametrize(
    "arguments",
    [
        ("--fps", "0"),
        ("--fps", "nan"),
        ("--fps", "fast"),
        ("--size", "1080p"),
        ("--size", "99999x16"),
        ("--seconds", "-1"),
    ],
    ids=" ".join,
)
def test_bad_arguments_are_named(cli, arguments):
    cli("bench", *arguments).refused(*arguments)


def test_a_missing_model_is_named(cli, tmp_path):
    cli("bench", "--model", tmp_path / "gone.onnx").refused("gone.onnx")


def test_the_decoded_footage_is_the_raw_footage_for_ever(footage):
    count = 2 * len(footage.frames) + 1
    pairs = list(
        zip(
            islice(footage.play(decoded=True), count), islice(footage.play(decoded=False), count), strict=True
        )
    )
    assert [frame.time for frame, _ in pairs] == [index / 20 for index in range(count)]
    assert max(np.abs(one.planes[0].astype(int) - other.planes[0]).mean() for one, other in pairs) < 8


@pytest.mark.parametrize("codecs", [False, True])
def test_the_live_loop_runs_with_its_true_share_of_estimates_and_codecs_only_when_asked(
    footage, monkeypatch, codecs
):
    monkeypatch.setattr(footage, "play", Mock(wraps=footage.play))
    loops, encoded, run, write = [], [], Camera.run, PacketEncoder.write
    monkeypatch.setattr(Camera, "run", lambda camera, *rest: loops.append(camera) or run(camera, *rest))
    monkeypatch.setattr(PacketEncoder, "write", lambda *arguments: encoded.append(write(*arguments)))

    figures = measure(CpuCorrector(FakeBackend(np.square)), footage, 3, 0.05, codecs=codecs)

    assert figures["estimated_share"] == pytest.approx(
        1 / 3
    )  # at 20 frames a second, an eighth of a second is three
    assert len(loops) == 3
    assert footage.play.call_args_list == [call(decoded=codecs)] * 3
    assert len(encoded) == codecs * sum(camera.status.meter["frames_out"] for camera in loops)


def fail(images):
    raise UnhazeError("the GPU failed")


@pytest.mark.parametrize(("network", "message"), [(fail, "GPU failed"), (lambda x: x * np.nan, "mislead")])
def test_a_broken_network_gives_an_error_and_no_figure(footage, network, message):
    with pytest.raises(UnhazeError, match=message):
        measure(CpuCorrector(FakeBackend(network)), footage, 3, 0.05, codecs=False)
    wait_until(
        lambda: not any("bench" in thread.name for thread in threading.enumerate()), "its threads to end"
    )
