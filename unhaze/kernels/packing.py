"""Lays a module's weights out as its fused kernel reads them, for PyTorch and for ONNX graphs alike.

Weights are named and shaped as in the module's `state_dict`. The order of the calls in each method here
is that of the calls on `Packed` in plugins/kernels/fused_*.cu, and on `Weights` in plugins/cpu.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Weights = Mapping[str, Array]

# A tensor core multiplies by this many inputs and outputs at once.
BLOCK = 8


class Packed(NamedTuple):
    """Both are flat and FP32. The kernel takes `matrices` in the type of its input."""

    vectors: Array
    matrices: Array


class Packer:
    """For the CUDA kernels. Each packs one module, by the method of its name."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._vectors: list[Array] = []
        self._matrices: list[Array] = []

    def fourier_mix(self) -> Packed:
        self.shift_mix()
        self.linear("key", "value", "receptance")
        self.affine("attention.wkv.norm")
        self.linear("attention.gate", "output")
        return self.finish()

    def channel_mix(self) -> Packed:
        self.shift_mix()
        self.affine("activation")
        self.linear("key", "value", "receptance")
        return self.finish()

    def semantic_bridge(self) -> Packed:
        weights = self._weights
        self.vector(weights["kernels.project.weight"].T)
        self.depthwise("select.context")
        gain, replacement = weights["correct.semantic_gain"], weights["correct.replacement"]
        self.vector(1 + weights["correct.detail_gain"], gain * (1 + replacement), -gain * replacement)
        self.linear("select.project", "merge")
        return self.finish()

    def feed_forward(self) -> Packed:
        self.expansion("norm", "expand")
        self.depthwise("local")
        self.depthwise("output")
        return self.finish()

    def state_space(self) -> Packed:
        """Of a `StructureBlock`'s norm and its state-space module."""
        weights, scan = self._weights, "state_space.scan"
        self.expansion("norm", "state_space.expand", "state_space.gate")
        self.depthwise("state_space.local")
        directions, channels, states = weights[f"{scan}.a_log"].shape
        by_direction = weights[f"{scan}.select.weight"].reshape(directions, -1, channels)
        low_rank, b, c = np.split(by_direction, [-2 * states, -states], axis=1)
        low_rank = np.pad(low_rank, [(0, 0), (0, -low_rank.shape[1] % BLOCK), (0, 0)])
        self.matrix(np.vstack([part.reshape(-1, channels) for part in (low_rank, b, c)]))
        self.linear(*(f"{scan}.to_delta.{direction}" for direction in range(directions)))
        self.vector(-np.exp(weights[f"{scan}.a_log"]), weights[f"{scan}.skip"], weights[f"{scan}.delta_bias"])
        self.affine("state_space.norm")
        self.linear("state_space.output")
        return self.finish()

    def vector(self, *arrays: Array) -> None:
        self._vectors += [array.ravel() for array in arrays]

    def matrix(self, weight: Array) -> None:
        """(outputs, inputs) as square blocks, filled up with zeros."""
        padded = np.pad(weight, [(0, -length % BLOCK) for length in weight.shape])
        blocks = padded.reshape(len(padded) // BLOCK, BLOCK, -1, BLOCK)
        self._matrices.append(blocks.swapaxes(1, 2).ravel())

    def linear(self, *layers: str) -> None:
        """Linear layers or 1×1 convolutions, without their biases."""
        for weight in map(self._weight, layers):
            self.matrix(weight.reshape(len(weight), -1))

    def affine(self, norm: str) -> None:
        self.vector(self._weight(norm), self._bias(norm))

    def depthwise(self, layer: str) -> None:
        self.vector(self._weight(layer).reshape(-1, 9).T, self._bias(layer))

    def expansion(self, norm: str, *layers: str) -> None:
        self.affine(norm)
        self.vector(*map(self._bias, layers))
        self.linear(*layers)

    def shift_mix(self) -> None:
        layers = ("shift.offsets.project", "shift.offsets.gate")
        self.affine("shift.norm")
        self.depthwise("shift.offsets.context")
        self.vector(*map(self._bias, layers), self._weights["shift.keep"])
        self.linear(*layers)

    def finish(self) -> Packed:
        return Packed(*(np.concatenate(parts, dtype=np.float32) for parts in (self._vectors, self._matrices)))

    def _weight(self, layer: str) -> Array:
        return self._weights[f"{layer}.weight"]

    def _bias(self, layer: str) -> Array:
        return self._weights.get(f"{layer}.bias", np.zeros(len(self._weight(layer))))


class CpuPacker(Packer):
    """For the CPU's kernels, which take any width."""

    # They read whole vectors, also at the end of an array.
    SLACK = 16

    def matrix(self, weight: Array) -> None:
        self._matrices.append(weight.T.ravel())

    def finish(self) -> Packed:
        return Packed(*(np.pad(array, (0, self.SLACK)) for array in super().finish()))
