"""A head on cells as CPU operators, so that only one node touches every pixel, and few touch the cells."""

from typing import Any

import onnx_graphsurgeon as gs

from unhaze.export.scopes import ROOT, scope
from unhaze.export.surgery import DOMAIN, Builder
from unhaze.picture.colour import LUMA

_SUMMARY, _HEAD = "summary", "to_maps"  # the scopes of the airlight head
# The channels of `unhaze_cpu_cell_statistics`: where each statistic starts, with R, G and B.
_MEAN, _LEAST, _GREATEST, _CHANNELS = range(0, 22, 7)


def fuse_cells(graph: gs.Graph) -> None:
    pools = [node for node in graph.nodes if scope(node) in (ROOT, _SUMMARY) and _pools_cells(node)]
    first = next((node for node in pools if node.op == "AveragePool" and node.inputs[0].shape[1] == 3), None)
    if first is None:
        return
    (picture,), window, (batch, _, *cells) = first.inputs, first.attrs["strides"], first.outputs[0].shape
    summary, head = ([node for node in graph.nodes if scope(node) == name] for name in (_SUMMARY, _HEAD))
    build = Builder(graph)
    build.prefix = scope(first)

    def ours(op: str, *inputs: Any, **attributes: Any) -> gs.Variable:
        result = build(op, *inputs, **attributes)
        result.inputs[0].domain = DOMAIN
        return result

    statistics = ours("UnhazeCellStatistics", picture, LUMA, cell=window[0])
    statistics.dtype, statistics.shape = picture.dtype, [batch, _CHANNELS, *cells]
    if summary and head:
        outputs = next(node for node in head if node.op == "Split").inputs[0]
        _replace(summary[-1], ours("UnhazeAirlightSummary", statistics))
        _replace(head[-1], ours("UnhazeAirlightHead", statistics, outputs))
        return
    for pool in pools:
        (signal,), last, start = pool.inputs, pool, _MEAN if pool.op == "AveragePool" else _GREATEST
        if signal.inputs and signal.inputs[0].op == "Neg":  # ONNX has no MinPool.
            signal, last, start = signal.i(), pool.o(), _LEAST
        if pool.attrs["strides"] == window and signal is picture:
            _replace(last, build("Slice", statistics, [start], [start + 3], [1]))


def _replace(node: gs.Node, result: gs.Variable) -> None:
    result.inputs[0].outputs = [node.outputs.pop()]


def _pools_cells(node: gs.Node) -> bool:
    return node.op in ("MaxPool", "AveragePool") and node.attrs["strides"] == node.attrs["kernel_shape"]
