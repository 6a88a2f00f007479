"""Follows one frame through a graph and through PyTorch, to find the first layer at which they part."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx

from unhaze.comparison.probe import Probe
from unhaze.comparison.result import LayerScore, rank
from unhaze.comparison.scoring import agreement
from unhaze.comparison.tolerance import LAYER_FLOOR, tolerance
from unhaze.export.graphs import graph_info
from unhaze.export.ports import OUTPUT
from unhaze.export.scopes import ROOT, scope
from unhaze.picture.maps import clip_output
from unhaze.runtime.backends.base import Images

if TYPE_CHECKING:
    from unhaze.comparison.reference import Reference

# An INT8 range is suspect if PyTorch's values overrun it, or fall short of it, by this factor.
SUSPECT_RANGE = 4


class Trace(NamedTuple):
    layers: list[LayerScore]  # in the order in which they finish
    first: LayerScore | None  # the first at which the two part
    remark: str | None  # on that layer's INT8 range, if it is suspect


def trace_layers(proto: onnx.ModelProto, reference: "Reference", image: Images) -> Trace:
    """Takes a portable graph. A layer is blamed only if this graph itself fails, whatever a backend gave."""
    outputs = _module_outputs(proto)
    values = Probe(proto, sorted(set(outputs.values()))).tensors(image)
    layers: list[LayerScore] = []
    peaks: dict[str, float] = {}

    def score(path: str, given: Images, expected: Images) -> None:
        actual = values[outputs[path]][:1] if path in outputs else None
        # The shapes differ where the module's last step was folded into the next.
        if actual is not None and actual.shape == expected.shape:
            layers.append(LayerScore(name=path, snr=_snr(actual, expected)))
            peaks[path] = float(np.abs(given).max())

    reference.watch(image, score)
    actual, expected = clip_output(values[OUTPUT][:1]), clip_output(reference.infer(image))
    if rank(agreement(actual, expected)) >= tolerance(graph_info(proto)):
        return Trace(layers, None, None)
    floor = LAYER_FLOOR[graph_info(proto).precision]
    remarks = _range_remarks(proto, peaks)
    parted = [layer for layer in layers if (layer.snr or 0) < floor]
    not_finite = [layer for layer in parted if layer.snr is None]
    # Even in a sound INT8 graph, a branch that adds little may dip under the floor.
    badly_scaled = [layer for layer in parted if layer.name in remarks]
    first = (not_finite or badly_scaled or parted or [_steepest_fall(layers, start=floor + 30)])[0]
    return Trace(layers, first, remarks.get(first.name))


def _module_outputs(proto: onnx.ModelProto) -> dict[str, str]:
    """By module, the tensor that it returns: that of the last node in it or in the modules inside it."""
    outputs = {}
    for node in proto.graph.node:
        if node.op_type != "Cast":
            parts = scope(node).split(".")
            outputs.update({".".join(parts[: depth + 1]): node.output[0] for depth in range(len(parts))})
    return outputs | {ROOT: OUTPUT}


def _snr(actual: Images, expected: Images) -> float | None:
    return agreement(actual, expected, peak=math.sqrt(np.square(expected, dtype=np.float64).mean()) or 1)


def _steepest_fall(layers: list[LayerScore], start: float) -> LayerScore:
    """The layer that is worst beside all before it. Rounding alone brings any graph down to `start`."""
    lowest = np.minimum.accumulate([start, *(layer.snr or 0 for layer in layers)])
    return layers[np.diff(lowest).argmin()]


def _range_remarks(proto: onnx.ModelProto, peaks: dict[str, float]) -> dict[str, str]:
    """On each INT8 layer whose range is far from the peak of its input."""
    makers = {output: node for node in proto.graph.node for output in node.output}
    constants = {tensor.name: tensor for tensor in proto.graph.initializer}
    remarks = {}
    for node in proto.graph.node:
        maker = makers.get(node.input[0]) if scope(node) in peaks and node.input else None
        if maker and maker.op_type == "DequantizeLinear" and maker.input[1] in constants:
            limit = 127 * float(onnx.numpy_helper.to_array(constants[maker.input[1]]).max())
            if not limit / SUSPECT_RANGE < (peak := peaks[scope(node)]) < limit * SUSPECT_RANGE:
                remarks[scope(node)] = f"its INT8 scale covers ±{limit:.3g} but its input reaches ±{peak:.3g}"
    return remarks
