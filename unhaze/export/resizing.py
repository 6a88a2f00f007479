"""Bilinear enlarging as two matrix products, since ONNX Runtime's Resize takes one element at a time."""

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from unhaze.export.surgery import Builder

# A product's work for each element grows with the side that it enlarges.
MAX_SIDE = 64


def multiply_out_resizes(graph: gs.Graph) -> None:
    """Of the FP32 (B, C, H, W) tensors that are small enough to gain."""
    build = Builder(graph)
    for node in [node for node in graph.nodes if _is_small_and_bilinear(node)]:
        build.prefix = node.name
        x, output = node.inputs[0], node.outputs.pop()
        down, across = (
            _interpolation(new, old) for new, old in zip(output.shape[2:], x.shape[2:], strict=True)
        )
        build("MatMul", down, build("MatMul", x, across.T)).inputs[0].outputs = [output]


def _is_small_and_bilinear(node: gs.Node) -> bool:
    if node.op != "Resize" or node.attrs.get("mode") != "linear" or node.attrs.get("antialias"):
        return False
    old, new = node.inputs[0].shape, node.outputs[0].shape
    return (
        node.attrs.get("coordinate_transformation_mode", "half_pixel") in ("half_pixel", "pytorch_half_pixel")
        and len(old) == 4
        and old[:2] == new[:2]
        and all(
            side <= MAX_SIDE and wanted % side == 0 for side, wanted in zip(old[2:], new[2:], strict=True)
        )
    )


def _interpolation(new: int, old: int) -> NDArray[np.float64]:
    centres = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return np.maximum(1 - np.abs(centres[:, None] - np.arange(old)), 0)
