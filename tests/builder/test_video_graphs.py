"""`--state`, `--strength-input`, `--io nv12` and `--max-size`, in plain ONNX Runtime against `stream`."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.builder.frames import foggy, run_ours, veil_graph
from tests.runtime.fakes import psnr
from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.builder.build import build
from unhaze.export.graphs import graph_info, read_graph
from unhaze.export.manifest import read_manifest
from unhaze.picture.frames.frame import BT601, BT709, Colour, Frame, to_yuv
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer

SIZE, SECONDS = Size(320, 264), 0.04
EVERYTHING = "--state", "--strength-input", "--io=nv12", "--max-size=1920x1080", "--size=640x360"


def noisy_clip(size=SIZE):
    """RGB. A figure walks, a mask comes, the fog thickens, and then there is a cut to a picture with bars."""
    random = np.random.default_rng(0)
    for index in range(16):
        picture = foggy(size, 0.5 + 0.004 * index) if index < 11 else foggy(size, 0.7)[::-1]
        picture = np.uint8(picture + random.normal(0, 1.2, picture.shape).round())
        picture[150:200, 20 + 6 * index : 40 + 6 * index] -= 30
        if 4 <= index < 11:
            picture[40:90, 200:280] = 0
        if index >= 11:
            picture[:24] = picture[-24:] = 0
        yield picture


def as_frame(rgb, io, time=0.0, colour=None):
    if io != "nv12":
        return Frame((rgb,), time=time, rgb=True)
    frame = Frame((rgb,), colour or Colour(BT601), time, rgb=True)
    y, *chroma = to_yuv(frame)
    return frame.with_planes(y, np.dstack(chroma))


def packed(frame):
    return (
        np.vstack([plane.reshape(len(plane), -1) for plane in frame.planes])
        if frame.is_yuv
        else frame.planes[0]
    )


def by_stream(model, frames, **options):
    with open_corrector(model, "onnxruntime") as corrector:
        dehazer = StreamDehazer(corrector, every=1, **options)
        return [(packed(dehazer.process(frame)), dehazer.haze) for frame in frames]


class Player:
    """Runs a graph as docs/graph.md says to."""

    def __init__(self, path):
        self.path, self.session = path, onnxruntime.InferenceSession(path)
        self.restart()

    def restart(self):
        self.inputs = {
            port.name: np.zeros([side if isinstance(side, int) else 1 for side in port.shape], np.float32)
            for port in self.session.get_inputs()[1:]
        }

    def __call__(self, *pictures, elapsed=SECONDS, strength=1.0):
        for name, value in {"elapsed": elapsed, "strength": strength}.items():
            if name in self.inputs:
                self.inputs[name][:, 0] = value
        clear, haze, *state = self.session.run(None, {"hazy": np.stack(pictures), **self.inputs})
        if state:
            (self.inputs["state"],) = state
        return clear, haze[:, 0]


def assert_follows(play, frames, expected, least, **options):
    for frame, (picture, reading) in zip(frames, expected, strict=True):
        (clear,), (haze,) = play(packed(frame), **options)
        assert psnr(clear, picture) > least > 35 > psnr(packed(frame), picture)
        assert haze == pytest.approx(reading, abs=0.002)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """With the default model."""
    path = tmp_path_factory.mktemp("video") / "everything.onnx"
    build(None, path, size=SIZE, io="nv12", state=True, strength_input=True, max_size=Size(1920, 1080))
    return Player(path)


@pytest.mark.parametrize(("io", "host"), [("uint8", "cpu"), ("nv12", "gpu")])
def test_with_its_state_it_gives_the_streams_picture(build, veil, io, host):
    play = Player(build("--model", veil, "--size", SIZE, "--io", io, "--state", "--tune-for", host))
    frames = [as_frame(picture, io, index * SECONDS) for index, picture in enumerate(noisy_clip())]
    expected = by_stream(veil, frames)
    assert_follows(play, frames, expected, 48)
    play.restart()
    assert psnr(play(packed(frames[10]))[0][0], expected[10][0]) < 45


def test_all_choices_at_once_follow_changes_of_size(everything):
    """At the second size noise is judged in larger blocks, and the last is no multiple of a block."""
    everything.restart()
    pictures = [*noisy_clip(), *list(noisy_clip(Size(1290, 720)))[3:6], *list(noisy_clip(Size(174, 210)))[:3]]
    frames = [as_frame(picture, "nv12", index * SECONDS) for index, picture in enumerate(pictures)]
    assert_follows(everything, frames, by_stream(None, frames, strength=0.8), 46, strength=0.8)


def test_no_number_that_a_caller_gives_spoils_the_state(everything):
    everything.restart()
    hazy = packed(as_frame(foggy(SIZE), "nv12"))
    (first,), _ = everything(hazy)
    for elapsed in (0, -1, 1e9, np.inf, np.nan, SECONDS):
        assert psnr(everything(hazy, elapsed=elapsed)[0][0], first) > 60
    for strength in (0, -1, np.nan):
        np.testing.assert_array_equal(everything(hazy, strength=strength)[0][0], hazy)
    everything.restart()
    np.testing.assert_array_equal(everything(hazy, strength=7)[0][0], first)


def test_a_frame_of_nans_leaves_no_trace(build, veil):
    play = Player(build("--model", veil, "--size", "64x48", "--state"))
    hazy = np.float32(foggy((64, 48)) / 255).transpose(2, 0, 1)
    first, *_, last = (play(picture)[0] for picture in (hazy, hazy * np.nan, hazy))
    np.testing.assert_allclose(last, first, atol=1e-3)


def test_each_row_of_a_batch_is_a_camera_of_its_own(build, veil, tmp_path):
    onnx.save(veil_graph(batch=2), two := tmp_path / "two.onnx")
    options = "--max-size", SIZE, "--io=uint8", "--state", "--strength-input"
    both, single = (
        Player(build("--model", model, *options, name=f"{model.stem} 2.onnx")) for model in (two, veil)
    )
    clip = list(noisy_clip())
    cameras, settings = (clip[:6], clip[8:14]), {"elapsed": (0.04, 0.2), "strength": (1.0, 0.6)}
    together = [both(*pair, **settings)[0] for pair in zip(*cameras, strict=True)]
    for row, pictures in enumerate(cameras):
        single.restart()
        for picture, found in zip(pictures, together, strict=True):
            (alone,), _ = single(picture, **{name: values[row] for name, values in settings.items()})
            assert psnr(found[row], alone) > 65


@pytest.mark.parametrize("io", ["float32", "uint8"])
def test_any_size_and_strength_give_what_image_gives(build, veil, io):
    play = Player(build("--model", veil, "--max-size=640x480", "--strength-input", "--io", io))
    for size, strength in ((Size(640, 480), 1), (Size(333, 201), 0.5), (Size(16, 16), 0.9)):
        frame = foggy(size)
        (clear,), _ = play(
            frame if io == "uint8" else np.float32(frame / 255).transpose(2, 0, 1), strength=strength
        )
        clear = clear if io == "uint8" else 255 * clear.transpose(1, 2, 0)
        assert psnr(clear, run_ours(veil, frame, strength)[0]) > 55


def test_nv12_in_several_strips_has_the_colour_that_is_named(build):
    play = Player(build("--size=640x432", "--io=nv12", "--colour=bt709-full"))
    picture, colour = foggy((640, 432), 0.6), Colour(BT709, full_range=True)
    picture[:40] = picture[-50:] = 0
    frames = [as_frame(picture, "nv12", colour=colour)]
    assert_follows(play, frames, by_stream(None, frames), 58)


def test_a_graph_for_video_is_a_model_and_builds_further(build, everything):
    # Portable too, since the preset's fused operators round otherwise.
    models = everything.path, build("--lowering", "portable")
    found, expected = (run_ours(model, foggy(SIZE), backend="onnxruntime")[0] for model in models)
    np.testing.assert_array_equal(found, expected)
    again = graph_info(read_graph(build("--model", everything.path, "--no-state", "--io=uint8"))).frame
    assert (again.size, again.max_size, again.strength, again.state) == (SIZE, (1920, 1080), True, False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--state"], "`--state` is for whole frames"),
        (["--size=65x48", "--io=nv12"], "even"),
        (["--size=64x48", "--max-size=64x49", "--io=nv12"], "even"),
        (["--size=64x48", "--colour=bt601"], "add `--io nv12`"),
        (["--size=64x48", "--max-size=48x64"], "is past `--max-size 48x64`"),
        (["--size=64x48", "--max-size=8192x8192"], "past the limit"),
    ],
    ids=str,
)
def test_choices_that_cannot_be_met_are_refused(cli, veil, tmp_path, options, cause):
    cli("build", "--model", veil, *options, "-o", tmp_path / "m.onnx").refused(cause)


def test_native_mode_has_no_state(cli, native_veil, tmp_path):
    cli("build", "--model", native_veil, "--size=48x32", "--state", "-o", tmp_path / "m.onnx").refused(
        "guided"
    )


def test_tensorrt_rtx_builds_all_choices_with_a_profile(rtx, build, veil):
    engine = build("--model", veil, *EVERYTHING, name="m.engine")
    assert set(read_manifest(engine).rebuild_command(engine).split()) > {
        "--state",
        "--strength-input",
        "--max-size",
    }


def test_tensorrt_rtx_builds_the_branches_and_strips_of_a_graph_for_the_cpu(rtx, build):
    options = "--size=640x240", "--io=uint8"
    assert "If" in {node.op_type for node in onnx.load(build(*options)).graph.node}
    build(*options, "--tune-for=cpu", name="m.engine")


def test_an_engine_has_a_profile_and_takes_any_size_in_it(trt_double, build, veil):
    engine = build("--model", veil, "--size=64x48", "--max-size=128x96", "--io=uint8", name="m.engine")
    ((profile,),) = (config.profiles for _, config in trt_double.builds)
    assert profile["hazy"] == ((1, 16, 16, 3), (1, 48, 64, 3), (1, 96, 128, 3))
    with open_corrector(engine) as corrector:
        dehaze = StreamDehazer(corrector).process
        for frame in map(foggy, [(128, 96), (75, 33)]):
            (clear,) = dehaze(as_frame(frame, "uint8")).planes
            assert psnr(clear, run_ours(veil, frame, backend="onnxruntime")[0]) > 55
        with pytest.raises(InputError, match="up to 128x96"):
            dehaze(as_frame(foggy((130, 96)), "uint8"))
    with pytest.raises(InputError, match="nv12 frames"):
        run_ours(build("--model", veil, "--size=64x48", "--io=nv12", name="nv12.engine"), foggy((64, 48)))
