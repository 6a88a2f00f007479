"""Measures each layer's sensitivity, and returns the fewest to FP16 that meet a budget."""

import math
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from tqdm import tqdm

from unhaze.base.errors import UnhazeError
from unhaze.base.metrics import decibels
from unhaze.calibration.layers import find_layers
from unhaze.calibration.placement import Quantiser, quantise
from unhaze.comparison.probe import Probe
from unhaze.export.surgery import Builder, finish
from unhaze.picture.maps import clip_output
from unhaze.runtime.backends.base import Images

# Sensitivity costs a run for each layer and frame, so it is measured on the frames that INT8 hurts most.
SENSITIVITY_FRAMES = 4
SWITCHES = "in_int8"


class LayerSelection(NamedTuple):
    int8: set[str]
    psnr: float  # of the worst frame
    psnr_alone: dict[str, float]  # by layer, the most sensitive first


def choose_layers(
    proto: onnx.ModelProto, ranges: Mapping[str, float], frames: Iterable[Images], min_psnr: float
) -> LayerSelection:
    """The layers of an FP32 graph that can be INT8 while every frame stays within `min_psnr` of it."""
    scorer = _Scorer(proto, ranges, frames, min_psnr)
    if scorer.fp16_psnr < min_psnr:
        raise UnhazeError(
            f"the budget of {min_psnr:g} dB cannot be met: the best is {_rounded_down(scorer.fp16_psnr)} dB, "
            "with every layer in FP16; lower `--min-psnr`, or build with `--precision fp32`"
        )
    psnr_alone = scorer.sensitivities()

    # Errors roughly add, so giving up the largest first gives up the fewest.
    int8, returned = set(ranges), []
    while (psnr := scorer.within_budget(int8)) is None:
        returned.append(next(name for name in psnr_alone if name in int8))
        int8.remove(returned[-1])
    # But only roughly: two may have cancelled, or a layer may matter on other frames only.
    for name in reversed(returned[:-1]):
        if (with_it := scorer.within_budget(int8 | {name})) is not None:
            int8, psnr = int8 | {name}, with_it
    return LayerSelection(int8, _rounded_down(psnr), psnr_alone)


class _Frame(NamedTuple):
    image: Images
    expected: Images
    fp16_error: float


class _Scorer:
    """Scores sets of INT8 layers: quickly on a graph with a switch for each, then on the real graph."""

    def __init__(
        self, proto: onnx.ModelProto, ranges: Mapping[str, float], images: Iterable[Images], min_psnr: float
    ) -> None:
        self._proto, self._ranges, self._min_psnr = proto, ranges, min_psnr
        self._switched = Probe(_with_switches(proto, ranges))
        self._frames: list[_Frame] = []
        half = self._build(())
        for image in images:
            expected = clip_output(self._run(image, ()))
            self._frames.append(_Frame(image, expected, _error(half.output(image), expected)))
        self.fp16_psnr = decibels(max(frame.fp16_error for frame in self._frames))

    def sensitivities(self) -> dict[str, float]:
        self._frames.sort(key=lambda frame: -self._int8_error(frame, self._ranges))
        hardest = self._frames[:SENSITIVITY_FRAMES]
        alone = {
            name: decibels(fmean(self._int8_error(frame, [name]) for frame in hardest))
            for name in tqdm(self._ranges, "sensitivity", unit="layer", disable=None, leave=False)
        }
        return {name: round(alone[name], 2) for name in sorted(alone, key=alone.__getitem__)}

    def within_budget(self, int8: Collection[str]) -> float | None:
        """The worst frame's PSNR in the graph that would be built, or None if that is under the budget."""
        for place, frame in enumerate(self._frames):
            if decibels(self._int8_error(frame, int8) + frame.fp16_error) < self._min_psnr:
                # It will most likely rule out the next set too.
                self._frames.insert(0, self._frames.pop(place))
                return None
        real = self._build(int8)
        psnr = decibels(max(_error(real.output(frame.image), frame.expected) for frame in self._frames))
        return psnr if psnr >= self._min_psnr else None

    def _build(self, int8: Collection[str]) -> Probe:
        return Probe(quantise(self._proto, {name: self._ranges[name] for name in int8}, self._min_psnr))

    def _int8_error(self, frame: _Frame, int8: Collection[str]) -> float:
        return _error(self._run(frame.image, int8), frame.expected)

    def _run(self, image: Images, int8: Collection[str]) -> Images:
        return self._switched.output(image, **{SWITCHES: np.array([name in int8 for name in self._ranges])})


def _with_switches(proto: onnx.ModelProto, ranges: Mapping[str, float]) -> onnx.ModelProto:
    """The FP32 graph with a further input, which says for each of `ranges` whether that layer is INT8."""
    graph = gs.import_onnx(proto)
    layers, quantiser, build = find_layers(graph), Quantiser(graph), Builder(graph)
    switches = gs.Variable(SWITCHES, np.dtype(bool), [len(ranges)])
    graph.inputs.append(switches)
    for place, (name, input_range) in enumerate(ranges.items()):
        node, switch = layers[name], build("Gather", switches, place)
        pairs = zip(quantiser.inputs(node, input_range), node.inputs[:2], strict=True)
        node.inputs[0], node.inputs[1] = (build("Where", switch, *pair) for pair in pairs)
    return finish(graph, like=proto)


def _error(output: Images, expected: Images) -> float:
    """The mean square. An output that is not finite is as wrong as one can be."""
    error = float(np.square(clip_output(output) - expected, dtype=np.float64).mean())
    return error if math.isfinite(error) else 1.0


def _rounded_down(psnr: float) -> float:
    """So that a figure that is reported can be asked for."""
    return math.floor(100 * psnr) / 100
