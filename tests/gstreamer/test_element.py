"""The element in a real GStreamer, whose `videoconvert` says what a buffer's bytes mean."""

import numpy as np
import pytest

import unhaze
from benchmarks.rig.element import Chain, gstreamer
from tests.runtime.fakes import lifted, psnr, scene, use_fake
from unhaze.base.errors import InputError
from unhaze.media.demo import demo_frames
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.api.formats import to_array

FORMATS = ("NV12", "I420", "I420_10LE", "RGB", "BGR", "RGBx", "BGRx", "RGBA", "BGRA")


@pytest.fixture(scope="module", autouse=True)
def gst():
    try:
        return gstreamer()
    except InputError as error:
        pytest.skip(str(error))


def caps_of(format, width=96, height=64, more=""):
    return f"video/x-raw,format={format},width={width},height={height},framerate=25/1{more}"


def wrapped(array):
    return gstreamer().Buffer.new_wrapped(array.tobytes())


def bytes_of(buffer):
    return np.frombuffer(buffer.extract_dup(0, buffer.get_size()), np.uint8)


def converted(buffer, caps, wanted):
    with Chain(f"videoconvert dither=none ! {wanted}") as convert:
        return convert(buffer, caps).get_buffer()


def encoded(bgr, caps):
    return converted(wrapped(np.dstack([bgr, bgr[..., 0]])), caps_of("BGRx", *bgr.shape[1::-1]), caps)


def decoded(buffer, caps):
    stated = gstreamer().Caps.from_string(caps)
    width, height = (stated.get_structure(0).get_value(side) for side in ("width", "height"))
    return bytes_of(converted(buffer, caps, caps_of("BGRx", width, height))).reshape(height, width, 4)[
        ..., :3
    ]


def addresses(buffer):
    found = []
    for index in range(buffer.n_memory()):
        with buffer.map_range(index, 1, gstreamer().MapFlags.READ) as mapped:
            found.append(np.frombuffer(mapped.data, np.uint8).ctypes.data)
    return found


def padded_nv12(array, blocks):
    """As a hardware decoder gives it: long rows, spare rows, and perhaps a block of memory for each plane."""
    from gi.repository import GstVideo

    height, width = len(array) * 2 // 3, array.shape[1]
    parts = [np.pad(array[:height], [(2, 6), (0, 32)]), np.pad(array[height:], [(0, 0), (0, 64)])]
    buffer = wrapped(np.concatenate([part.ravel() for part in parts]))
    if blocks == 2:
        buffer = gstreamer().Buffer.new()
        for part in parts:
            buffer.append_memory(wrapped(part).get_all_memory())
    offsets, strides = [2 * (width + 32), parts[0].size, 0, 0], [width + 32, width + 64, 0, 0]
    GstVideo.buffer_add_video_meta_full(
        buffer, 0, GstVideo.VideoFormat.NV12, width, height, 2, offsets, strides
    )
    return buffer


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_at_sizes_that_change_and_pad_their_rows(monkeypatch, format):
    use_fake(monkeypatch)
    with Chain("unhaze") as element:
        for size in (96, 64), (90, 62), (75, 49):
            caps = caps_of(format, *size)
            buffer = encoded(scene(*size), caps)
            hazy = decoded(buffer, caps)
            sample = element(buffer, caps)
            assert sample.get_caps().to_string() == gstreamer().Caps.from_string(caps).to_string()
            assert psnr(decoded(sample.get_buffer(), caps), lifted(hazy)) > 42
            assert psnr(hazy, lifted(hazy)) < 32
            # A `tee` may still need the one that went in.
            assert np.array_equal(decoded(buffer, caps), hazy)


