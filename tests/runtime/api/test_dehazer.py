"""`unhaze.Dehazer` and `unhaze.dehaze_images`."""

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps, ImageSequence
from torch.overrides import TorchFunctionMode

import unhaze
from tests.runtime.fakes import GAIN, OFFSET, FakeBackend, lifted, psnr, scene, use_fake
from unhaze.media.demo import demo_frames
from unhaze.picture.frames.frame import to_bgr
from unhaze.runtime.api import tensors
from unhaze.runtime.backends.pytorch import TorchBackend
from unhaze.runtime.dehaze import factory

FORMATS = ("bgr", "rgb", "gray", "nv12", "i420")


@pytest.fixture
def dehaze(monkeypatch):
    use_fake(monkeypatch)
    with unhaze.Dehazer() as opened:
        yield opened


def test_shipped_model_gives_what_the_image_command_does(cli, tmp_path):
    hazy = to_bgr(next(demo_frames()))
    cv2.imwrite(str(tmp_path / "in.png"), hazy)
    assert cli("image", tmp_path / "in.png", "-o", tmp_path / "out.png").status == 0
    with unhaze.Dehazer() as dehaze:
        assert np.array_equal(dehaze(hazy), cv2.imread(str(tmp_path / "out.png")))
        assert dehaze.haze > 0.2


@pytest.mark.parametrize(
    "frame",
    [scene(), scene(33, 17), scene(1, 1), scene()[::-1, ::2, ::-1], np.asfortranarray(scene())],
    ids=["plain", "odd", "pixel", "view", "fortran"],
)
def test_any_array_layout_gives_a_new_bgr_array(dehaze, frame):
    before = frame.copy()
    first, second = dehaze(frame), dehaze(frame)
    assert first.dtype == np.uint8
    assert psnr(first, lifted(frame)) > 45
    assert np.array_equal(frame, before)
    assert not np.shares_memory(first, second)


def test_strength_can_change_between_frames(dehaze):
    frame = scene()
    assert psnr(dehaze(frame), frame) < 35
    dehaze.strength = 0
    untouched = dehaze(frame)
    assert np.array_equal(untouched, frame)
    assert not np.shares_memory(untouched, frame)


def test_reset_forgets_a_similar_picture(monkeypatch):
    use_fake(monkeypatch, np.square)
    with unhaze.Dehazer() as dehaze:
        alone = dehaze(scene())
        assert dehaze.haze > 0
        dehaze.reset()
        assert dehaze.haze == 0
        dehaze(scene() + 5)
        assert not np.array_equal(dehaze(scene()), alone)
        dehaze.reset()
        assert np.array_equal(dehaze(scene()), alone)


@pytest.mark.parametrize(
    ("frame", "phrase"),
    [
        (None, "cannot read"),
        ([[1]], "not a list"),
        (np.zeros((8, 8, 3), np.int64), "int64"),
        (np.zeros((8, 8), np.uint8), "cvtColor"),
        (np.zeros((8, 8, 4), np.uint8), "cvtColor"),
        (np.zeros((0, 8, 3), np.uint8), "shape"),
        (np.zeros((1, 8193, 3), np.uint8), "8192"),
    ],
)
def test_a_bad_frame_is_explained(dehaze, frame, phrase):
    with pytest.raises(ValueError, match=phrase):
        dehaze(frame)


