"""The frame kernels of each instruction set against their references. It also runs under an ARM emulator."""

import mmap
from dataclasses import replace

import numpy as np
import pytest

from tests.kernels.fences import fenced
from tests.picture.made_maps import airlight_maps
from unhaze.base.info import Size
from unhaze.kernels import KernelError, cpu
from unhaze.picture.accelerators.cpu import NumpySteps, VectorSteps
from unhaze.picture.accelerators.denoisers import PlaneDenoiser, Planes
from unhaze.picture.apply import apply
from unhaze.picture.arrays import NUMPY
from unhaze.picture.frames.frame import BT601, BT709, Colour, Frame, Layout, to_bgr
from unhaze.picture.maps import Maps
from unhaze.picture.pixels import sampled

REFERENCE = NumpySteps()
# Around one and two vectors of each width, and far from square.
SIZES = [(1, 1), (2, 3), (5, 2), (15, 9), (16, 7), (17, 33), (33, 17), (67, 45), (331, 5), (3, 290)]
MAP_SIZES = [(1, 1), (6, 5), (24, 37)]


@pytest.fixture(params=cpu.libraries() or ["unhaze is not installed"])
def steps(request):
    return VectorSteps(cpu.libraries()[request.param])


@pytest.fixture(params=Layout, ids=lambda layout: layout.name)
def layout(request):
    return request.param


def noise(layout, width, height, seed=0):
    """For YUV, `width` and `height` are those of chroma."""
    rng = np.random.default_rng(seed)
    luma, chroma = (2 * height, 2 * width), (height, width)
    shapes = {Layout.NV12: [luma, (*chroma, 2)]} | dict.fromkeys(
        (Layout.I420, Layout.I420_10), (luma, chroma, chroma)
    )
    dtype = np.uint16 if layout in (Layout.BGR16, Layout.I420_10) else np.uint8
    padding = np.dtype(dtype).itemsize * int(rng.integers(0, 8))
    planes = tuple(fenced(shape, dtype, padding) for shape in shapes.get(layout, [(height, width, 3)]))
    colour = Colour((BT601, BT709, 9)[seed % 3], full_range=bool(seed % 2))
    frame = Frame(planes, colour, rgb=layout == Layout.RGB8)
    for plane in planes:
        plane[...] = rng.integers(0, frame.peak + 1, plane.shape)
    assert frame.layout == layout
    return frame


def maps_of(gain, offset):
    return Maps(*(np.float32(part).transpose(2, 0, 1)[None] for part in (gain - 1, offset)))


def strong_maps(width, height):
    rng = np.random.default_rng(width)
    gain = rng.uniform(0.5, 3, (height, width, 3))
    return maps_of(np.float32(gain), np.float32((1 - gain) * rng.uniform(0.3, 0.7, gain.shape)))


@pytest.fixture(params=[strong_maps, airlight_maps])
def make_maps(request):
    return request.param


def assert_within_a_level(found, expected):
    assert found.layout == expected.layout
    for ours, theirs in zip(found.planes, expected.planes, strict=True):
        assert ours.shape == theirs.shape
        assert np.abs(ours.astype(int) - theirs).max() <= 1


def test_shrink(steps, layout):
    for seed, size in enumerate(SIZES):
        frame = noise(layout, *size, seed)
        for small in map(Size._make, MAP_SIZES):
            np.testing.assert_allclose(steps.shrink(frame, small), REFERENCE.shrink(frame, small), atol=2e-5)


@pytest.mark.parametrize("rows", [515, 517, 519, 700])
def test_shrink_of_about_as_many_white_rows_as_16_bits_can_sum(steps, rows):
    white = Frame((np.full((rows, 50, 3), 255, np.uint8),))
    np.testing.assert_allclose(steps.shrink(white, Size(3, 2)), 1, atol=2e-5)


def test_sample(steps, layout):
    for seed, size in enumerate(SIZES):
        frame = noise(layout, *size, seed)
        for small in map(Size._make, MAP_SIZES):
            np.testing.assert_allclose(steps.sample(frame, small), REFERENCE.sample(frame, small), atol=1e-6)


