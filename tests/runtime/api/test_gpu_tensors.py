"""Tensors through the GPU's frame kernels, against the same frames as arrays on the CPU."""

import pickle

import cv2
import numpy as np
import pytest
import torch

import unhaze
from tests.kernels.builds import gpu_library
from tests.runtime.fakes import psnr, scene, use_fake
from unhaze import kernels
from unhaze.media.demo import demo_frames
from unhaze.picture.accelerators.host import FramePixels
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.api import tensors
from unhaze.runtime.api.formats import to_array, to_frame
from unhaze.runtime.api.gpu_pixels import GpuPixels

KINDS = [(format, torch.uint8) for format in ("bgr", "rgb", "gray", "nv12", "i420")]
KINDS += [("rgb", torch.float32), ("bgr", torch.float16), ("gray", torch.float32)]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """The CUDA double's memory is the host's, so a tensor on the CPU can stand for one on a GPU."""
    if request.param == "cpu":
        request.getfixturevalue("library_double")
        monkeypatch.setattr(tensors, "_suits_cpu_kernels", lambda _: False)
        monkeypatch.setattr(tensors, "_suits_gpu_kernels", lambda *_: True)
    else:
        monkeypatch.setattr(kernels, "load", gpu_library)
    return request.param


def steep(rgb):
    """Enough gain for noise reduction to show."""
    return (rgb - 0.55) * np.float32([2.4, 2.5, 2.6]) + 0.5


def opened(monkeypatch, on_gpu, **options):
    use_fake(monkeypatch, steep, on_gpu=on_gpu)
    return unhaze.Dehazer(**options)


@pytest.mark.parametrize(("format", "dtype"), KINDS)
@pytest.mark.parametrize("drawn", [False, True])
def test_a_noisy_clip_comes_out_as_its_arrays_do(monkeypatch, device, format, dtype, drawn):
    monkeypatch.setattr(tensors.TensorPicture, "_to_rgb", None)
    rng, still = np.random.default_rng(0), scene(256, 176) // 3 + np.uint8([120, 100, 85])
    scale = 1 if dtype == torch.uint8 else 255
    with (
        opened(monkeypatch, True, format=format) as dehaze,
        opened(monkeypatch, False, format=format) as twin,
        opened(monkeypatch, False, format=format, denoise=False) as noisy,
    ):
        for _ in range(4):
            bgr = still + rng.integers(0, 4, (*still.shape[:2], 1), np.uint8)
            if drawn:
                bgr[60:110, 80:150] = 0
                bgr = cv2.copyMakeBorder(bgr, 0, 0, 32, 32, cv2.BORDER_CONSTANT)
            hazy = to_array(Frame((bgr,)), format)
            given = (torch.from_numpy(hazy) / scale).to(device, dtype)
            given = given.movedim(-1, 0).contiguous() if format == "rgb" else given
            clear = dehaze(given)
            assert (clear.shape, clear.dtype, clear.device) == (given.shape, dtype, given.device)
            assert clear.untyped_storage().nbytes() == given.nbytes
            levels = scale * (clear.movedim(0, -1) if format == "rgb" else clear).float().cpu().numpy()
            right, unfiltered = twin(hazy), noisy(hazy)
            assert psnr(levels, right) > 52
            assert dehaze.haze == pytest.approx(twin.haze, abs=2e-3)
            assert np.array_equal(levels[hazy <= 16], hazy[hazy <= 16])
            clear.zero_()  # The caller may draw on it.
    assert psnr(unfiltered, right) < 45


@pytest.mark.parametrize("format", ["bgr", "rgb", "nv12", "i420"])
def test_cuts_and_drawn_black_are_looked_for_in_the_frames_own_colours(device, format):
    array = to_array(Frame((scene(320, 200),)), format)
    right, given = FramePixels(frame := to_frame(array, format)), torch.from_numpy(array).to(device)
    pixels = GpuPixels(given.movedim(-1, 0).contiguous() if given.ndim == 3 else given, format, frame, None)
    np.testing.assert_allclose(pixels.samples, right.samples, atol=1e-5)
    np.testing.assert_allclose(pixels.luma(), right.luma(), atol=1e-5)


@pytest.mark.parametrize("size", [(1, 1), (33, 1), (1, 17)])
def test_a_single_row_or_column(monkeypatch, device, size):
    hazy = scene(*size) // 3 + 100
    with opened(monkeypatch, True) as dehaze, opened(monkeypatch, False) as twin:
        clear = dehaze(torch.from_numpy(hazy).to(device))
        assert np.abs(clear.cpu().numpy().astype(int) - twin(hazy)).max() <= 1


def test_a_copy_goes_on_without_the_picture_on_the_gpu(monkeypatch, device):
    given = torch.from_numpy(scene() // 3 + 100).to(device)
    with opened(monkeypatch, True) as dehaze:
        clear = dehaze(given)
        with pickle.loads(pickle.dumps(dehaze)) as copy:
            assert torch.equal(copy(given), clear)


@pytest.mark.parametrize("first_on_gpu", [True, False])
def test_a_copy_starts_afresh_where_the_other_steps_run(monkeypatch, device, first_on_gpu):
    given = torch.from_numpy(scene() // 3 + 100).to(device)
    with opened(monkeypatch, first_on_gpu) as dehaze:
        clear, stored = dehaze(given), pickle.dumps(dehaze)
    use_fake(monkeypatch, steep, on_gpu=not first_on_gpu)
    with pickle.loads(stored) as copy:
        assert (copy(given).int() - clear).abs().max() <= 1


@pytest.mark.parametrize("on_gpu", [True, False])
def test_pytorchs_default_type_changes_nothing(monkeypatch, device, on_gpu):
    given = torch.from_numpy(np.pad(scene(256, 176) // 3 + 100, [(0, 0), (32, 32), (0, 0)])).to(device)
    with opened(monkeypatch, on_gpu) as dehaze, opened(monkeypatch, on_gpu) as twin:
        right = twin(given)
        torch.set_default_dtype(torch.bfloat16)
        try:
            assert torch.equal(dehaze(given), right)
        finally:
            torch.set_default_dtype(torch.float32)


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["bgr", "nv12"])
def test_the_shipped_model_waits_for_a_tensor_that_is_still_being_written(monkeypatch, format):
    monkeypatch.setattr(kernels, "load", gpu_library)
    monkeypatch.setattr(tensors.TensorPicture, "_to_rgb", None)
    options = {"format": format, "regions": [[(0.2, 0.2), (0.5, 0.2), (0.5, 0.5)]]}
    with (
        unhaze.Dehazer(backend="torch", **options) as dehaze,
        unhaze.Dehazer(backend="onnxruntime", **options) as twin,
        torch.cuda.stream(torch.cuda.Stream()),
    ):
        for frame in demo_frames(range(4)):
            hazy = to_array(frame, format)
            ready = torch.from_numpy(hazy).cuda()
            given = ready.new_zeros(ready.numel() + 1)[1:].view(ready.shape)  # at an odd address
            torch.cuda._sleep(50_000_000)
            given.copy_(ready)
            assert psnr(dehaze(given).cpu().numpy(), right := twin(hazy)) > 45 > 30 > psnr(hazy, right)


def test_floats_of_another_scale_are_refused(monkeypatch, device):
    with opened(monkeypatch, True) as dehaze, pytest.raises(ValueError, match="divide it by 255"):
        dehaze(torch.from_numpy(scene()).to(device).float())