def test_the_shipped_model_gives_what_a_dehazer_does_frame_after_frame():
    arrays = [to_array(frame, "i420") for frame in demo_frames(range(4))]
    caps = caps_of("I420", arrays[0].shape[1], len(arrays[0]) * 2 // 3, ",colorimetry=bt601")
    with (
        Chain("unhaze strength=0.9 every=2") as element,
        unhaze.Dehazer(format="i420", strength=0.9, every=2, fps=25) as dehaze,
    ):
        assert element.first.props.haze == 0
        for array in arrays:
            clear = bytes_of(element(wrapped(array), caps).get_buffer())
            assert np.array_equal(clear, dehaze(array).ravel())
            assert element.first.props.haze == dehaze.haze > 0.2


@pytest.mark.parametrize("format", ["i420", "nv12", "rgb"])
@pytest.mark.parametrize("bar", [0, 32])
def test_a_shared_buffers_result_is_made_in_its_new_memory(monkeypatch, format, bar):
    from unhaze.gstreamer.buffers import Video

    use_fake(monkeypatch)
    monkeypatch.setattr(Video, "_write", None)
    caps = caps_of(format.upper(), 256 + 2 * bar, 176, ",colorimetry=bt601" * (format != "rgb"))
    noise = np.random.default_rng(0).integers(0, 3, (3, 176, 256, 1), np.uint8)
    pictures = np.pad(scene(256, 176) + noise, [(0, 0), (0, 0), (bar, bar), (0, 0)])
    arrays = [to_array(Frame((picture,)), format) for picture in pictures]
    with Chain("unhaze") as element, unhaze.Dehazer(format=format, fps=25) as dehaze:
        results = [element(wrapped(array), caps).get_buffer() for array in arrays]
        for result, array in zip(results, arrays, strict=True):
            assert np.array_equal(bytes_of(result), dehaze(array).ravel())


def test_planes_that_a_meta_puts_in_another_order_stay_in_it(gst, monkeypatch):
    from gi.repository import GstVideo

    use_fake(monkeypatch)
    caps = caps_of("I420")
    plain = bytes_of(encoded(scene(), caps))
    swapped, memory = gst.Buffer.new(), wrapped(plain).get_all_memory()
    for part in (0, 6144), (7680, 1536), (6144, 1536):
        swapped.append_memory(memory.share(*part))
    GstVideo.buffer_add_video_meta_full(
        swapped, 0, GstVideo.VideoFormat.I420, 96, 64, 3, [0, 7680, 6144, 0], [96, 48, 48, 0]
    )
    with Chain("unhaze") as element, Chain("unhaze") as twin:
        y, v, u = np.split(bytes_of(element(swapped, caps).get_buffer()), [6144, 7680])
        assert np.array_equal(np.concatenate([y, u, v]), bytes_of(twin(wrapped(plain), caps).get_buffer()))


@pytest.mark.parametrize("colorimetry", ["bt601", "bt709", "bt2020", "1:4:7:1"])
def test_the_network_sees_the_colours_that_the_tags_say(monkeypatch, colorimetry):
    seen, colour = [], np.uint8([40, 200, 70])
    use_fake(monkeypatch, lambda rgb: seen.append(rgb) or rgb)
    caps = caps_of("NV12", more=f",colorimetry={colorimetry}")
    with Chain("unhaze") as element:
        element(encoded(np.tile(colour, (64, 96, 1)), caps), caps)
    assert np.abs(255 * seen[0][..., ::-1] - colour).max() < 3


@pytest.mark.parametrize("format", ["NV12", "I420_10LE", "RGB", "RGBA"])
def test_hdr_comes_back_in_its_own_layout(monkeypatch, format):
    seen = []
    use_fake(monkeypatch, lambda rgb: seen.append(rgb) or 0.98 * rgb)
    caps = caps_of(format, more=",colorimetry=" + ("1:1:14:7" if "RGB" in format else "bt2100-pq"))
    buffer = encoded(scene(), caps)
    with Chain("unhaze") as element:
        clear, hazy = decoded(element(buffer, caps).get_buffer(), caps), decoded(buffer, caps)
    assert 38 < psnr(clear, hazy) < 70
    assert abs(255 * seen[0].std() / hazy.std() - 1) > 0.3  # as displayed, not as signalled


@pytest.mark.parametrize("blocks", [1, 2])
@pytest.mark.parametrize("copied_in", [False, True])
def test_a_video_meta_says_where_the_planes_lie(gst, monkeypatch, blocks, copied_in):
    def used(_, size, __):
        return wrapped(np.full(size, 77, np.uint8))

    use_fake(monkeypatch)
    if copied_in:
        monkeypatch.setattr("unhaze.gstreamer.buffers._Spares.holding", lambda *_: None)
    else:
        monkeypatch.setattr("unhaze.gstreamer.buffers.Video._write", None)
    monkeypatch.setattr(gst.Buffer, "new_allocate", used)
    caps = caps_of("NV12")
    plain = encoded(scene(), caps)
    with Chain("unhaze") as element:
        wanted = bytes_of(element(plain, caps).get_buffer()).reshape(-1, 96)
    with Chain("unhaze") as element:
        result = element(padded_nv12(bytes_of(plain).reshape(-1, 96), blocks), caps).get_buffer()
    assert np.array_equal(bytes_of(result), bytes_of(padded_nv12(wanted, blocks)))


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_clear_frame_keeps_its_memory(monkeypatch, blocks):
    use_fake(monkeypatch, lambda rgb: rgb, clear_below=0.1)
    buffer = padded_nv12(bytes_of(encoded(scene(), caps_of("NV12"))).reshape(-1, 96), blocks)
    before = addresses(buffer)
    with Chain("unhaze") as element:
        assert addresses(element(buffer, caps_of("NV12")).get_buffer()) == before


def test_times_flags_and_alpha_are_kept_and_strength_can_change(gst, monkeypatch):
    use_fake(monkeypatch)
    pixels = np.dstack([scene(), scene(seed=1)[..., 0]])
    with Chain("unhaze denoise=false") as element:
        for number, strength in enumerate([1, 0, 0.5]):
            element.first.props.strength = strength
            buffer = wrapped(pixels)
            times = buffer.pts, buffer.dts, buffer.duration, buffer.offset = 10**9 + number**2, 7, 40, number
            buffer.set_flags(gst.BufferFlags.MARKER)
            result = element(buffer, caps_of("BGRA")).get_buffer()
            assert (result.pts, result.dts, result.duration, result.offset) == times
            assert result.has_flags(gst.BufferFlags.MARKER)
            clear = bytes_of(result).reshape(pixels.shape)
            assert np.array_equal(clear[..., 3], pixels[..., 3])
            assert psnr(clear[..., :3], scene() + strength * (lifted(scene()) - scene())) > 45


def test_smoothing_goes_by_the_timestamps(monkeypatch):
    def after(seconds):
        gains = iter([1.0, 0.8, 0.8])
        use_fake(monkeypatch, lambda rgb: next(gains) * rgb)
        with Chain("unhaze denoise=false") as element:
            for number in range(3):
                (buffer := wrapped(scene())).pts = round(1e9 * number * seconds)
                result = element(buffer, caps_of("BGR")).get_buffer()
        return bytes_of(result).mean() / scene().mean()

    assert after(0.001) > 0.95
    assert after(20) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("format", ["NV12", "BGRx"])
@pytest.mark.parametrize(
    ("tag", "direction"),
    {"rotate-90": "90r", "rotate-180": "180", "rotate-270": "90l", "flip-rotate-180": "vert"}.items(),
)
def test_the_network_sees_a_turned_video_upright(gst, monkeypatch, tag, direction, format):
    seen = []
    use_fake(monkeypatch, lambda rgb: seen.append(rgb) or 1.2 * rgb - 0.15)
    caps, turn = caps_of(format), f"videoflip video-direction={direction}"
    with Chain(f"{turn} ! unhaze") as upright, Chain(f"unhaze ! {turn}") as tagged:
        tagged.describe(caps)
        tagged.pad.send_event(
            gst.Event.new_tag(gst.TagList.new_from_string(f"taglist,image-orientation={tag}"))
        )
        results = [bytes_of(chain(encoded(scene(), caps), caps).get_buffer()) for chain in (upright, tagged)]
    assert np.array_equal(*seen)
    assert np.array_equal(*results)


@pytest.mark.parametrize(
    ("properties", "complaint"),
    [
        ("strength=1.5", "strength 1.5 is not from 0 to 1"),
        ("strength=-1", "strength -1.0 is not from 0 to 1"),
        ("every=0", "every (0) must be 1 or more"),
        ("backend=cuda", "there is no backend 'cuda'"),
        ("model=absent.onnx", "absent.onnx: no such file"),
        ("model=fourier", "fourier: is not a model"),
    ],
)
def test_a_bad_property_is_an_error_at_the_start(properties, complaint):
    with Chain(f"unhaze {properties}") as element:
        assert complaint in element.error()
        assert element(wrapped(scene()), caps_of("BGR")) is None


def test_a_failure_while_playing_stops_the_stream_with_its_cause(monkeypatch):
    use_fake(monkeypatch)
    with Chain("unhaze") as element:
        assert element(wrapped(scene()[:-1]), caps_of("BGR")) is None
        assert "too small for 96x64" in element.error()
        element.describe(caps_of("BGR", 9000))
        assert "past the limit" in element.error()
        element.first.props.strength = 2
        assert element(wrapped(scene()), caps_of("BGR")) is None
        assert "strength 2.0" in element.error()
