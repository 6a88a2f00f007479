"""Puts QuantizeLinear and DequantizeLinear nodes where TensorRT fuses them into INT8 kernels."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import ArrayLike, NDArray

from unhaze.calibration.layers import find_layers
from unhaze.export.graphs import to_half, with_info
from unhaze.export.scopes import node_name, scope
from unhaze.export.surgery import finish

TOP_LEVEL = 127


def quantise(proto: onnx.ModelProto, ranges: Mapping[str, float], min_psnr: float) -> onnx.ModelProto:
    """From FP32: the layers in `ranges` become INT8, and the rest is as in an FP16 graph."""
    graph = gs.import_onnx(proto)
    quantiser = Quantiser(graph)
    layers = [node for name, node in find_layers(graph).items() if name in ranges]
    for node in layers:
        node.inputs[0], node.inputs[1] = quantiser.inputs(node, ranges[scope(node)])
    for node in layers:
        quantiser.join_residual(node)
    return with_info(to_half(finish(graph, like=proto)), precision="int8", min_psnr=min_psnr)


class Quantiser:
    """Symmetric INT8: one scale for an activation, and one for each output channel of the weights."""

    def __init__(self, graph: gs.Graph) -> None:
        self._graph = graph
        # Layers that read one tensor share its Q/DQ, or TensorRT could not fuse it into the layer before.
        self._activations: dict[str, gs.Variable] = {}

    def inputs(self, layer: gs.Node, input_range: float) -> list[gs.Variable]:
        """What the layer reads in INT8, in place of its input and its weights."""
        x = layer.inputs[0]
        if x.name not in self._activations:
            scale = _scale(input_range)
            levels = self._add(layer, "QuantizeLinear", x, scale)
            self._activations[x.name] = self._add(layer, "DequantizeLinear", levels, scale)
        return [self._activations[x.name], self._weights(layer)]

    def join_residual(self, layer: gs.Node) -> None:
        """In conv + skip -> Q, an INT8 skip lets TensorRT fuse the sum and the Q into the convolution."""
        add, *others = layer.outputs[0].outputs
        readers = [reader.op for reader in add.outputs[0].outputs]
        if add.op == "Add" and not others and readers == ["QuantizeLinear"]:
            add.inputs = [self._activations.get(x.name, x) for x in add.inputs]

    def _weights(self, layer: gs.Node) -> gs.Variable:
        weights = layer.inputs[1].values
        axis = 0 if layer.op == "Conv" else 1
        others = tuple(other for other in range(weights.ndim) if other != axis)
        scale = _scale(np.abs(weights).max(axis=others, keepdims=True))
        levels = (weights / scale).round().clip(-TOP_LEVEL, TOP_LEVEL).astype(np.int8)
        stored = gs.Constant(f"{scope(layer)}.weight/int8", levels)
        return self._add(layer, "DequantizeLinear", stored, scale.flatten(), axis=axis)

    def _add(self, layer: gs.Node, op: str, x: gs.Tensor, scale: NDArray, **attributes: int) -> gs.Variable:
        name = node_name(scope(layer), op, len(self._graph.nodes), fragile=False)
        zero = np.zeros(scale.shape, np.int8)
        inputs = [x, gs.Constant(f"{name}/scale", scale), gs.Constant(f"{name}/zero", zero)]
        result = gs.Variable(f"{name}:0")
        self._graph.nodes.append(gs.Node(op, name, attributes, inputs, [result]))
        return result


def _scale(largest: ArrayLike) -> NDArray[np.float32]:
    """Positive, and exact in FP16, which is the type that it will have."""
    scale = np.maximum(np.divide(largest, TOP_LEVEL), np.finfo(np.float16).smallest_normal)
    return np.asarray(scale.astype(np.float16), np.float32)
