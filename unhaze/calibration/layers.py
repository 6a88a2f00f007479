"""Which layers of a graph may run in INT8, and how much of its arithmetic they do."""

import math
from collections.abc import Iterable

import onnx_graphsurgeon as gs

from unhaze.export.scopes import is_fragile, scope

# Narrower layers leave INT8 kernels mostly padding. These are the depthwise ones.
MIN_CHANNELS = 8


def find_layers(graph: gs.Graph) -> dict[str, gs.Node]:
    """The convolutions and linear layers that may be INT8, by their modules' paths."""
    # Layers inside these make sampling offsets, a scan's coefficients, or a spectrum's gate.
    around_operators = tuple({f"{scope(node)}." for node in graph.nodes if _is_operator(node)})
    layers = [n for n in _products(graph) if isinstance(n.inputs[1], gs.Constant) and not is_fragile(n)]
    return {
        scope(node): node
        for node in layers
        if min(node.inputs[1].shape[:2]) >= MIN_CHANNELS
        # Rounding what the first layer reads would round the picture itself.
        and node.inputs[0] is not layers[0].inputs[0]
        # And what the last gives is the correction itself.
        and node is not layers[-1]
        and not scope(node).startswith(around_operators)
    }


def share_of_multiply_adds(graph: gs.Graph, layers: Iterable[gs.Node]) -> float:
    """Out of all convolutions and linear layers, including those that can never be INT8."""
    return sum(map(_multiply_adds, layers)) / sum(map(_multiply_adds, _products(graph)))


def _products(graph: gs.Graph) -> list[gs.Node]:
    return [node for node in graph.nodes if node.op in ("Conv", "MatMul") and not _is_operator(node)]


def _is_operator(node: gs.Node) -> bool:
    """One of ours, or a part of its portable form."""
    return "/Unhaze" in node.name


def _multiply_adds(node: gs.Node) -> int:
    weights = node.inputs[1].shape
    return math.prod(node.outputs[0].shape) * (math.prod(weights[1:]) if node.op == "Conv" else weights[-2])
