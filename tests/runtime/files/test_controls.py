"""Regions, defog, `size` and `enabled` on video files."""

import json
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from tests.runtime.dehaze.test_regions import LAYOUTS
from tests.runtime.fakes import psnr, scene
from unhaze.base.info import Size
from unhaze.picture.frames.fitting import fitted
from unhaze.picture.frames.frame import Frame, to_bgr


def lumas(path):
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray()[: frame.height] for frame in container.decode(video=0)])


def test_the_flags_reach_a_file(run, clip, tmp_path):
    def result(*flags):
        output = tmp_path / "out.mkv"
        assert run(clip(), "-o", output, "--codec", "ffv1", "--overwrite", *flags).status == 0
        return lumas(output)

    source = lumas(clip())
    same = result("--region", "0,0 0.5,0 0.5,1 0,1", "--region", "0.75, 0  1, 0  1, 1  0.75, 1") == source
    assert same[..., :80].all() and same[..., 120:].all()
    assert same[..., 84:116].mean() < 0.1
    assert np.array_equal(result("--defog", "Off"), source)
    assert result("--size", "80x80", "--side-by-side").shape == (len(source), 80, 80)


def test_a_disabled_file_is_passed_over(run, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cameras = [{"source": str(clip()), "name": "a", "enabled": False}, {"source": str(clip()), "name": "b"}]
    (tmp_path / "c.yaml").write_text(json.dumps({"cameras": cameras, "stats_json": "stats.json"}))
    assert run("--config", "c.yaml").status == 0
    streams = json.loads((tmp_path / "stats.json").read_text())["streams"]
    assert [(s["name"], s["state"]) for s in streams] == [("a", "disabled"), ("b", "finished")]
    assert [path.name for path in tmp_path.glob("*.mp4")] == ["b-dehazed.mp4"]


def test_bad_flags_are_named_as_typed(run, clip):
    run(clip(), "--region", "0,0 640,0 640,40").refused("--region: polygon 1", "divide pixels")
    run(clip(), "--region", "0 0 1 0 1 1").refused("--region: polygon 1", "'0,0 1,0 1,0.2'")
    run(clip(), "--size", "720p").refused("--size", "WIDTHxHEIGHT")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("inner", "bars"), [((48, 32), (0, 0)), ((24, 16), (0, 8)), ((192, 128), (32, 0))])
def test_a_fitted_frame_keeps_its_shape_and_its_colours(layout, inner, bars):
    frame = LAYOUTS[layout](scene())
    picture = cv2.resize(to_bgr(frame), inner, interpolation=cv2.INTER_AREA)
    expected = np.pad(picture, [(bars[1],) * 2, (bars[0],) * 2, (0, 0)])
    size = Size(*expected.shape[1::-1])
    scale = 257 if frame.deep else 1
    assert psnr(to_bgr(fitted(frame, size))[2:-2] / scale, expected[2:-2] / scale) > 30


def test_a_fitted_frame_has_square_pixels_and_its_alpha():
    frame = replace(Frame((scene(64, 64),), alpha=np.full((64, 64), 200, np.uint8)), pixel_aspect=Fraction(2))
    result = fitted(frame, Size(64, 64))
    assert result.pixel_aspect == 1
    assert np.array_equal(np.flatnonzero(result.planes[0].any(axis=(1, 2))), np.arange(16, 48))
    assert np.array_equal(result.alpha, 200 * result.planes[0].any(axis=2))
