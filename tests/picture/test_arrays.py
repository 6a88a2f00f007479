"""NumPy, PyTorch and the graph builder run the picture's lines to one result."""

from copy import deepcopy

import numpy as np
import onnx_graphsurgeon as gs
import onnxruntime
import pytest
import torch

import unhaze.model.arrays  # noqa: F401
from tests.picture.test_overlays import KINDS, fog, with_drawn
from tests.runtime.fakes import fake_dehazer, psnr, scene
from unhaze.base.info import Size
from unhaze.builder.values import GraphArrays, Value
from unhaze.export.surgery import Builder, finish
from unhaze.picture.arrays import PICTURE, Window, namespace
from unhaze.picture.frames.frame import Frame
from unhaze.picture.maps import fit
from unhaze.picture.pixels import Pixels
from unhaze.picture.steps import Settings, State, dehaze

SETTINGS = Settings(Size(32, 32), clear_below=0.05)


def in_pytorch(function, *arrays):
    return [result.numpy() for result in function(*map(torch.from_numpy, arrays))]


def in_a_graph(function, *arrays):
    inputs = [gs.Variable(f"in{index}", np.float32, array.shape) for index, array in enumerate(arrays)]
    graph = gs.Graph(inputs=inputs, opset=18)
    xp = GraphArrays(Builder(graph))
    results = function(*(Value(xp, tensor, tuple(tensor.shape)) for tensor in inputs))
    graph.outputs = [gs.Variable(f"out{at}", np.float32, value.shape) for at, value in enumerate(results)]
    for value, tensor in zip(results, graph.outputs, strict=True):
        value.becomes(tensor)
    session = onnxruntime.InferenceSession(finish(graph).SerializeToString())
    return session.run(None, {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)})


@pytest.fixture(params=[in_pytorch, in_a_graph])
def run(request):
    return request.param


def rgb_of(*pictures):
    return np.ascontiguousarray(np.float32(pictures)[..., ::-1].transpose(0, 3, 1, 2) / 255)


def estimate(picture):
    veil = namespace(picture).min(picture, PICTURE) * 0.8
    return fit(picture, (picture - veil) / (1 - veil), 1, 1e-6)


def clip_of(*frames, settings=SETTINGS):
    """Each frame's result and reading, at ten frames a second."""
    state, results = State(), []
    for index, frame in enumerate(frames):
        time = namespace(frame).asarray(index / 10)
        state, *outputs = dehaze(state, Pixels(frame), time, estimate, settings)
        results += outputs
    return results


def test_each_function_of_the_interface(run):
    def everything(values, edges):
        xp, mask = namespace(values), values > 0.9
        window = Window(*(edges[:, index : index + 1] for index in range(4)))
        return [
            xp.asarray(xp.dilate(mask, 3, 0, 1, 2) & ~mask),
            *(xp.cumulative_max(-values, axis, reverse) for axis in (2, 3) for reverse in (False, True)),
            xp.take_along_axis(values, xp.floor(values[:, :1] * 13), 2),
            xp.box_mean(values, 2),
            *(xp.shrink(values, size, part) for size in (Size(5, 4), Size(40, 9)) for part in (None, window)),
            xp.enlarge(values, Size(50, 31)),
            xp.enlarge(values[:, :, :3, :4], Size(21, 13), window)[:, :, 4:9, 2:17],
        ]

    values = np.random.default_rng(0).random((2, 3, 13, 21), np.float32)
    edges = np.float32([[2, 0, 21, 9], [0, 4, 17, 13]])[..., None, None]
    for found, expected in zip(run(everything, values, edges), everything(values, edges), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_batch_with_every_kind_of_overlay(run):
    pictures = [fog(), *(with_drawn(fog(), kind) for kind in KINDS)]
    clear, haze = run(clip_of, rgb_of(*pictures))
    for picture, found, reading in zip(pictures, clear, haze, strict=True):
        dehazer = fake_dehazer(lambda rgb: (rgb - 0.8 * rgb.min()) / (1 - 0.8 * rgb.min()), clear_below=0.05)
        expected = rgb_of(*dehazer.process(Frame((picture,))).planes)[0]
        assert psnr(255 * found, 255 * expected) > 55 > 25 > psnr(255 * found, 255 * rgb_of(picture)[0])
        assert reading.item() == pytest.approx(dehazer.haze, abs=1e-3)


@pytest.mark.parametrize("manual", [False, True])
def test_the_state_carries_motion_a_mask_and_a_cut(run, manual):
    pictures = [110 + scene(100, 64)[:, step : step + 96] // 3 + 2 * step for step in range(4)]
    for picture in pictures[2:]:
        picture[20:34, 30:50] = 0
    pictures[1][30:50, 60:80] -= 40
    frames = [rgb_of(picture) for picture in (*pictures, 60 + scene(seed=1) // 2)]

    def whole_clip(*frames):
        return clip_of(*frames, settings=SETTINGS._replace(manual=manual))

    expected = whole_clip(*frames)
    for found, wanted in zip(run(whole_clip, *frames), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-3)
    assert not np.allclose(expected[2], whole_clip(frames[1])[0], atol=0.02)
    assert not expected[6][..., 20:34, 30:50].any()
    np.testing.assert_array_equal(expected[8], whole_clip(frames[4])[0])


def test_a_copy_of_the_state_goes_on_alike_and_the_original_is_not_changed():
    first, second = (Pixels(rgb_of(with_drawn(fog() + step, "mask"))) for step in (0, 3))
    state, *_ = dehaze(State(), first, 0.0, estimate, SETTINGS)
    results = [
        dehaze(one, second, 0.1, estimate, SETTINGS)[1] for one in (deepcopy(state), state, state, State())
    ]
    assert [np.array_equal(result, results[0]) for result in results] == [True, True, True, False]


def test_gradients_reach_the_frame():
    frame = torch.from_numpy(rgb_of(with_drawn(fog(), "everything"))).requires_grad_()
    clip_of(frame)[0].sum().backward()
    assert frame.grad.isfinite().all()
    assert frame.grad.median() > 1.2
