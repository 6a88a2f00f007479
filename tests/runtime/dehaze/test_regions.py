"""The user's regions, and off, manual and auto: in every layout, on the CPU and on the GPU's kernels."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.picture.test_overlays import LAYOUTS as PLAIN_LAYOUTS
from tests.picture.test_overlays import by_the_darkest, fog, shown, with_drawn
from tests.runtime.fakes import FakeBackend, fake_dehazer, scene, stretch, yuv_frame
from unhaze.picture.frames.frame import Colour, Frame
from unhaze.runtime.dehaze.correctors import CpuCorrector, NativeCorrector
from unhaze.runtime.dehaze.gpu import GpuCorrector
from unhaze.runtime.dehaze.stream import StreamDehazer

WIDTH, HEIGHT = 162, 90
STRIP = ((0, 0), (1, 0), (1, 0.21), (0, 0.21))
BOX = ((0.33, 0.4), (0.61, 0.4), (0.61, 0.77), (0.33, 0.77))
ACROSS_THE_BOX = ((0.2, 0.5), (0.7, 0.45), (0.5, 0.9))
REGIONS = (STRIP, BOX, ACROSS_THE_BOX)


def nv12(picture):
    y, u, v = (frame := yuv_frame(picture)).planes
    return frame.with_planes(y, np.dstack([u, v]))


LAYOUTS = PLAIN_LAYOUTS | {
    "rgb": lambda picture: Frame((picture[..., ::-1].copy(),), rgb=True),
    "nv12": nv12,
    "pq": lambda picture: replace(PLAIN_LAYOUTS["yuv10"](picture // 2), colour=Colour(9, False, 9, 16)),
}


@pytest.fixture(params=["cpu", "native", "gpu"])
def dehazer_of(request, stack):
    def make(network, clear_below=0, **options):
        backend = FakeBackend(network, on_gpu=request.param == "gpu", clear_below=clear_below)
        if request.param == "gpu":
            corrector = GpuCorrector(backend, request.getfixturevalue("library_double"))
        else:
            corrector = {"cpu": CpuCorrector, "native": NativeCorrector}[request.param](backend)
        return StreamDehazer(stack.enter_context(corrector), **options)

    return make


def inside(regions, width=WIDTH, height=HEIGHT):
    """By each pixel's centre, and by other means than the product's."""
    outlines = [np.float32(np.multiply(polygon, (width, height))) for polygon in regions]
    return np.array(
        [
            [
                any(cv2.pointPolygonTest(o, (x + 0.5, y + 0.5), False) >= 0 for o in outlines)
                for x in range(width)
            ]
            for y in range(height)
        ]
    )


MASK = inside(REGIONS)
FAR = ~cv2.dilate(MASK.view(np.uint8), np.ones((9, 9))).astype(bool)  # from where colours mix


def at_full_size(frame):
    return [
        plane.repeat(step, 0).repeat(step, 1) for plane in frame.planes for step in [HEIGHT // len(plane)]
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_region_is_left_exactly_and_what_it_holds_changes_nothing_else(dehazer_of, layout):
    noise, outcomes = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8), []
    for content in (0, 255, noise):
        frame = LAYOUTS[layout](np.where(MASK[..., None], content, fog(WIDTH, HEIGHT)).astype(np.uint8))
        result = (dehazer := dehazer_of(by_the_darkest, regions=REGIONS)).process(frame)
        for before, after in zip(at_full_size(frame), at_full_size(result), strict=True):
            assert np.array_equal(before[MASK], after[MASK])
        assert np.mean(result.planes[0][FAR] != frame.planes[0][FAR]) > 0.9
        outcomes.append((dehazer.haze, [plane[FAR].tobytes() for plane in at_full_size(result)]))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert outcomes[0][0] > 0.2


def test_a_screen_that_flashes_in_a_region_is_no_cut():
    dehazer = fake_dehazer(regions=REGIONS)
    pictures = (np.where(MASK[..., None], np.uint8(level), fog(WIDTH, HEIGHT)) for level in (0, 255, 0))
    assert len({dehazer.observe(Frame((picture,))).view.scene for picture in pictures}) == 1


def test_regions_and_drawn_black_are_left_together():
    frame = Frame((with_drawn(fog(), "pillars"),))
    result = fake_dehazer(by_the_darkest, regions=(BOX,)).process(frame).planes[0]
    same = (result == frame.planes[0]).all(axis=2)
    assert same[:, :102].all() and same[146:276, 214:390].all()
    assert same[:130, 110:480].mean() < 0.01


def test_regions_follow_a_change_of_their_own_or_of_the_frames_size():
    dehazer = fake_dehazer(stretch)
    for regions, size in (((), (60, 40)), ((BOX,), (60, 40)), ((BOX,), (41, 33)), ((STRIP,), (41, 33))):
        dehazer.regions, frame = regions, Frame((fog(*size),))
        same, mask = (dehazer.process(frame).planes[0] == frame.planes[0]).all(axis=2), inside(regions, *size)
        assert same[mask].all()
        assert not same[cv2.dilate(mask.view(np.uint8), np.ones((3, 3))) == 0].any()


@pytest.mark.parametrize("bottom", [0.97, 1])
def test_regions_may_leave_a_sliver_or_nothing(dehazer_of, bottom):
    dehazer = dehazer_of(stretch, regions=(((0, 0), (1, 0), (1, bottom), (0, bottom)),))
    frame = yuv_frame(fog(WIDTH, HEIGHT))
    changed = (dehazer.process(frame).planes[0] != frame.planes[0]).any(axis=1)
    assert (changed.sum(), dehazer.estimates) == ((2, 1) if bottom < 1 else (0, 0))


def test_the_reading_is_the_same_whether_defog_is_off_manual_or_auto(dehazer_of):
    def run(defog):
        dehazer = dehazer_of(lambda rgb: 1.1 * rgb - 0.08, defog=defog, every=1)
        frames = [yuv_frame(fog(WIDTH, HEIGHT) + step, step / 10) for step in range(4)]
        return [dehazer.process(frame) is frame for frame in frames], dehazer.haze

    (off, off_haze), (manual, manual_haze), (auto, auto_haze) = map(run, ("off", "manual", "auto"))
    assert all(off) and not any(manual + auto)
    assert off_haze == manual_haze == auto_haze > 0.05


@pytest.mark.parametrize("light", [1, 0.15])
def test_manual_shows_in_clear_air_by_its_strength(dehazer_of, light):
    frame = Frame((np.uint8(light * scene()),))

    def contrast(**options):
        result = dehazer_of(lambda rgb: rgb, clear_below=0.05, **options).process(frame)
        assert shown(result).min() > 0
        return shown(result).std() / shown(frame).std()

    assert contrast(defog="auto") == contrast(defog="manual", strength=0) == 1
    assert contrast(defog="manual") == pytest.approx(1.25, abs=0.02)
    assert contrast(defog="manual", strength=0.5) == pytest.approx(1.125, abs=0.02)


def test_manual_is_auto_in_thick_fog_and_takes_hold_without_waiting_for_every():
    foggy = Frame((fog(),))
    results = [fake_dehazer(stretch, defog=defog).process(foggy).planes[0] for defog in ("auto", "manual")]
    assert np.array_equal(*results)

    dehazer, clear = fake_dehazer(lambda rgb: rgb, clear_below=0.05, every=1000), Frame((scene(),))
    assert dehazer.process(clear) is clear
    dehazer.defog = "manual"
    assert shown(dehazer.process(replace(clear, time=0.1))).std() > 1.2 * scene().std()