@pytest.mark.parametrize(
    "option",
    [
        {"strength": 2},
        {"strength": np.nan},
        {"every": 0},
        {"fps": 0},
        {"mode": "x"},
        {"backend": "x"},
        {"format": "x"},
        {"regions": [[[0, 0], [640, 0], [640, 40]]]},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(unhaze.InputError, match=next(iter(option))):
        unhaze.Dehazer(**option)


def test_a_closed_dehazer_says_so(dehaze):
    dehaze.close()
    with pytest.raises(unhaze.UnhazeError, match="closed"):
        dehaze(scene())


def as_format(bgr, format):
    if format in ("nv12", "i420"):
        i420 = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
        y, chroma = i420[: len(bgr)], i420[len(bgr) :]
        return i420 if format == "i420" else np.vstack([y, chroma.reshape(2, -1).T.reshape(chroma.shape)])
    return bgr if format == "bgr" else cv2.cvtColor(bgr, getattr(cv2, f"COLOR_BGR2{format.upper()}"))


def expected(bgr, format):
    if format == "gray":
        return as_format(bgr, "gray") * GAIN.mean() + 255 * OFFSET.mean()
    return as_format(lifted(bgr).round().astype(np.uint8), format)


@pytest.fixture(params=["kernels", "pytorch"])
def either_path(request, monkeypatch):
    """A tensor on the CPU can take the way of one on a GPU."""
    if request.param == "pytorch":
        monkeypatch.setattr(tensors, "_suits_cpu_kernels", lambda _: False)


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_alone_and_as_a_batch(monkeypatch, format):
    use_fake(monkeypatch)
    frame = as_format(scene(96, 66), format)
    with unhaze.Dehazer(format=format) as dehaze:
        clear, batch = dehaze(frame), dehaze(np.stack([frame] * 2))
    assert (clear.dtype, batch.shape) == (np.uint8, (2, *frame.shape))
    assert psnr(clear, expected(scene(96, 66), format)) > 43
    assert psnr(batch[1], clear) > 55


@pytest.mark.parametrize("dtype", ["uint16", ">u2", "float16", "float32", "float64"])
@pytest.mark.parametrize("format", FORMATS[:3])
def test_arrays_of_floats_and_16_bits(monkeypatch, format, dtype):
    use_fake(monkeypatch)
    level = 1 / 255 if "float" in dtype else 257
    frame = (as_format(scene(), format) * float(level)).astype(dtype)
    with unhaze.Dehazer(format=format) as dehaze:
        clear, batch = dehaze(frame), dehaze(frame[None])
        assert (clear.dtype, batch.dtype, batch.shape) == (frame.dtype, frame.dtype, (1, *frame.shape))
        assert psnr(clear.astype(float) / level, expected(scene(), format)) > 45
        assert len(np.unique(clear)) > len(np.unique(np.round(clear.astype(float) / level)))
        dehaze.strength = 0
        assert np.array_equal(dehaze(frame), frame)


@pytest.mark.parametrize("kind", [np.array, torch.tensor, lambda bgr: bgr / 255])
def test_regions_are_left_alone_and_kept_from_the_network(monkeypatch, either_path, kind):
    use_fake(monkeypatch, lambda rgb: rgb - 0.8 * rgb.min())
    hazy = scene(400, 300) // 2 + 120
    stamped = cv2.rectangle(hazy.copy(), (110, 80), (190, 140), (30, 30, 30), cv2.FILLED)
    results = []
    for frame in (hazy, stamped):
        with unhaze.Dehazer(regions=np.array([[[1, 1], [2, 1], [2, 2], [1, 2]]]) / 4) as dehaze:
            results.append(np.asarray(dehaze(given := kind(frame))))
        assert np.array_equal(results[-1][75:150, 100:200], given[75:150, 100:200])
        assert not np.array_equal(results[-1][160:], given[160:])
    assert np.array_equal(results[0][160:], results[1][160:])


@pytest.mark.parametrize("format", FORMATS)
def test_uint8_tensors_in_each_format(monkeypatch, either_path, format):
    use_fake(monkeypatch)
    frame, right = as_format(scene(400, 300), format), expected(scene(400, 300), format)
    given = torch.from_numpy(frame)
    with unhaze.Dehazer(format=format) as dehaze:
        assert psnr(dehaze(given).numpy(), right) > 43
        first = given.permute(2, 0, 1) if frame.ndim == 3 else given[None]
        clear = dehaze(torch.stack([first] * 2))
        assert (clear.shape, clear.dtype, clear.is_contiguous()) == ((2, *first.shape), torch.uint8, True)
        assert psnr(clear[1].permute(1, 2, 0).squeeze(-1).numpy(), right) > 43
        assert dehaze(first[None][:0]).shape == (0, *first.shape)
        dehaze.strength = 0
        assert torch.equal(dehaze(given), given)
        assert dehaze(given).data_ptr() != given.data_ptr()
    assert np.array_equal(frame, as_format(scene(400, 300), format))


class HostTraffic(TorchFunctionMode):
    """The most values that were asked for on the host at once."""

    most = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function.__name__ in ("cpu", "numpy", "tolist", "__array__", "__dlpack__"):
            self.most = max(self.most, arguments[0].numel())
        return function(*arguments, **keywords or {})


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32])
def test_a_tensor_stays_on_its_device_and_matches_the_array(monkeypatch, device, dtype):
    monkeypatch.setattr(tensors, "_suits_cpu_kernels", lambda _: False)
    monkeypatch.setattr(tensors, "_suits_gpu_kernels", lambda *_: False)
    hazy = np.array([to_bgr(frame) for frame in demo_frames([0, 1, 2])])
    scale = 1 if dtype == torch.uint8 else 255
    given = (torch.from_numpy(hazy).to(device).permute(0, 3, 1, 2) / scale).to(dtype)
    with unhaze.Dehazer() as dehaze:
        with HostTraffic() as traffic:
            clear, haze = dehaze(given.requires_grad_(scale > 1)), dehaze.haze
        right = dehaze(hazy)
        assert haze == pytest.approx(dehaze.haze, abs=0.01)
    assert 0 < traffic.most <= 3 * 128 * 128 < given[0].numel()
    assert (clear.shape, clear.dtype, clear.device) == (given.shape, dtype, given.device)
    assert psnr(scale * clear.permute(0, 2, 3, 1).float().cpu().numpy(), right) > 45 > 25 > psnr(hazy, right)


