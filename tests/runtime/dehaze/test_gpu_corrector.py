"""The GPU's guided mode against the references."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.doubles.graphs import INFO, SIZE, darken
from tests.kernels.builds import gpu_library
from tests.picture.made_maps import airlight_maps
from tests.runtime.fakes import FakeBackend
from unhaze import kernels
from unhaze.base.errors import UnhazeError
from unhaze.base.info import Size
from unhaze.picture.accelerators.cpu import NumpySteps
from unhaze.picture.accelerators.device_frames import DeviceFrame, allocate_like, download, upload
from unhaze.picture.accelerators.host import network_input
from unhaze.picture.frames.frame import BT601, BT709, Colour, Frame, Layout
from unhaze.runtime.dehaze.correctors import CpuCorrector
from unhaze.runtime.dehaze.factory import create_corrector
from unhaze.runtime.dehaze.gpu import GpuCorrector
from unhaze.runtime.dehaze.stream import StreamDehazer


@pytest.fixture(autouse=True)
def references_on_the_cpu(monkeypatch):
    """The CPU's vector kernels have rounding of their own, which would be charged to the GPU's."""
    monkeypatch.setenv("UNHAZE_SIMD", "none")


@pytest.fixture(params=["double", pytest.param("gpu", marks=pytest.mark.gpu)])
def library(request):
    """The kernels, on the CUDA double and on a real GPU."""
    return request.getfixturevalue("library_double") if request.param == "double" else gpu_library()


def tint(rgb):
    """A network whose maps differ by channel and by place."""
    ramp = np.linspace(0, 0.2, rgb.shape[1], dtype=np.float32)[:, None]
    return darken(rgb) * np.float32([1, 0.8, 1.2]) + ramp - 0.1


def gpu_backend(network=tint, working_size=SIZE, **options):
    return FakeBackend(network, on_gpu=True, working_size=working_size, eps=INFO.usage.eps, **options)


def make_frame(kind, width, height, seed=0, **fields):
    """Noise on a gradient. YUV rows are padded, as a decoder's are."""
    random = np.random.default_rng(seed)

    def plane(*shape):
        ramp = np.linspace(-60, 60, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
        return (random.uniform(55, 200, shape) + ramp).clip(0, 255)

    if kind == "nv12":
        y, *chroma = (frame := make_frame("yuv", width, height, seed, **fields)).planes
        return frame.with_planes(y, np.dstack(chroma))
    if kind == "yuv":
        sizes = [(2 * (height // 2), 2 * (width // 2))] + 2 * [(height // 2, width // 2)]
        return Frame(tuple(plane(h, w + 7).astype(np.uint8)[:, :w] for h, w in sizes), **fields)
    bgr = plane(height, width, 3)
    levels = (257 * bgr).astype(np.uint16) if kind == "bgr16" else bgr.astype(np.uint8)
    return Frame((levels,), rgb=kind == "rgb8", **fields)


def assert_same(actual, expected):
    """Equal, but for sums that fall on either side of a rounding boundary."""
    assert (actual.colour, actual.time) == (expected.colour, expected.time)
    for ours, theirs in zip(actual.planes, expected.planes, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        levels = np.abs(ours.astype(int) - theirs) / (np.iinfo(ours.dtype).max / 255)
        assert levels.max() <= 1
        assert levels.sum() <= 2 + 0.01 * levels.size


def dehazed(corrector, frames, strength=1):
    estimates = corrector.estimate(frames)
    return [corrector.apply(maps, frame, strength) for maps, frame in zip(estimates, frames, strict=True)]


def maps_on_device(steps, stream, sources):
    return [steps.send(stream, maps, 1) for maps in steps.estimate(stream, sources)]


def assert_correctors_agree(backend, library, frames, strength=1):
    with GpuCorrector(backend, library) as gpu:
        # The GPU's turn is the last, so what the backend has seen is what the GPU shrank.
        expected, actual = (
            dehazed(corrector, frames, strength) for corrector in (CpuCorrector(backend), gpu)
        )
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, theirs)


def test_ten_bits_and_hdr_take_the_cpus_steps_in_a_batch_with_other_frames(library):
    plain = make_frame("yuv", 64, 48)
    deep = plain.with_planes(*(plane * np.uint16(4) for plane in plain.planes))
    frames = [deep, plain, replace(plain, colour=Colour(9, False, 9, 18))]
    assert_correctors_agree(gpu_backend(), library, frames)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    kind=st.sampled_from(["yuv", "nv12", "bgr8", "rgb8", "bgr16"]),
    size=st.tuples(st.integers(2, 300), st.integers(2, 80)),
    working_size=st.builds(Size, st.integers(16, 40), st.integers(16, 40)),
    colour=st.builds(Colour, st.sampled_from([BT709, BT601, 9]), st.booleans()),
    radius=st.integers(1, 3),
)
def test_any_frame_comes_out_as_on_the_cpu(library, kind, size, working_size, colour, radius):
    frame = make_frame(kind, *size, colour=colour)
    backend = gpu_backend(working_size=working_size, radius=radius)
    assert_correctors_agree(backend, library, [frame])
    np.testing.assert_allclose(backend.seen, network_input([frame], working_size), atol=2e-5)


@pytest.mark.parametrize("size", [(252, 32), (254, 34), (250, 30), (506, 66), (1920, 1080)])
def test_the_edges_of_tiles_do_not_show(library, size):
    assert_correctors_agree(gpu_backend(), library, [make_frame("yuv", *size)])


@pytest.mark.parametrize("batch", [1, 4, 32])
def test_cameras_of_mixed_formats_share_a_batch(library, batch):
    kinds = ["yuv", "bgr8", "yuv", "bgr16"]
    frames = [make_frame(kinds[index % 4], 20 + 14 * index, 60 - 2 * index, index) for index in range(19)]
    assert_correctors_agree(gpu_backend(batch=batch), library, frames)


def test_strength_is_as_on_the_cpu(library):
    assert_correctors_agree(gpu_backend(), library, [make_frame("yuv", 64, 48)], strength=0.3)


@pytest.mark.parametrize("kind", ["yuv", "nv12", "bgr8", "rgb8", "bgr16"])
def test_the_airlight_heads_maps_are_applied_as_on_the_cpu(library, kind, monkeypatch):
    cases = [((2, 2), (16, 16), 1), ((254, 34), (16, 16), 0.6), ((300, 70), (5, 3), 1), ((40, 30), (1, 1), 1)]
    cases += [((264, 270), (16, 16), 0.8), ((8, 6), (16, 16), 1)]  # whose rows are aligned
    with GpuCorrector(gpu_backend(), library) as gpu:
        monkeypatch.setattr(gpu, "_cpu", None)
        for seed, (size, cells, strength) in enumerate(cases):
            frame = make_frame(kind, *size, colour=Colour((BT601, BT709)[seed % 2], full_range=seed > 1))
            maps = airlight_maps(*cells)
            assert_same(gpu.apply(maps, frame, strength), NumpySteps().apply(maps, frame, strength))


def test_a_stream_is_smoothed_cut_and_measured_as_on_the_cpu(library):
    frames = [make_frame("yuv", 96, 64, index // 2, time=index / 30) for index in range(12)]
    frames[6:] = [frame.with_planes(255 - frame.planes[0], *frame.planes[1:]) for frame in frames[6:]]
    backend = gpu_backend()
    with GpuCorrector(backend, library) as corrector:
        gpu, cpu = (StreamDehazer(each, strength=0.9, every=2) for each in (corrector, CpuCorrector(backend)))
        for frame in frames:
            assert_same(gpu.process(frame), cpu.process(frame))
            assert gpu.haze == pytest.approx(cpu.haze, abs=1e-3)
    assert cpu.haze > 0.1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_bad_value_spoils_only_its_own_frame(library, value):
    last_values = iter([0, value, 0])

    def network(rgb):
        output = tint(rgb)
        output[-1, -1, 2] = next(last_values)
        return output

    with GpuCorrector(gpu_backend(network, batch=3), library) as corrector:
        estimates = corrector.estimate([make_frame("yuv", 32, 32, seed) for seed in range(3)])
    assert [bool(maps.is_finite()) for maps in estimates] == [True, False, True]


def test_frames_that_are_on_the_gpu_as_padded_nv12_stay_there(library):
    frames = [make_frame("yuv", 70, 36, seed) for seed in range(18)]
    # As plain bytes, in rows of 96: Y, and under it U and V in turn.
    surfaces = [np.zeros((54, 96), np.uint8) for _ in frames]
    for surface, (y, u, v) in zip(surfaces, (frame.planes for frame in frames), strict=True):
        surface[:36, :70], surface[36:, 0:70:2], surface[36:, 1:70:2] = y, u, v
    raw = [Frame((surface.reshape(54, 32, 3),)) for surface in surfaces]

    def as_nv12(copy):
        planes = [(copy.owner.address, 96), (copy.owner.address + 36 * 96, 96)]
        return DeviceFrame(Layout.NV12, Size(70, 36), planes, frames[0].rgb_to_yuv, copy.owner)

    backend = gpu_backend(batch=8)
    with GpuCorrector(backend, library) as corrector:
        sources, targets = ([as_nv12(copy) for copy in upload(corrector.device, raw)] for _ in range(2))
        with corrector.device.stream() as stream:
            corrector.steps.apply(stream, maps_on_device(corrector.steps, stream, sources), sources, targets)
            results = [download(corrector.device, stream, target, raw[0]) for target in targets]
    for result, expected in zip(results, dehazed(CpuCorrector(backend), frames), strict=True):
        surface = result.planes[0].reshape(54, 96)
        assert_same(
            expected.with_planes(surface[:36, :70], surface[36:, 0:70:2], surface[36:, 1:70:2]), expected
        )
        assert not surface[:, 70:].any()


def test_cameras_apply_on_their_own_threads_while_the_network_runs(library):
    frames = [make_frame("yuv", 64, 32, seed) for seed in range(8)]
    with GpuCorrector(gpu_backend(), library) as corrector, ThreadPoolExecutor(4) as cameras:
        expected = dehazed(corrector, frames)
        futures = [
            cameras.submit(corrector.apply, corrector.estimate([frame])[0], replace(frame))
            for frame in frames
        ]
        for future, wanted in zip(futures, expected, strict=True):
            np.testing.assert_array_equal(future.result().planes[0], wanted.planes[0])


def test_a_frame_goes_up_once_on_the_decoders_thread_and_memory_is_reused(library_double, cuda_double):
    with create_corrector(gpu_backend()) as corrector:
        dehazer, allocations = StreamDehazer(corrector), []
        for index in range(12):
            frame = make_frame("yuv", 80, 48, time=index / 30)
            decoder = threading.Thread(target=corrector.prefetch, args=[frame], name="decoder")
            decoder.start()
            decoder.join()
            result = dehazer.process(frame)
            allocations.append(cuda_double.count("cudaMalloc") + cuda_double.count("cudaMallocHost"))
        uploads = [
            thread
            for name, arguments, thread in cuda_double.calls
            if name == "cudaMemcpyAsync" and arguments[2] == 80 * 72 and arguments[0] in cuda_double.memory
        ]
        kept = result.planes[0].copy()
    assert uploads == ["decoder"] * 12
    assert allocations[5] == allocations[-1]
    assert cuda_double.holds_nothing
    np.testing.assert_array_equal(result.planes[0], kept)


def test_a_closed_corrector_refuses_work(library_double):
    with create_corrector(gpu_backend()) as corrector:
        (maps,) = corrector.estimate([frame := make_frame("yuv", 32, 32)])
    with pytest.raises(UnhazeError, match="closed"):
        corrector.apply(maps, frame)


def test_without_the_kernels_the_cpu_does_the_steps_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(kernels, "load", lambda: None)
    with create_corrector(gpu_backend()) as corrector:
        assert type(corrector) is CpuCorrector
    assert "installed without nvcc" in caplog.text


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("width", 31, "odd side"),
        ("width", 64, "pitch"),
        ("height", 16, "size or layout"),
        ("layout", 9, "unknown"),
    ],
)
def test_a_wrong_target_is_refused(library, field, value, cause):
    frame = make_frame("yuv", 32, 32)
    with GpuCorrector(gpu_backend(), library) as corrector:
        sources, target = upload(corrector.device, [frame]), allocate_like(corrector.device, frame)
        setattr(target.struct, field, value)
        with pytest.raises(kernels.KernelError, match=cause), corrector.device.stream() as stream:
            corrector.steps.apply(stream, maps_on_device(corrector.steps, stream, sources), sources, [target])


@pytest.mark.parametrize("kind", ["yuv", "bgr8"])
def test_bars_and_masks_come_out_as_on_the_cpu(library, kind):
    frame = make_frame(kind, 200, 120)
    frame.planes[0][:, :30] = frame.planes[0][40:70, 90:140] = 0
    with GpuCorrector(gpu_backend(), library) as gpu:
        actual, expected = (StreamDehazer(each).process(frame) for each in (gpu, CpuCorrector(gpu_backend())))
    assert_same(actual, expected)
    assert not actual.planes[0][40:70, 90:140].any()
