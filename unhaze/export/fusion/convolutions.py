"""Convolutions on a few cells as a CPU operator, which keeps the channels last, as the fused modules do.

ONNX Runtime's own take five nodes around each, to pad and to reorder, and those outlast the arithmetic.
"""

import math
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unhaze.export.surgery import DOMAIN, TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Builder
from unhaze.kernels.fusable import FEW_CELLS

_ZEROS = -1  # in place of a pixel's index
_PANEL = 16  # `UNHAZE_PANEL`


def fuse_convolutions(graph: gs.Graph) -> None:
    """All or none, since one that is left would need its channels first again."""
    convolutions = [node for node in graph.nodes if node.op == "Conv"]
    if all(map(_is_dense_and_small, convolutions)):
        build = Builder(graph)
        for node in convolutions:
            _replace(build, node)


def _is_dense_and_small(node: gs.Node) -> bool:
    shape, attrs = node.outputs[0].shape, node.attrs
    return (
        len(shape) == 4
        and math.prod(shape[2:]) <= FEW_CELLS
        and {attrs.get("group", 1), *attrs.get("dilations", ())} == {1}
        and attrs.get("auto_pad", "NOTSET") == "NOTSET"
        and _are_constant(node.inputs[1:])
    )


def _replace(build: Builder, node: gs.Node) -> None:
    weight, *own_bias = (tensor.values for tensor in node.inputs[1:])
    x, sources = _sources(node)
    taps = np.flatnonzero(sources.max(0) > _ZEROS)  # The others only ever lie on padding.
    last, side = node, 1
    if (shuffle := _only_reader(node, "DepthToSpace")) and shuffle.attrs.get("mode") == "CRD":
        last, side = shuffle, shuffle.attrs["blocksize"]
    _, channels, height, width = last.outputs[0].shape
    places = np.arange(height * width).reshape(height // side, side, width // side, side).swapaxes(1, 2)
    panels = _panels(weight.reshape(channels, side * side, weight.shape[1], -1)[..., taps])

    bias = np.zeros((1, channels, height, width), np.float32)
    for values in own_bias:
        bias += np.tile(values.reshape(channels, side, side), (height // side, width // side))
    if (add := _only_reader(last, "Add")) and _is_for_any_picture(add.inputs[1]):
        last, bias = add, bias + add.inputs[1].values
    bias = bias.transpose(TO_CHANNELS_LAST)

    build.prefix = node.name
    tables = (
        gs.Constant(f"{node.name}:{role}", table.astype(np.int32).ravel())
        for role, table in (("sources", sources[:, taps]), ("targets", places))
    )
    x = build("Transpose", x, perm=TO_CHANNELS_LAST)
    result = build("UnhazeConvolution", x, *tables, panels, bias, taps=len(taps))
    result.inputs[0].domain = DOMAIN
    result.dtype, result.shape = np.float32, [node.outputs[0].shape[0], *bias.shape[1:]]
    build("Transpose", result, perm=TO_CHANNELS_FIRST).inputs[0].outputs = [last.outputs.pop()]


def _panels(weight: NDArray[np.float32]) -> NDArray[np.float32]:
    """From (outputs, parts, inputs, taps), as `unhaze_convolution` has them."""
    padded = np.pad(weight, [(0, -len(weight) % _PANEL), *[(0, 0)] * 3])
    return padded.reshape(-1, _PANEL, *weight.shape[1:]).transpose(2, 0, 4, 3, 1)


def _sources(node: gs.Node) -> tuple[gs.Tensor, NDArray[np.intp]]:
    """The picture before any padding, and for each place of the kernel the pixel under each of its taps."""
    x = node.inputs[0]
    paddings: list[tuple[Any, Any]] = [(node.attrs.get("pads", [0] * 4), "constant")]
    pad = x.inputs[0] if x.inputs else node
    if pad.op == "Pad" and len(pad.inputs) == 2 and _are_constant(pad.inputs[1:]):
        margins = pad.inputs[1].values.reshape(2, 4)
        if margins.min() >= 0 and not margins[:, :2].any():
            x, paddings = pad.inputs[0], [(margins[:, 2:], pad.attrs.get("mode", "constant")), *paddings]
    pixels = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:]) - _ZEROS
    for margins, mode in paddings:
        pixels = np.pad(pixels, np.reshape(margins, (2, 2)).T, mode)
    kernel, (down, across) = node.inputs[1].shape[2:], node.attrs.get("strides", (1, 1))
    return x, sliding_window_view(pixels + _ZEROS, kernel)[::down, ::across].reshape(-1, math.prod(kernel))


def _only_reader(node: gs.Node, op: str) -> gs.Node | None:
    readers = node.outputs[0].outputs
    return readers[0] if [reader.op for reader in readers] == [op] else None


def _is_for_any_picture(tensor: gs.Tensor) -> bool:
    return isinstance(tensor, gs.Constant) and math.prod(tensor.shape[:-3]) == 1


def _are_constant(tensors: list[gs.Tensor]) -> bool:
    return all(isinstance(tensor, gs.Constant) for tensor in tensors)
