"""Noise reduction over time, and maps that hold against what passes through."""

import pickle
from contextlib import ExitStack
from dataclasses import replace

import cv2
import numpy as np
import pytest

import unhaze
from tests.picture.test_overlays import by_the_darkest
from tests.runtime.dehaze.test_regions import LAYOUTS
from tests.runtime.fakes import FakeBackend, fake_dehazer, scene, use_fake
from unhaze.picture.arrays import Window
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Frame
from unhaze.picture.maps import Maps
from unhaze.picture.pixels import Pixels
from unhaze.picture.smoothing import Effect
from unhaze.picture.yuv import Yuv, YuvPixels
from unhaze.runtime.api.formats import to_array
from unhaze.runtime.dehaze.correctors import CpuCorrector
from unhaze.runtime.dehaze.gpu import GpuCorrector
from unhaze.runtime.dehaze.stream import StreamDehazer

WIDTH, HEIGHT = 322, 182


def triple(rgb):
    return 3 * (rgb - 0.6) + 0.5


def fog(width=WIDTH):
    return 125.0 + scene(width, HEIGHT) // 5


def filmed(pictures, noise=1.5):
    rng = np.random.default_rng(0)
    return [np.uint8((one + rng.normal(0, noise, (*one.shape[:2], 1))).round()) for one in pictures]


def results(pictures, network=triple, **options):
    dehazer = fake_dehazer(network, **{"every": 1} | options)
    frames = (Frame((picture,), time=index / 15) for index, picture in enumerate(pictures))
    return np.float32([dehazer.process(frame).planes[0] for frame in frames])


def flicker(clip):
    return np.float32(clip)[10:].std(0).mean()


def test_a_still_scene_flickers_no_more_than_its_input_unless_told():
    clip = filmed([fog()] * 30)
    assert flicker(results(clip)) < flicker(clip) < flicker(results(clip, denoise=False)) / 2.5


def test_with_no_gain_nothing_is_held():
    clip = filmed([fog()] * 5)
    assert np.array_equal(results(clip, lambda rgb: rgb), clip)


@pytest.mark.parametrize("kind", ["rgb", "yuv"])
def test_the_definitions_remember_what_was_shown_and_nothing_past_black(kind):
    """As the kernels do. A pixel that had gone far past it would not be held."""
    one = np.ones((1, 1, 16, 16), np.float32)
    effect = Effect(Maps(one * 3, one.repeat(3, 1) * -2), np.float32(1))
    if kind == "rgb":
        pixels = Pixels(one.repeat(3, 1) * 0.1)
    else:
        pixels = YuvPixels(Yuv(one * 40, one[:, :, :8, :8].repeat(2, 1) * 128), Frame((np.uint8(one[0, 0]),)))
    pixels.apply(effect, Window(0, 0, 16, 16), one < 0, filter := NoiseFilter(effect, None, True))
    assert not filter.after.picture[0].any()


def test_a_faint_walker_neither_fades_nor_trails():
    def walker(step):
        return cv2.ellipse(np.zeros((HEIGHT, WIDTH)), (20 + 3 * step, 90), (5, 14), 0, 0, 360, 1, -1) > 0

    shown = results(filmed(fog() - 5 * walker(step)[..., None] for step in range(40)))
    darker = 255 * triple(fog() / 255) - shown
    contrast, trail = (
        np.mean([darker[step][walker(step - lag)] for step in range(15, 40)]) for lag in (0, 5)
    )
    assert contrast > 0.9 * 15
    assert trail < 0.1 * 15


@pytest.mark.parametrize("speed", [0.3, 1, 4])
def test_a_pan_over_faint_detail_comes_no_further_from_the_truth(speed):
    detail = cv2.GaussianBlur(np.random.default_rng(1).normal(0, 14, (HEIGHT, 420)), (0, 0), 1.2)
    wide = fog(420) + detail[..., None]
    truth = [
        cv2.warpAffine(wide, np.float32([[1, 0, -speed * at], [0, 1, 0]]), (WIDTH, HEIGHT))
        for at in range(20)
    ]
    errors = [
        (results(filmed(truth), denoise=on) - 255 * triple(np.array(truth) / 255))[5:].std()
        for on in (True, False)
    ]
    assert errors[0] < 1.05 * errors[1]


