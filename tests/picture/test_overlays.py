"""Bars, masks, borders and clocks: kept from the network, and left as they are."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.runtime.fakes import fake_dehazer, psnr, scene, yuv_frame
from unhaze.picture import overlays
from unhaze.picture.accelerators.host import FramePixels
from unhaze.picture.drawn import find_drawn
from unhaze.picture.frames.frame import Frame, to_bgr
from unhaze.runtime.dehaze.stream import dehaze_still

WIDTH, HEIGHT = 642, 360
KINDS = ["pillars", "letterbox", "mask", "concave", "fisheye", "clock", "large clock", "everything"]


def by_the_darkest(rgb):
    """As a real network does, it takes the darkest value for the fog. It would also lift a black."""
    veil = 0.8 * rgb.min()
    return (rgb - veil) / (1 - veil) + np.float32([0.3, 0.2, 0.25]) * (1 - rgb) * (veil > 0.1) * (0.6 - rgb)


def fog(width=WIDTH, height=HEIGHT):
    return 110 + scene(width, height) // 3


def drawn(kind):
    """The mask of what is drawn, and its ink."""
    mask, ink = np.zeros((HEIGHT, WIDTH), np.uint8), np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    if kind in ("pillars", "everything"):
        mask[:, :102] = mask[:, -150:] = 1
    if kind == "letterbox":
        mask[:44] = mask[-46:] = 1
    if kind in ("mask", "everything"):
        cv2.fillPoly(mask, [np.array([[203, 121], [331, 140], [300, 250], [190, 233]])], 1)
    if kind == "fisheye":
        mask = 1 - cv2.circle(mask, (321, 180), 175, 1, -1)
    if kind == "concave":
        cv2.fillPoly(mask, [np.array([[203, 91], [431, 160], [200, 270], [290, 170]])], 1)
    if kind == "large clock":
        mask[10:62, 20:330] = 1
        cv2.putText(ink, "12:48:09", (28, 54), cv2.FONT_HERSHEY_SIMPLEX, 1.8, (255, 255, 255), 5)
    if kind == "clock":
        mask[10:40, 20:200] = 1
        cv2.putText(ink, "12:04:59", (30, 32), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    return mask.astype(bool), ink


def with_drawn(picture, kind):
    mask, ink = drawn(kind)
    return np.where(mask[..., None], ink, picture)


def has_drawn(frame):
    return find_drawn(FramePixels(frame).levels).any()


def deep(frame):
    return frame.with_planes(*(plane.astype(np.uint16) << 2 for plane in frame.planes))


LAYOUTS = {
    "bgr": lambda picture: Frame((picture,)),
    "bgr16": lambda picture: Frame((picture * np.uint16(257),)),
    "yuv": yuv_frame,
    "yuv10": lambda picture: deep(yuv_frame(picture)),
}


def shown(frame):
    return to_bgr(frame) / (257 if frame.deep else 1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_what_is_drawn_stays_and_the_rest_is_dehazed_as_without_it(kind, layout):
    (mask, _), frame = drawn(kind), LAYOUTS[layout](with_drawn(fog(), kind))
    plain = shown(fake_dehazer(by_the_darkest).process(LAYOUTS[layout](fog())))
    result = fake_dehazer(by_the_darkest).process(frame)
    assert np.array_equal(result.planes[0][mask], frame.planes[0][mask])
    rest = ~cv2.dilate(mask.view(np.uint8), np.ones((5, 5))).astype(bool)
    assert np.abs(shown(result) - plain)[rest].mean() < np.abs(plain - fog())[rest].mean() / 8


def test_between_bars_the_picture_is_exactly_that_without_them():
    barred = cv2.copyMakeBorder(fog(202, 360), 0, 0, 218, 222, cv2.BORDER_CONSTANT)
    corrector = fake_dehazer(by_the_darkest).corrector
    plain, result = (
        dehaze_still(corrector, Frame((picture,)), "").planes[0] for picture in (fog(202, 360), barred)
    )
    assert np.array_equal(result[:, 218:420], plain)


def test_bars_are_found_after_a_codec_and_at_an_odd_size():
    barred = cv2.copyMakeBorder(fog(203, 181), 0, 0, 77, 61, cv2.BORDER_CONSTANT)
    coded = cv2.imdecode(cv2.imencode(".jpg", barred, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_COLOR)
    result = fake_dehazer(by_the_darkest).process(Frame((coded,))).planes[0]
    assert np.array_equal(result[:, :70], coded[:, :70])
    assert np.abs(result[:, 90:270].astype(int) - coded[:, 90:270]).mean() > 20


@pytest.mark.parametrize("kind", KINDS)
def test_each_shape_is_found_after_a_codec(kind):
    coded = cv2.imencode(".jpg", with_drawn(fog(), kind), [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    overlay = fake_dehazer().observe(Frame((cv2.imdecode(coded, cv2.IMREAD_COLOR),))).view.overlay
    assert np.mean(overlay.covered[0, 0] == drawn(kind)[0]) > 0.99


@pytest.mark.parametrize("kind", ["pillars", "letterbox"])
def test_bars_are_found_where_they_touch_dark_scenery(kind):
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    picture = np.uint8(fog() * (np.hypot(x - 110, y - 50) / 250 - 0.35).clip(0, 1)[..., None])
    overlay = fake_dehazer().observe(Frame((with_drawn(picture, kind),))).view.overlay
    assert np.mean(overlay.covered[0, 0] == drawn(kind)[0]) > 0.995


def test_the_scenes_own_black_is_not_taken_for_drawn():
    rng = np.random.default_rng(0)
    fading = np.uint8(fog() * np.linspace(-0.5, 1, HEIGHT).clip(0)[:, None, None])  # a night sky
    trees = fog()
    trees[np.arange(HEIGHT)[:, None] > 200 + np.repeat(rng.integers(-60, 60, WIDTH // 6), 6)] = 0
    shadow = fog()
    shadow[100:200, 100:300] = rng.integers(0, 9, (100, 200, 1))
    for picture in (fog(), fading, trees, shadow, 0 * fog()):
        assert not has_drawn(Frame((picture,)))


def test_a_mask_that_comes_and_goes_leaves_no_trace():
    with_mask = fog()
    with_mask[100:130, 200:260] = 0
    pictures = [fog()] * 8 + [with_mask] * 48 + [fog()] * 8
    dehazer = fake_dehazer(by_the_darkest)
    results = [
        dehazer.process(Frame((picture,), time=index / 32)).planes[0]
        for index, picture in enumerate(pictures)
    ]
    assert not results[55][100:130, 200:260].any()
    assert psnr(results[55][200:], results[0][200:]) > 35
    assert psnr(results[56][100:130, 200:260], results[0][100:130, 200:260]) > 30


def test_a_mask_is_kept_when_dusk_takes_its_edge_away():
    dehazer, first = fake_dehazer(), Frame((with_drawn(fog(), "mask"),))
    for step, light in enumerate(np.geomspace(1, 0.1, 300)):
        analysed = dehazer.observe(replace(first, planes=(np.uint8(first.planes[0] * light),), time=step))
    assert not has_drawn(analysed.frame)
    assert analysed.view.overlay.has_masks


def covered_frames(pictures, every=1, period=1 / 30):
    dehazer = fake_dehazer(every=every)
    views = (dehazer.observe(Frame((one,), time=index * period)).view for index, one in enumerate(pictures))
    return [index for index, view in enumerate(views) if view.overlay.covered.any()]


def frames_until_covered(pictures, **pace):
    return covered_frames(pictures, **pace)[0]


def masked(picture, level=0, width=60):
    picture[100:170, 200 : 200 + width] = level
    return picture


def past_a_dashboard(shift=0):
    """Its black is ragged, and is not drawn."""
    picture, heights = fog(), np.random.default_rng(0).integers(-25, 25, WIDTH // 6)
    picture[np.arange(HEIGHT)[:, None] > 320 + shift + np.repeat(heights, 6)] = 0
    return picture


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_switched_on_is_found_in_its_first_frame(kind):
    assert frames_until_covered([fog()] * 5 + [with_drawn(fog(), kind)] * 40) == 5


COMING = {
    "beside a dashboard": [past_a_dashboard(), masked(past_a_dashboard())],
    "small, beside a dashboard": [past_a_dashboard(), masked(past_a_dashboard(), width=20)],
    "fading in": [masked(fog(), level) for level in range(100, -1, -4)],
    "wiping in": [masked(fog(), width=width) for width in range(0, 100, 8)],
    "over something dark": [masked(fog(), 20), masked(fog())],
    "with a tint": [fog(), masked(fog(), (0, 10, 0))],
}


@pytest.mark.parametrize("way", COMING)
def test_a_mask_is_found_as_soon_as_a_still_would_show_it(way):
    pictures = COMING[way][:1] * 5 + COMING[way] + COMING[way][-1:] * 40
    seen = next(index for index, picture in enumerate(pictures) if has_drawn(Frame((picture,))))
    assert frames_until_covered(pictures) == seen


def test_a_mask_that_drops_out_between_two_estimates_is_back_at_the_next():
    covered = covered_frames([masked(fog())] * 9 + [fog()] + [masked(fog())] * 40, every=4)
    assert set(range(50)) - set(covered) == {9, 10, 11}


def test_a_small_mask_that_blinks_beside_a_dashboard_is_covered_whenever_it_is_there():
    shown = [index % 6 < 4 for index in range(24)]
    pictures = [masked(past_a_dashboard(), width=20 * is_there) for is_there in shown]
    assert covered_frames(pictures) == np.flatnonzero(shown).tolist()


def test_bars_are_found_while_a_picture_fades_in():
    pictures = [np.uint8(with_drawn(fog(), "letterbox") * light) for light in np.linspace(0, 1, 90)]
    seen = next(index for index, picture in enumerate(pictures) if has_drawn(Frame((picture,))))
    assert seen <= frames_until_covered(pictures) <= seen + 7


@pytest.mark.parametrize(("period", "latest"), [(1 / 32, 33), (0, 5), (-1 / 32, 5)])
def test_a_mask_whose_edge_alone_comes_into_the_light_is_found_whatever_the_clock_does(period, latest):
    hidden = fog()
    hidden[90:180, 190:270] = 15
    assert 5 <= frames_until_covered([masked(hidden)] * 5 + [masked(fog())] * 40, period=period) <= latest


def test_the_scenes_own_black_is_searched_only_once_a_second(monkeypatch):
    searches = []
    monkeypatch.setattr(overlays, "find_drawn", lambda levels: searches.append(1) or find_drawn(levels))
    dehazer = fake_dehazer(every=1)
    for index in range(64):
        dehazer.observe(Frame((past_a_dashboard(shift=index % 2 * 2),), time=index / 32))
    assert len(searches) == 3  # the first frame, and then from the second on
