"""Small convolutions as our operator, for each instruction set, against ONNX Runtime's own nodes."""

import ctypes

import numpy as np
import onnx_graphsurgeon as gs
import pytest

from tests.kernels.fences import fenced
from tests.kernels.test_cpu_modules import Array
from unhaze.export.fusion.convolutions import fuse_convolutions
from unhaze.export.surgery import Builder, finish
from unhaze.kernels import KernelError, cpu
from unhaze.runtime.backends.onnx_runtime import open_session

pytestmark = pytest.mark.parametrize("library", cpu.libraries().values(), ids=list(cpu.libraries()))


def layer(shape, outputs, side=3, *, pad=None, mode="constant", bias=True, shuffle=None, add=False, **conv):
    rng, x = np.random.default_rng(0), gs.Variable("x", np.float32, shape)
    build = Builder(graph := gs.Graph(inputs=[x], opset=18))
    y = build("Pad", x, pad, mode=mode) if pad else x
    weight = rng.normal(size=(outputs, shape[1] // conv.get("group", 1), side, side))
    y = build("Conv", y, weight, *([rng.normal(size=outputs)] if bias else []), **conv)
    y = build("DepthToSpace", y, blocksize=2, mode=shuffle) if shuffle else y
    y = build("Add", y, rng.normal(size=add)) if add else y
    graph.outputs = [build("Identity", y)]
    graph.outputs[0].dtype = np.float32
    return finish(graph)


def fused(proto):
    fuse_convolutions(graph := gs.import_onnx(proto))
    return finish(graph)


ABSORBED = {
    "one pixel": layer((1, 1, 1, 1), 1, pads=[1] * 4),
    "odd": layer((3, 5, 7, 3), 9, pads=[1, 0, 2, 1], bias=False),
    "embedding": layer((2, 19, 2, 2), 37, pad=[0] * 6 + [2, 2], add=(1, 37, 2, 2)),
    "down": layer((1, 16, 6, 9), 32, pad=[0, 0, 1, 1] * 2, mode="reflect", strides=[2, 1], pads=[0, 1, 0, 0]),
    "up": layer((2, 8, 3, 5), 68, side=1, shuffle="CRD", add=(17, 1, 1)),
}
LEFT = {
    "DepthToSpace": layer((1, 4, 3, 3), 8, side=1, shuffle="DCR"),
    "Pad": layer((1, 4, 6, 6), 8, pad=[0, 0, -1, 0, 0, 0, 0, 0]),
    "Add": layer((2, 4, 3, 3), 8, side=1, add=(2, 8, 3, 3)),
    "Conv": layer((1, 4, 6, 6), 8, group=2),
}


def operators_after_checking(proto, library):
    shape = [side.dim_value for side in proto.graph.input[0].type.tensor_type.shape.dim]
    given, ours = {"x": np.random.default_rng(1).normal(size=shape).astype(np.float32)}, fused(proto)
    result, expected = (open_session(one, operators=library).run(None, given)[0] for one in (ours, proto))
    np.testing.assert_allclose(result, expected, atol=1e-4, strict=True)
    return {node.op_type for node in ours.graph.node} - {"Transpose", "Identity"}


@pytest.mark.parametrize("name", ABSORBED)
def test_padding_a_shuffle_and_a_constant_become_one_node(library, name):
    assert operators_after_checking(ABSORBED[name], library) == {"UnhazeConvolution"}


@pytest.mark.parametrize("op", LEFT)
def test_what_the_operator_cannot_do_is_left_to_its_own_node(library, op):
    assert op in operators_after_checking(LEFT[op], library)


def test_a_large_picture_is_left_to_onnx_runtime(library):
    assert operators_after_checking(layer((1, 2, 33, 32), 2, side=1), library) == {"Conv"}


class Layer(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_int64 * 4), ("arrays", Array * 4))


def convolved(library, spoil=lambda arrays: None):
    """The odd layer on ones, in fenced memory."""
    (node,) = (node for node in gs.import_onnx(fused(ABSORBED["odd"])).nodes if "taps" in node.attrs)
    arrays = []
    for values in (tensor.values for tensor in node.inputs[1:]):
        arrays.append(fenced((1, values.size), values.dtype))
        arrays[-1][0] = values.ravel()
    spoil(arrays)
    struct = Layer((21, node.attrs["taps"], 5, 9), tuple(Array(one.ctypes.data, one.size) for one in arrays))
    picture, output = fenced((1, 21 * 5), np.float32), fenced((1, 8 * 2 * 9), np.float32)
    workspace = fenced((1, library.workspace_size("cpu_convolve", struct) or 1), np.uint8)
    picture[...], output[...], workspace[...] = 1, np.nan, 255
    library.call("cpu_convolve", struct, picture, output, workspace)
    return output.reshape(8, 2, 9)


def test_it_keeps_within_its_arrays(library):
    expected = open_session(ABSORBED["odd"]).run(None, {"x": np.ones((3, 5, 7, 3), np.float32)})[0]
    np.testing.assert_allclose(convolved(library), expected[0].transpose(1, 2, 0), atol=1e-4)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda arrays: arrays[0].put(3, 21),
        lambda arrays: arrays[0].put(3, -2),
        lambda arrays: arrays[1].put(0, 16),
        lambda arrays: arrays.insert(2, arrays.pop(2)[:, 1:]),
        lambda arrays: arrays.append(arrays.pop()[:, 1:]),
    ],
)
def test_tables_that_would_lead_out_of_bounds_are_refused(library, spoil):
    with pytest.raises(KernelError, match="do not fit"):
        convolved(library, spoil)