def test_regions_stay_exact_and_nothing_crosses_a_cut():
    clip = filmed([fog()] * 4 + [fog()[::-1] - 20])
    shown = results(clip, regions=(((0, 0), (0.3, 0), (0.3, 0.4), (0, 0.4)),))
    assert np.array_equal(shown[:, :70, :90], np.array(clip)[:, :70, :90])
    assert np.array_equal(results(clip)[-1], results(clip[-1:])[0])


def test_a_large_region_does_not_pass_for_motion():
    clip = filmed([fog()] * 30)
    bonnet = (((0, 0.4), (0.5, 0.4), (0.5, 1), (0, 1)),)
    assert flicker(results(clip, regions=bonnet)[:, :60]) < flicker(clip)


def test_a_frame_in_another_layout_is_not_drawn_towards_the_last():
    dehazer, (picture,) = fake_dehazer(triple), filmed([fog()])
    for layout in ("yuv", "nv12", "yuv10", "bgr", "rgb", "bgr16"):
        frame = LAYOUTS[layout](picture)
        assert np.array_equal(dehazer.process(frame).planes[0], fake_dehazer(triple).process(frame).planes[0])


@pytest.mark.parametrize("format", ["bgr", "i420", "nv12"])
def test_what_the_caller_draws_on_a_result_does_not_come_back(monkeypatch, format):
    use_fake(monkeypatch, triple)
    *earlier, last = (to_array(Frame((one,)), format) for one in filmed([fog()] * 3))
    with ExitStack() as stack:
        drawn_on, untouched, off = (
            stack.enter_context(unhaze.Dehazer(format=format, denoise=on)) for on in (True, True, False)
        )
        kept = []
        for frame in earlier:
            drawn_on(frame)[:] += 2
            kept.append((result := untouched(frame), result.copy()))
            off(frame)
        assert np.array_equal(drawn_on(last), expected := untouched(last))
        assert not np.array_equal(off(last), expected)
    assert all(np.array_equal(*pair) for pair in kept)


def test_a_copy_whose_arrays_are_read_only_goes_on_alike_and_leaves_them(monkeypatch):
    use_fake(monkeypatch, triple)
    first, second = filmed([fog()] * 2)
    with unhaze.Dehazer() as original:
        original(first)
        buffers = []
        pickled = pickle.dumps(original, 5, buffer_callback=lambda buffer: buffers.append(bytes(buffer)))
        expected = original(second)
    for _ in range(2):
        with pickle.loads(pickled, buffers=buffers) as copy:
            assert np.array_equal(copy(second), expected)


@pytest.mark.parametrize("level", [20, 235], ids=["a wiper", "a lorry"])
def test_what_crosses_the_foreground_does_not_sway_the_background(level):
    def by_the_mean(rgb):
        return 2 * (rgb - rgb.mean()) + 0.5

    clip = [np.uint8(fog()) for _ in range(30)]
    for step, picture in enumerate(clip[5:]):
        picture[130:, max(0, 20 * step - 150) : 20 * step] = level
    assert np.ptp(results(clip, by_the_mean)[:, :80].mean((1, 2, 3))) < 0.5
    assert np.ptp([results([one], by_the_mean)[:, :80].mean() for one in clip[::6]]) > 15


def test_a_change_of_exposure_is_followed_at_once():
    clip = [np.uint8(fog() - min(step, 4) * 4) for step in range(9)]
    found, expected = (results(part, by_the_darkest)[-1] for part in (clip, clip[-1:]))
    assert (
        np.abs(found - expected).mean()
        < np.abs(results(clip, by_the_darkest, every=99)[-1] - expected).mean() / 4
    )


@pytest.mark.parametrize("layout", ["yuv", "nv12", "bgr", "bgr16"])
def test_the_gpus_kernels_against_the_cpus(library_double, layout):
    frames = [
        replace(LAYOUTS[layout](one), time=at / 15) for at, one in enumerate(filmed([fog()[:44, :70]] * 4))
    ]
    with GpuCorrector(FakeBackend(triple, on_gpu=True), library_double) as gpu:
        found, expected, noisy = (
            np.float32([dehazer.process(frame).planes[0] for frame in frames][-1]) * 255 / frames[0].peak
            for corrector in [CpuCorrector(gpu.backend)]
            for dehazer in (
                StreamDehazer(gpu),
                StreamDehazer(corrector),
                StreamDehazer(corrector, denoise=False),
            )
        )
    assert np.abs(found - expected).mean() < 0.3 < 1.5 < np.abs(found - noisy).mean()
