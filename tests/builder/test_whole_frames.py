"""`unhaze build --size`: the graph in plain ONNX Runtime, against the runtime's own picture path."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.whole_frames import measure
from tests.builder.frames import CLEAR_BELOW, foggy, run_ours, run_plain, veil_graph
from tests.runtime.fakes import psnr
from unhaze.base.errors import InputError
from unhaze.base.info import FrameInfo, Size
from unhaze.export.graphs import graph_info, make_graph, read_graph
from unhaze.export.ports import FRAME_SCOPE
from unhaze.export.scopes import scope
from unhaze.runtime.dehaze.factory import open_corrector

SIZE = Size(334, 201)


def assert_agrees(whole, model, frame, least=55, **options):
    (clear,), (haze,) = run_plain(whole, frame)
    expected, expected_haze = run_ours(model, frame, **options)
    assert psnr(clear, expected) > least
    assert haze == pytest.approx(expected_haze, abs=0.001)
    return clear, haze


@pytest.mark.parametrize("io", ["float32", "uint8"])
@pytest.mark.parametrize("size", [SIZE, Size(48, 32), Size(17, 75)], ids=str)
def test_it_gives_the_runtimes_picture_and_reading(build, veil, size, io):
    frame = foggy(size)
    clear, _ = assert_agrees(build("--model", veil, "--size", size, "--io", io), veil, frame)
    assert psnr(clear, frame) < 25


def test_the_gate_leaves_clear_air_exactly_alone_and_opens_as_the_runtimes_does(build, veil):
    whole = build("--model", veil, "--size", SIZE)
    clear, haze = assert_agrees(whole, veil, frame := foggy(SIZE, 0))
    assert 0 < haze < CLEAR_BELOW
    np.testing.assert_array_equal(clear, frame)
    assert CLEAR_BELOW < assert_agrees(whole, veil, foggy(SIZE, 0.1))[1] < 2 * CLEAR_BELOW


def test_grey_stays_grey(build, veil):
    grey = foggy(SIZE)[..., [1, 1, 1]].copy()
    clear, _ = assert_agrees(build("--model", veil, "--size", SIZE), veil, grey)
    assert np.ptp(clear, axis=2).max() == 0


def letterbox(frame):
    frame[:25] = frame[-31:] = 0


def pillarbox_and_mask(frame):
    frame[:, :41] = frame[:, -40:] = frame[70:110, 150:220] = 0


def clock(frame):
    frame[8:30, 10:130] = 0
    cv2.putText(frame, "12:34:56", (20, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255))


def concave(frame):
    cv2.fillPoly(frame, [np.array([[103, 41], [251, 90], [100, 170], [160, 100]])], 0)


def shadow(frame):
    frame[150:190, 200:300] = np.linspace(0, 60, 100)[:, None]


def fisheye(frame):
    frame *= cv2.circle(np.zeros_like(frame), (167, 100), 130, (1, 1, 1), -1)


def blackout(frame):
    frame[:] = 0


@pytest.mark.parametrize("draw", [letterbox, pillarbox_and_mask, fisheye, clock, concave])
def test_drawn_black_is_kept_from_the_network_and_left_as_it_is(build, veil, draw):
    draw(frame := foggy(SIZE))
    io = "uint8" if draw in (letterbox, concave) else "float32"  # with branches, and without
    clear, haze = assert_agrees(build("--model", veil, "--size", SIZE, "--io", io), veil, frame)
    assert haze > 2 * CLEAR_BELOW
    assert not clear[frame == 0].any()


@pytest.mark.parametrize("draw", [shadow, blackout])
def test_black_that_is_not_drawn_stays_in_the_picture(build, veil, draw):
    draw(frame := foggy(SIZE))
    assert assert_agrees(build("--model", veil, "--size", SIZE), veil, frame)[1] < CLEAR_BELOW


@pytest.mark.parametrize("folder", ["dawn_fog", "roads_test/fog", "roads_test/clear"])
def test_real_pictures_with_a_mask_or_a_clock(build, shared, folder):
    session = onnxruntime.InferenceSession(build("--size", "640x360", "--io", "uint8"))
    with open_corrector(backend="onnxruntime") as corrector:
        found = measure(session, corrector, shared / "data" / folder, Size(640, 360), every=10)
    assert found["worst"] > 50
    assert found["of_those_by_the_graph"] == found["left_alone_by_image"]


@pytest.mark.parametrize("draw", [pillarbox_and_mask, id], ids=["one is covered", "none is"])
def test_each_frame_of_a_batch_is_on_its_own(build, veil, tmp_path, draw):
    onnx.save(veil_graph(batch=3), three := tmp_path / "three.onnx")
    frames = [foggy(SIZE), foggy(SIZE, 0), foggy(SIZE, 0.7)]
    draw(frames[2])
    single = build("--model", veil, "--size", SIZE, name="single.onnx")
    together = run_plain(build("--model", three, "--size", SIZE, "--io", "uint8"), *frames)
    for frame, clear, haze in zip(frames, *together, strict=True):
        (expected,), (expected_haze,) = run_plain(single, frame)
        assert psnr(clear, expected) > 70
        assert haze == pytest.approx(expected_haze, abs=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_frame_that_overflows_passes_through_and_reads_nan(build, veil, value):
    proto = onnx.load(veil)
    proto.graph.initializer[2].CopyFrom(onnx.numpy_helper.from_array(np.float32(value), "white"))
    onnx.save(proto, veil)
    (clear,), (haze,) = run_plain(build("--model", veil, "--size", SIZE, "--io", "uint8"), foggy(SIZE))
    np.testing.assert_array_equal(clear, foggy(SIZE))
    assert np.isnan(haze)


def test_native_mode_is_the_network_on_every_pixel_and_is_remembered(build, veil, native_veil):
    whole = build("--model", native_veil, "--size", "48x32", "--mode", "native", "--tune-for", "cpu")
    frame = foggy((48, 32))
    clear, _ = assert_agrees(whole, native_veil, frame, mode="native")
    assert psnr(run_ours(whole, frame)[0], clear) > 55 > psnr(run_ours(veil, frame)[0], clear)
    with pytest.raises(InputError, match="--mode native --size 334x201"):
        run_ours(whole, foggy(SIZE))


def test_a_whole_frame_graph_builds_further_and_keeps_what_is_not_changed(build, veil):
    whole = build("--model", veil, "--size", SIZE, "--io", "uint8")
    smaller = build("--model", whole, "--size", "64x48", name="smaller.onnx")
    assert graph_info(read_graph(smaller)).frame == FrameInfo(size=Size(64, 48), io="uint8", revision=2)
    assert_agrees(smaller, veil, foggy((64, 48)))
    assert len(make_graph(smaller).graph.node) == len(veil_graph().graph.node)


def test_a_network_at_a_size_that_it_was_not_trained_for_is_warned_of(cli, veil, tmp_path):
    proto = onnx.load(veil)
    proto.metadata_props[0].value = proto.metadata_props[0].value.replace("[48,32]", "[16,16]", 1)
    onnx.save(proto, veil)
    assert "smeared" in cli("build", "--model", veil, "--size", SIZE, "-o", tmp_path / "m.onnx").err
    cv2.imwrite(str(still := tmp_path / "fog.png"), foggy(SIZE))
    assert "smeared" in cli("image", still, "--model", veil, "-o", tmp_path / "clear.png").err


@pytest.mark.parametrize(("precision", "least"), [("fp32", 55), ("fp16", 48)])
def test_the_default_model_needs_no_pytorch_and_only_its_network_loses_precision(
    build, monkeypatch, precision, least
):
    monkeypatch.setattr("unhaze.base.errors.find_spec", lambda name: None)
    whole = build("--size", SIZE, "--precision", precision)
    monkeypatch.undo()
    assert_agrees(whole, None, foggy(SIZE, 0.6), least, backend="onnxruntime")
    graph = onnx.load(whole).graph
    around = {name for node in graph.node if scope(node) == FRAME_SCOPE for name in node.output}
    halves = {x.name for x in graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    assert around
    assert not around & halves
    assert bool(halves) == (precision == "fp16")