class CheckedFilter:
    """Takes a `NoiseFilter`'s place, and holds each step of its denoiser to the definition."""

    def __init__(self, side):
        self.block, self.rng, self.calls = Size(side, side), np.random.default_rng(side), 0

    def __call__(self, denoiser, picture, size):
        self.calls += 1
        reference, peak = PlaneDenoiser(), picture.peak
        before = Planes([fenced(plane.shape, plane.dtype, 4) for plane in picture.arrays], peak)
        for plane in before.arrays:
            plane[...] = peak * self.rng.random(plane.shape)
        sums = denoiser.compare(picture, before, self.block)
        np.testing.assert_allclose(sums, reference.compare(picture, before, self.block), atol=1e-5)

        given, expected = reference.keep(picture), reference.keep(picture)
        weight, limit = self.rng.integers(0, 129, np.shape(sums)) / 128
        reference.hold(expected, reference.keep(before), weight, limit, self.block)
        remembered = denoiser.hold(picture, before, weight, limit, self.block)
        for found, kept, wanted, old in zip(
            *(one.arrays for one in (picture, remembered, expected, given)), strict=True
        ):
            np.testing.assert_allclose(np.float64(found), wanted, atol=1 if peak > 1 else 1e-6)
            assert np.array_equal(found, kept)
            assert not np.array_equal(found, old)


@pytest.mark.parametrize("side", [8, 16])
def test_denoise(steps, layout, make_maps, side):
    filter = CheckedFilter(side)
    # The last maps are too strong for fixed point, so that apply starts again.
    for size, strength in (((70, 37), 1), ((16, 17), 1), ((137, 16), 20)):
        steps.apply(make_maps(6, 5).scaled(strength), noise(layout, *size), filter=filter)
    assert filter.calls == 3


@pytest.mark.parametrize(("dtype", "peak"), [(np.uint8, 255), (np.float32, 1)])
@pytest.mark.parametrize("side", [8, 16])
def test_denoise_planes(steps, dtype, peak, side):
    rgb, filter = dtype(peak * np.random.default_rng(0).random((3, 37, 70))), CheckedFilter(side)
    steps.apply_planes(airlight_maps(6, 5), list(rgb), list(np.empty_like(rgb)), 1, filter)
    assert filter.calls == 1


def test_apply(steps, layout, make_maps):
    for seed, size in enumerate(SIZES):
        frame = noise(layout, *size, seed)
        for maps, strength in zip((make_maps(*small) for small in MAP_SIZES), (1, 0.6, 1), strict=True):
            assert_within_a_level(steps.apply(maps, frame, strength), REFERENCE.apply(maps, frame, strength))


@pytest.mark.parametrize("strongest", [-7.9, 5, 7.5, 7.9, 8.1, 40])
@pytest.mark.parametrize("pivot", [0, 0.5, 1])
def test_gains_around_the_end_of_fixed_point(steps, strongest, pivot):
    rng = np.random.default_rng(0)
    for tint in (0.02, 1):
        gain = rng.uniform(0, 1, (5, 6, 1)) * (1 - tint) + tint * rng.uniform(0, 1, (5, 6, 3))
        gain[-1] = 1  # so that the last rows decide
        gain = np.float32(strongest * gain)
        frame, maps = noise(Layout.I420, 90, 40), maps_of(gain, (1 - gain) * np.float32(pivot))
        assert_within_a_level(steps.apply(maps, frame), REFERENCE.apply(maps, frame))


@pytest.mark.parametrize("strongest", [8, 10.9, 11.1, 12.9, 13.1, 14.9, 15.1, 16.1, 40])
@pytest.mark.parametrize("layout", [Layout.I420, Layout.BGR8], ids=lambda layout: layout.name)
def test_faint_detail_under_the_airlight_heads_strongest_gains(steps, layout, strongest):
    """Noise would meet the limits nearly everywhere, and they would hide the gain's errors."""
    for level, tone, strength in [(30, 0.8, 1), (128, -0.8, 0.7), (200, 0.8, 1), (232, -0.8, 1)]:
        frame = noise(layout, 90, 40)
        for plane, middle in zip(frame.planes, (level, 128, 128), strict=False):
            plane[...] = middle - 12 + plane % 25
        maps = airlight_maps(6, 5, strongest, pivot=level / 255, tone=tone)
        assert_within_a_level(steps.apply(maps, frame, strength), REFERENCE.apply(maps, frame, strength))