@pytest.mark.parametrize("format", ["rgb", "bgr"])
@pytest.mark.parametrize("scale", [1, 255])
@pytest.mark.parametrize("bar", [0, 64])
def test_planes_on_the_cpu_match_the_array_over_a_clip(monkeypatch, format, scale, bar):
    use_fake(monkeypatch)
    monkeypatch.setattr(tensors.TensorPicture, "_to_rgb", None)
    rng, still = np.random.default_rng(0), scene(384, 256) // 2 + 90
    with unhaze.Dehazer(format=format) as dehaze, unhaze.Dehazer(format=format) as twin:
        for _ in range(4):
            noisy = still + rng.integers(0, 3, still.shape, np.uint8)
            hazy = cv2.copyMakeBorder(noisy, 0, 0, bar, bar, cv2.BORDER_CONSTANT)
            given = torch.from_numpy(hazy).permute(2, 0, 1).contiguous()
            clear = dehaze(given if scale == 1 else given / scale)
            levels = scale * clear.permute(1, 2, 0).numpy()
            assert clear.is_contiguous()
            assert not levels[hazy == 0].any()
            assert psnr(levels, twin(hazy)) > 50
            assert (np.abs(levels - levels.round()).max() > 0.1) == (scale > 1)
            clear.zero_()  # The caller may draw on it.


def test_a_tensor_keeps_its_bars_and_masks(monkeypatch, either_path):
    use_fake(monkeypatch, lambda rgb: 0.8 * rgb + 0.15)
    hazy = cv2.copyMakeBorder(scene(384, 512), 0, 0, 64, 64, cv2.BORDER_CONSTANT)
    hazy[100:200, 200:300] = 0
    with unhaze.Dehazer() as dehaze:
        right, clear = dehaze(hazy), 255 * dehaze(torch.from_numpy(hazy) / 255).numpy()
    assert not clear[hazy == 0].any()
    assert psnr(clear, right) > 45


