"""Maps on frames that they were not estimated from."""

import numpy as np
import pytest

from tests.runtime.fakes import fake_dehazer, psnr, scene, yuv_frame
from unhaze.picture.frames.frame import Frame, to_bgr, to_yuv


def strong(rgb):
    return 3 * (rgb - 0.6) + 0.5


def fog():
    return 125 + scene() // 5


def without_a_new_estimate(network, first, later, seconds):
    dehazer = fake_dehazer(network)
    dehazer.process(Frame((first,)))
    return dehazer.render(dehazer.observe(Frame((later,), time=seconds))).planes[0]


@pytest.mark.parametrize("level", [45, 225], ids=["a tunnel", "headlights"])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[24:40, 36:60]], ids=["a cut", "a part"])
def test_old_maps_blow_nothing_out(level, part):
    later = fog()
    later[part] = level
    result = without_a_new_estimate(strong, fog(), later, 0.1)
    assert 0 < result.min() <= result.max() < 255


def test_old_maps_fade_once_the_picture_has_changed():
    def effect(picture, seconds):
        return np.abs(without_a_new_estimate(strong, fog(), picture, seconds).astype(int) - picture).mean()

    moved = fog() + 16
    assert effect(moved, 0.5) > 1.5 * effect(moved, 2) > 3
    assert effect(moved, 3) == 0
    assert effect(fog(), 60) == effect(fog(), 0.1) > 20


@pytest.mark.parametrize("as_frame", [lambda picture, time: Frame((picture,), time=time), yuv_frame])
def test_a_switch_to_infrared_gets_no_tint_from_its_first_frame(as_frame):
    grey = fog()[..., 1:2].repeat(3, axis=2)
    colour = grey + np.uint8([4, 0, 2])
    dehazer = fake_dehazer()
    frames = [as_frame(picture, index / 32) for index, picture in enumerate([colour] * 6 + [grey] * 10)]
    results = [after for _, after in dehazer.process_all(frames)]
    assert np.ptp(to_bgr(results[5]), axis=2).mean() > 2
    for result in results[6:]:
        assert np.unique(to_yuv(result)[1:]).tolist() == [128]
        assert psnr(to_bgr(result), grey) < 50