@pytest.mark.parametrize("pivot", [-0.1, 0.5, 1.1])
@pytest.mark.parametrize("speck", [None, 0, 1], ids=["even", "a black speck", "a white speck"])
def test_every_level_on_either_side_of_the_kernels_short_cut(steps, layout, pivot, speck):
    """It is for stretches with nothing near white or under black, which noise does not have."""
    frame = noise(layout, 128, 1024 if layout in (Layout.BGR8, Layout.BGR16, Layout.RGB8) else 512)
    first, peak = frame.planes[0], frame.peak
    first.T[...] = (np.arange(1024) // 4 * peak // 255 + first.T % 3).clip(0, peak)
    if speck is not None:
        first[1::5, 21::67] = speck * peak
    maps = airlight_maps(6, 5, pivot=pivot)
    assert_within_a_level(steps.apply(maps, frame), REFERENCE.apply(maps, frame))


def test_no_maps_and_no_strength_change_nothing(steps, layout, make_maps):
    frame, maps = noise(layout, 67, 45), make_maps(6, 5)
    for result in (steps.apply(maps.scaled(0), frame), steps.apply(maps, frame, 0)):
        assert all(map(np.array_equal, result.planes, frame.planes))


@pytest.mark.parametrize("full_range", [False, True])
def test_yuv_is_corrected_as_its_rgb_is(full_range):
    y, u, v = noise(Layout.I420, 60, 40).planes
    # One colour, so that subsampling loses nothing, and far from white, so that nothing fades.
    frame = Frame((70 + y // 2, u * 0 + 120, v * 0 + 135), Colour(BT601, full_range))
    maps = airlight_maps(3, 2, strongest=1)
    through_rgb = REFERENCE.apply(maps, frame.with_planes(to_bgr(frame)), 0.8).planes[0]
    difference = to_bgr(REFERENCE.apply(maps, frame, 0.8)).astype(int) - through_rgb
    assert np.abs(difference).max() <= 3
    assert np.abs(difference).mean() < 0.7


@pytest.mark.parametrize(("dtype", "peak", "tolerance"), [(np.uint8, 255, 1.5), (np.float32, 1, 1e-4)])
def test_planes(steps, make_maps, dtype, peak, tolerance):
    rng = np.random.default_rng(0)
    for width, height in SIZES:
        rgb, target = ([fenced((height, width), dtype, 4 * c) for c in range(3)] for _ in range(2))
        for plane in rgb:
            plane[...] = peak * rng.uniform(-0.1, 1.1, plane.shape).clip(*(0, 1) if peak > 1 else (-1, 2))
        maps, floats = make_maps(6, 5), np.float32([rgb]) / peak
        steps.apply_planes(maps, rgb, target, 0.9)
        np.testing.assert_allclose(
            [target], peak * apply(maps, floats, 0.9).clip(0, 1), rtol=0, atol=tolerance
        )
        np.testing.assert_allclose(
            steps.shrink_planes(rgb, Size(6, 5)), NUMPY.shrink(floats, Size(6, 5)), atol=2e-5
        )
        np.testing.assert_allclose(
            steps.sample_planes(rgb, Size(6, 5)), sampled(floats, Size(6, 5)), atol=1e-6
        )


@pytest.mark.parametrize("layout", [Layout.I420, Layout.BGR8], ids=lambda layout: layout.name)
def test_fixed_point_does_not_shift_the_levels(steps, layout, make_maps):
    frame, maps = noise(layout, 200, 150), make_maps(6, 5).scaled(0.1)
    for ours, theirs in zip(
        steps.apply(maps, frame).planes, REFERENCE.apply(maps, frame).planes, strict=True
    ):
        assert abs(ours.mean() - theirs.mean()) < 0.03
        assert np.mean(ours != theirs) < 0.08


@pytest.mark.parametrize(("layout", "width"), [(Layout.I420, 4096), (Layout.BGR8, 8192)])
def test_apply_at_the_widest(steps, make_maps, layout, width):
    frame, maps = noise(layout, width, 2), make_maps(128, 2)
    assert_within_a_level(steps.apply(maps, frame), REFERENCE.apply(maps, frame))


def test_apply_writes_only_its_target(steps, layout, make_maps, monkeypatch):
    for seed, size in enumerate(SIZES):
        frame, target, maps = noise(layout, *size, seed), noise(layout, *size, seed), make_maps(6, 5)
        expected = steps.apply(maps, frame)
        with monkeypatch.context() as patch:
            patch.setattr(Frame, "empty_like", lambda _, target=target: target)
            assert_within_a_level(steps.apply(maps, frame), expected)
        for plane in target.planes:
            plane[...] = 0
            assert not plane.base[: -mmap.PAGESIZE].any()


def test_no_step_passes_its_workspace_or_reads_what_was_there(steps, layout, make_maps, monkeypatch):
    frame, maps = noise(layout, 67, 45), make_maps(24, 37)

    def results():
        picture = steps.shrink(frame, Size(21, 13))
        gain, samples = steps.fit(picture, picture**2, 3, 1e-4).gain, steps.sample(frame, Size(21, 13))
        return picture, gain, samples, *steps.apply(maps, frame, filter=CheckedFilter(8)).planes

    def call(name, leading, *others):
        workspace = fenced((1, steps._library.workspace_size(name, *leading)), np.uint8)
        workspace[:] = 255  # NaN
        steps._library.call(name, *leading, *others, workspace)

    expected = results()
    monkeypatch.setattr(steps._library, "run", call)
    assert all(map(np.array_equal, results(), expected))


@pytest.mark.parametrize("view", [np.s_[::-1], np.s_[:, ::2], np.s_[3:-2, 1:-4], np.s_[..., ::-1]], ids=str)
def test_any_view_of_an_array_is_its_copy(steps, view):
    frame, maps = Frame((noise(Layout.BGR8, 67, 45).planes[0][view],)), strong_maps(6, 5)
    copy = frame.with_planes(frame.planes[0].copy())
    assert np.array_equal(steps.apply(maps, frame).planes[0], steps.apply(maps, copy).planes[0])
    assert np.array_equal(steps.shrink(frame, Size(8, 8)), steps.shrink(copy, Size(8, 8)))


def test_the_layouts_show_the_same_picture(steps, make_maps):
    yuv, maps = noise(Layout.I420, 20, 12), make_maps(6, 5)
    y, u, v = yuv.planes
    deep = yuv.with_planes(*(plane.astype(np.uint16) << 2 for plane in yuv.planes))
    for other in (yuv.with_planes(y, np.dstack([u, v])), deep):
        np.testing.assert_allclose(steps.shrink(other, Size(7, 5)), steps.shrink(yuv, Size(7, 5)), atol=1e-5)
    assert np.abs(steps.apply(maps, deep).planes[0] / 4 - steps.apply(maps, yuv).planes[0]).max() < 1
    assert np.abs(to_bgr(deep) / 257 - to_bgr(yuv)).max() < 3

    bgr = noise(Layout.BGR8, 20, 12)
    rgb = replace(bgr, planes=(bgr.planes[0][..., ::-1].copy(),), rgb=True)
    assert np.array_equal(to_bgr(steps.apply(maps, rgb)), to_bgr(steps.apply(maps, bgr)))


@pytest.mark.parametrize(("width", "height", "radius"), [(1, 1, 1), (17, 9, 2), (33, 40, 16), (128, 64, 2)])
def test_fit(steps, width, height, radius):
    rng = np.random.default_rng(0)
    hazy = np.float32(rng.uniform(0.4, 0.9, (1, 3, height, width)))
    hazy[..., width // 2 :] = 0.8 + 0.005 * hazy[..., width // 2 :]  # fog's faint detail
    output = np.float32(3 * hazy - 1.5 + rng.normal(0, 0.002, hazy.shape))
    ours, theirs = (which.fit(hazy, output, radius, 2e-5) for which in (steps, REFERENCE))
    np.testing.assert_allclose(1 + ours.gain, 1 + theirs.gain, rtol=0.02)
    shown = Frame((np.uint8(255 * hazy[0].transpose(1, 2, 0)),), rgb=True)
    assert_within_a_level(REFERENCE.apply(ours, shown), REFERENCE.apply(theirs, shown))


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_an_overflow_is_not_clipped_away(steps, fault):
    hazy = np.full((1, 3, 9, 21), 0.5, np.float32)
    output = hazy.copy()
    assert steps.fit(hazy, output, 1, 1e-4).is_finite()
    output[0, 2, 8, 20] = fault
    assert not steps.fit(hazy, output, 1, 1e-4).is_finite()


def test_what_cannot_be_done_is_refused(steps):
    y, maps = np.zeros((4, 4), np.uint8), strong_maps(6, 5)
    with pytest.raises(KernelError, match="odd side"):
        steps.apply(maps, Frame((y[:3], y[:2, :2], y[:2, :2])))
    with pytest.raises(KernelError, match="past 8192"):
        steps.shrink(Frame((np.zeros((1, 8193, 3), np.uint8),)), Size(8, 8))
    with pytest.raises(KernelError, match="radius"):
        steps.fit(*np.zeros((2, 1, 3, 4, 4), np.float32), 17, 1e-4)
