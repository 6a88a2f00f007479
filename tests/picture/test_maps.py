"""Shrinking, fitting and applying, against plain float64 arithmetic."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.picture.test_vector import maps_of
from tests.runtime.fakes import GAIN, OFFSET, FakeBackend, lift, psnr, scene, yuv_frame
from unhaze.base.errors import InputError
from unhaze.base.info import GraphInfo, Size
from unhaze.picture.frames.frame import BT601, BT709, Colour, Frame, resize, shrink, side_by_side
from unhaze.picture.maps import fit
from unhaze.picture.reading import measure_veil
from unhaze.runtime.dehaze.factory import create_corrector

UNTAGGED = Colour(matrix=2)


def coverage(cells, pixels):
    edges = np.linspace(0, pixels, cells + 1)[:, None]
    return np.diff((edges - np.arange(pixels)).clip(0, 1), axis=0) * cells / pixels


def bilinear(pixels, cells):
    places = (np.arange(pixels) + 0.5) * cells / pixels - 0.5
    return np.array([np.interp(places, np.arange(cells), row) for row in np.eye(cells)]).T


def resampled(image, rows, columns):
    return np.dstack([rows @ image[..., channel] @ columns.T for channel in range(3)])


def first(picture):
    return picture.transpose(2, 0, 1)[None]


def last(pictures):
    return pictures[0].transpose(1, 2, 0)


def uneven_maps(seed=0):
    rng = np.random.default_rng(seed)
    gain = rng.uniform(0.7, 2, (5, 6, 3))
    return maps_of(np.float32(gain), np.float32((1 - gain) * rng.uniform(0.4, 0.6, gain.shape)))


def applied(maps, bgr, peak=255):
    rows, columns = bilinear(bgr.shape[0], 5), bilinear(bgr.shape[1], 6)
    gain, offset = (resampled(last(part), rows, columns)[..., ::-1] for part in (maps.gain, maps.offset))
    return ((1 + gain) * bgr + peak * offset).clip(0, peak)


@pytest.fixture(scope="module")
def corrector():
    return create_corrector(FakeBackend())


@pytest.mark.parametrize(("width", "height"), [(1, 1), (20, 45), (45, 20), (100, 70), (641, 363), (1280, 96)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_shrinking_averages_areas(width, height, dtype):
    peak = np.iinfo(dtype).max
    bgr = np.random.default_rng(0).integers(0, peak, (height, width, 3), dtype)
    expected = resampled(bgr[..., ::-1] / peak, coverage(24, height), coverage(32, width))
    found = shrink(Frame((bgr,)), Size(32, 24))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_growing_averages_areas_too():
    rng = np.random.default_rng(0)
    for old, new in combinations(range(28, 42), 2):
        image = rng.random((old, old, 3), np.float32)
        expected = resampled(image, coverage(new, old), coverage(new, old))
        np.testing.assert_allclose(resize(image, Size(new, new)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("colour", "size", "red"),
    [
        (Colour(BT601), (1280, 720), (81, 90, 240)),
        (Colour(BT709), (64, 64), (63, 102, 240)),
        (Colour(9), (64, 64), (74, 97, 240)),
        (Colour(BT601, full_range=True), (64, 64), (76, 85, 255)),
        (UNTAGGED, (720, 576), (81, 90, 240)),
        (UNTAGGED, (1280, 720), (63, 102, 240)),
    ],
)
def test_the_standards_red_is_red_also_side_by_side(colour, size, red):
    shapes = [(size[1] // step, size[0] // step) for step in (1, 2, 2)]
    frame = Frame(
        tuple(np.full(shape, level, np.uint8) for shape, level in zip(shapes, red, strict=True)), colour
    )
    for shown in (frame, side_by_side(frame, frame)):
        np.testing.assert_allclose(shrink(shown, Size(2, 2))[0, 0], [1, 0, 0], atol=0.006)


def test_fit_finds_an_affine_change_and_leaves_flat_areas_gain_one():
    hazy = np.random.default_rng(0).uniform(0.3, 0.7, (16, 16, 3)).astype(np.float32)
    hazy[:, 8:] = 0.5
    maps = fit(first(hazy), first(lift(hazy)), radius=1, eps=1e-5)
    gain, offset = 1 + last(maps.gain), last(maps.offset)
    assert np.abs(gain[:, :6] - GAIN).max() < 0.005
    assert np.abs(offset[:, :6] - OFFSET).max() < 0.005
    assert np.abs(gain[:, 10:] - 1).max() < 0.01
    np.testing.assert_allclose(gain * hazy + offset, lift(hazy), atol=0.01)


@pytest.mark.parametrize("transmission", [1.0, 0.7, 0.4])
def test_haze_is_one_minus_the_transmission(transmission):
    clear = np.random.default_rng(0).uniform(0, 0.6, (16, 16, 3)).astype(np.float32)
    clear[:4] = 0.9
    hazy = clear * transmission + 0.9 * (1 - transmission)
    maps = maps_of(np.full_like(hazy, 1 / transmission), np.full_like(hazy, 0.9 - 0.9 / transmission))
    assert measure_veil(first(hazy), maps).item() == pytest.approx(1 - transmission, abs=0.01)


@given(width=st.integers(1, 70), height=st.integers(1, 70), dtype=st.sampled_from([np.uint8, np.uint16]))
def test_bgr_is_rounded_and_clipped_at_any_size(corrector, width, height, dtype):
    peak = np.iinfo(dtype).max
    bgr = np.random.default_rng(width).integers(0, peak, (height, width, 3), dtype)
    (found,) = corrector.apply(uneven_maps(), Frame((bgr,))).planes
    assert found.dtype == dtype
    np.testing.assert_allclose(found, applied(uneven_maps(), bgr, peak), atol=0.55)


@pytest.mark.parametrize("colour", [Colour(BT601), Colour(BT709), Colour(BT709, full_range=True)])
def test_yuv_planes_get_what_rgb_would_with_all_their_detail(corrector, colour):
    detail = np.random.default_rng(0).integers(-15, 15, (180, 320, 1))
    frame = yuv_frame(np.uint8(64 + scene(320, 180) // 2 + detail), colour=colour)
    yuv = cv2.merge([cv2.resize(np.float64(plane), frame.size) for plane in frame.planes])
    rgb = cv2.transform(yuv, np.linalg.inv(frame.rgb_to_yuv)[:3])
    expected = cv2.transform(
        applied(uneven_maps(), rgb[..., ::-1], peak=1)[..., ::-1].copy(), frame.rgb_to_yuv[:3]
    )
    for found, plane in zip(corrector.apply(uneven_maps(), frame).planes, cv2.split(expected), strict=True):
        assert psnr(found, cv2.resize(plane, found.shape[::-1], interpolation=cv2.INTER_AREA)) > 52


def test_yuv_saturates_instead_of_wrapping_or_folding(corrector):
    frame, ones = yuv_frame(scene()), np.ones((4, 4, 3), np.float32)
    y, u, v = corrector.apply(maps_of(ones, ones * np.float32([9, 3, -9])), frame).planes
    assert (y.min(), u.max(), v.min()) == (255, 0, 255)
    assert corrector.apply(maps_of(ones, -3 * ones), frame).planes[0].max() == 0


@given(width=st.integers(1, 40), height=st.integers(1, 40))
def test_neutral_maps_change_no_byte_of_padded_planes(corrector, width, height):
    rng = np.random.default_rng(width)
    planes = [rng.integers(0, 256, (n * height, 96), np.uint8)[:, : n * width] for n in (2, 1, 1)]
    found = corrector.apply(uneven_maps(), Frame(tuple(planes)), strength=0)
    assert all(map(np.array_equal, found.planes, planes))


def test_threads_that_share_a_corrector_do_not_mix_their_frames(corrector):
    jobs = [(uneven_maps(seed), yuv_frame(scene(640, 360, seed))) for seed in range(4)] * 10
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda job: corrector.apply(*job), jobs))
    for job, found in zip(jobs, results, strict=True):
        assert all(map(np.array_equal, found.planes, corrector.apply(*job).planes))


def test_a_sharp_edge_gets_no_halo_and_a_gradient_no_steps():
    clear = np.linspace(200, 230, 256)[:, None, None] * np.ones((256, 256, 3))
    clear[100:, 90:170] = 40
    hazy = np.uint8((0.6 * clear + 0.4 * 215).round())
    corrector = create_corrector(FakeBackend(lambda image: (image - 0.4 * 215 / 255) / 0.6))
    (found,) = corrector.apply(corrector.estimate([Frame((hazy,))])[0], Frame((hazy,))).planes
    # Enlarging the network's change, rather than its gain and offset, is what makes a halo.
    change = cv2.resize(cv2.resize(clear - hazy, (32, 32), interpolation=cv2.INTER_AREA), (256, 256))
    assert np.abs(found - clear).max() < np.abs(hazy + change - clear).max() / 5
    assert np.abs(found - clear)[:, :82].max() < 2
    assert np.abs(np.diff(found[:, :80].astype(int), axis=0)).max() <= 2


def test_native_mode_is_the_networks_own_output():
    bgr = scene(37, 21)
    corrector = create_corrector(FakeBackend(lambda image: cv2.flip(image, 1)), "native")
    (found,) = corrector.apply(corrector.estimate([Frame((bgr,))])[0], Frame((bgr,))).planes
    assert np.array_equal(found, bgr[:, ::-1])


def test_native_mode_refuses_sizes_that_it_cannot_run():
    backend = FakeBackend()
    with pytest.raises(InputError, match="under the 16 pixels"):
        create_corrector(backend, "native").estimate([Frame((scene(15, 40),))])
    backend.info = backend.info.model_copy(update={"graph": GraphInfo(size="32x32")})
    with pytest.raises(InputError, match="--size 96x64"):
        create_corrector(backend, "native").estimate([Frame((scene(),))])