@pytest.mark.parametrize("bars", [(40, 42, 0, 0), (0, 0, 54, 50), (0, 22, 30, 0)])
def test_a_bar_that_ends_within_a_cell_of_the_small_copy_is_not_seen_as_a_shadow(
    monkeypatch, either_path, bars
):
    use_fake(monkeypatch, lambda rgb: rgb - 0.8 * rgb.min())
    hazy = cv2.copyMakeBorder(scene(600, 280) // 2 + 120, *bars, cv2.BORDER_CONSTANT)
    right, clear = unhaze.dehaze_images([hazy, torch.from_numpy(hazy) / 255])
    assert psnr(255 * clear.numpy(), right) > 45 > 20 > psnr(hazy, right)


@pytest.mark.parametrize("takes_tensors", [True, False])
def test_a_tensor_in_native_mode(monkeypatch, device, takes_tensors):
    monkeypatch.setattr(tensors, "_suits_cpu_kernels", lambda _: False)
    network = torch.nn.Conv2d(3, 3, 1, groups=3)
    network.weight.data, network.bias.data = torch.tensor(GAIN).view(3, 1, 1, 1), torch.tensor(OFFSET)
    backend = FakeBackend(mode="native")
    if takes_tensors:
        backend = TorchBackend(network, backend.info, device="cpu")
    monkeypatch.setattr(factory, "open_backend", lambda *_, **__: backend)
    given = torch.from_numpy(hazy := scene(400, 300)).to(device) / 255
    with unhaze.Dehazer(strength=0.5) as dehaze, HostTraffic() as traffic:
        clear = dehaze(given)
    assert (traffic.most < given.numel()) == takes_tensors
    assert clear.device == given.device
    assert psnr(255 * clear.cpu().numpy(), (lifted(hazy) + hazy) / 2) > 55


def test_tensors_and_arrays_take_turns_on_a_gpu_backend(monkeypatch, library_double):
    use_fake(monkeypatch, on_gpu=True)
    with unhaze.Dehazer() as dehaze:
        for _ in range(2):
            assert psnr(dehaze(scene()), lifted(scene())) > 45
            assert psnr(255 * dehaze(torch.from_numpy(scene()) / 255).numpy(), lifted(scene())) > 45


@pytest.mark.parametrize(
    ("mode", "becomes"),
    [("RGB", "RGB"), ("RGBA", "RGBA"), ("L", "L"), ("LA", "LA"), ("P", "RGB"), ("CMYK", "RGB")],
)
def test_a_pil_image_goes_by_its_mode(dehaze, mode, becomes):
    image = Image.fromarray(as_format(scene(), "rgb")).convert(mode)
    image.info |= {"dpi": (300, 300), "exif": b"damaged"}
    if "A" in mode:
        image.putalpha(Image.fromarray(scene(seed=1)[..., 0]))
    clear = dehaze(image)
    assert (clear.mode, clear.info["dpi"]) == (becomes, (300, 300))
    bgr, format = np.asarray(image.convert("RGB"))[..., ::-1].copy(), "gray" if "L" in mode else "rgb"
    assert psnr(np.asarray(clear.convert(becomes.rstrip("A"))), expected(bgr, format)) > 43
    assert "A" not in mode or clear.getchannel("A") == image.getchannel("A")


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_network_sees_a_photo_upright(monkeypatch, tmp_path, orientation, suffix):
    use_fake(monkeypatch, lambda rgb: rgb * np.linspace(0.5, 1, rgb.shape[-2], dtype=np.float32)[:, None])
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    Image.fromarray(scene()).save(path := tmp_path / f"photo{suffix}", exif=exif)
    with Image.open(path) as photo, unhaze.Dehazer() as dehaze:
        results = [dehaze(photo), *unhaze.dehaze_images([photo])]
        right = unhaze.dehaze_images(np.asarray(ImageOps.exif_transpose(photo)), format="rgb")
    for clear in results:
        assert clear.size == photo.size
        assert np.array_equal(ImageOps.exif_transpose(clear), right)


def test_a_pil_image_keeps_16_bits(dehaze):
    clear = dehaze(Image.fromarray(as_format(scene(), "gray") * np.uint16(257)))
    assert clear.mode == "I;16"
    assert psnr(np.asarray(clear) / 257, expected(scene(), "gray")) > 45


@pytest.mark.parametrize(
    ("frame", "format", "phrase"),
    [
        (np.zeros((12, 8), np.uint8), "bgr", "'gray', 'nv12' or 'i420'"),
        (np.zeros((3, 8, 8), np.uint8), "rgb", "channels first"),
        (np.zeros((8, 8, 3), np.uint8), "gray", "'bgr' or 'rgb', or a batch"),
        (np.zeros((8, 8), np.uint8), "nv12", r"height \* 3 / 2"),
        (np.zeros((12, 8), np.uint16), "nv12", "must be uint8"),
        (np.full((8, 8, 3), 200.0), "rgb", "divide it by 255"),
        (np.full((8, 8), np.nan), "gray", "nan"),
        (torch.zeros(3, 8, 3), "rgb", "channels first or channels last"),
        (torch.zeros(4, 8, 8), "rgb", "alpha"),
        (torch.zeros(3, 8, 8, dtype=torch.int64), "rgb", "int64"),
        (torch.zeros(12, 8), "i420", "must be uint8"),
        (torch.full((3, 8, 8), 200.0), "rgb", "divide it by 255"),
        (torch.full((3, 8, 8), -1.0), "rgb", "normalised"),
        (torch.full((3, 8, 8), torch.nan), "rgb", "nan"),
        (Image.new("F", (8, 8)), "rgb", "mode F"),
    ],
)
def test_a_doubtful_layout_or_scale_names_the_choices(monkeypatch, frame, format, phrase):
    use_fake(monkeypatch)
    with unhaze.Dehazer(format=format) as dehaze, pytest.raises(unhaze.InputError, match=phrase):
        dehaze(frame)


def test_stills_go_in_batches_and_leave_no_trace_on_each_other(monkeypatch):
    backend = FakeBackend(np.square)
    monkeypatch.setattr(factory, "open_backend", lambda *_, **__: backend)
    pictures = [scene(96 + 2 * (index // 4)) + index for index in range(10)]
    clear = unhaze.dehaze_images(iter(pictures))
    assert backend.batches == [8, 2]
    for picture, result in zip(pictures, clear, strict=True):
        with unhaze.Dehazer() as dehaze:
            assert np.array_equal(result, dehaze(picture))


def test_stills_of_each_kind_come_back_so(monkeypatch):
    use_fake(monkeypatch)
    rgb, right = as_format(scene(), "rgb"), expected(scene(), "rgb")
    batch = torch.from_numpy(np.stack([rgb] * 9)).permute(0, 3, 1, 2) / 255
    array, image, tensor = unhaze.dehaze_images([rgb, Image.fromarray(rgb), batch], format="rgb")
    assert isinstance(image, Image.Image)
    assert min(psnr(np.asarray(one), right) for one in (array, image, 255 * tensor[8].permute(1, 2, 0))) > 45
    assert torch.equal(unhaze.dehaze_images(batch, format="rgb"), tensor)
    assert unhaze.dehaze_images([]) == []
    with pytest.raises(unhaze.InputError, match="not a str"):
        unhaze.dehaze_images(["fog.jpg"])


def test_an_iterator_may_reuse_or_close_what_it_gave(monkeypatch, tmp_path):
    use_fake(monkeypatch)
    pictures = [scene(seed=seed) for seed in range(3)]
    first, *others = map(Image.fromarray, pictures)
    first.save(tmp_path / "pages.tif", save_all=True, append_images=others)

    def pages():
        with Image.open(tmp_path / "pages.tif") as file:
            yield from ImageSequence.Iterator(file)

    def refilled(buffer, convert):
        for picture in pictures:
            buffer[:] = convert(picture)
            yield buffer

    right = unhaze.dehaze_images(pictures, format="rgb")
    for given in (pages(), refilled(scene(), np.array), refilled(torch.tensor(scene()), torch.tensor)):
        assert np.array_equal(list(map(np.asarray, unhaze.dehaze_images(given, format="rgb"))), right)


def test_a_still_does_not_pass_through_a_failed_network(monkeypatch):
    use_fake(monkeypatch, lambda rgb: rgb * np.nan)
    with pytest.raises(unhaze.UnhazeError, match="picture 0: the network returned NaN"):
        unhaze.dehaze_images([scene()])
