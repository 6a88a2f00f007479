"""The picture's array interface as ONNX nodes, so that running its steps writes a graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from unhaze.base.info import Host, Size
from unhaze.builder.integers import Integers, Side, broadcast, quotient
from unhaze.export.surgery import Builder
from unhaze.picture.arrays import Array, Arrays, Window, arange, other_namespace, size_of

# With more rows than this, each cell's own are picked out to be averaged. One matrix would be mostly zeros.
TALL = 256
# On a CPU, about this many values are picked out at a time.
GATHERED = 3 << 16


def _operator(op_type: str, *, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.xp.elementwise(op_type, *((other, self) if swapped else (self, other)))


@dataclass(frozen=True, eq=False)
class Value:
    """An FP32 tensor of a graph. A mask holds 1 and 0."""

    xp: "GraphArrays"
    tensor: gs.Tensor
    shape: tuple[Side, ...]

    __array_ufunc__ = None  # NumPy leaves the operator to us.
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = __and__ = __rand__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)

    def __or__(self, other: Any) -> "Value | bool":
        return True if other is True else self.xp.maximum(self, other)

    __ror__ = __or__

    def __floordiv__(self, other: Any) -> "Value":
        return self.xp.floor(self / other)

    def __gt__(self, other: Any) -> "Value":
        return self.xp.elementwise("Greater", self, other).cast(onnx.TensorProto.FLOAT)

    def __lt__(self, other: Any) -> "Value":
        return self.xp.elementwise("Less", self, other).cast(onnx.TensorProto.FLOAT)

    def __invert__(self) -> "Value":
        return 1 - self

    def __neg__(self) -> "Value":
        return self.xp.elementwise("Neg", self)

    def __abs__(self) -> "Value":
        return self.xp.elementwise("Abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a graph's values are not known while it is built; use `choose`")

    def __getitem__(self, slices: tuple[slice, ...]) -> "Value":
        """Nothing counts from the end."""
        cuts, shape = [], list(self.shape)
        for axis, part in enumerate(slices):
            if part != slice(None):
                start, step = 0 if part.start is None else part.start, part.step or 1
                stop = shape[axis] if part.stop is None else part.stop
                length = stop if start == 0 else stop - start
                shape[axis] = length if step == 1 else (length + step - 1) // step
                cuts.append((start, stop, axis, step))
        return self.xp.node("Slice", shape, self, *zip(*cuts, strict=True)) if cuts else self

    def cast(self, to: int) -> "Value":
        return self.xp.node("Cast", self.shape, self, to=to)

    def becomes(self, tensor: gs.Variable) -> None:
        """Write this value to one of the graph's own tensors, in its type."""
        cast = self.cast(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)))
        cast.tensor.inputs[0].outputs = [tensor]


class GraphArrays(Arrays):
    """Only standard nodes that both ONNX Runtime and TensorRT have. `host` is what they should be fast on."""

    def __init__(self, build: Builder, host: Host = "gpu") -> None:
        self.build, self._host = build, host
        # The conditions of `where` that have one answer for each picture.
        self.choices: list[str] = []
        # Those of `either`.
        self.forks: list[str] = []
        self._as_bool = cache(self._new_bool)
        self.exp, self.floor, self.clip, self.maximum, self.minimum = (
            partial(self.elementwise, name) for name in ("Exp", "Floor", "Clip", "Max", "Min")
        )
        self.max, self.min, self.mean = (
            partial(self._reduce, f"Reduce{name}") for name in ("Max", "Min", "Mean")
        )

    def node(self, op_type: str, shape: Sequence[Side], *inputs: Any, **attributes: Any) -> Value:
        """An input is a value, a float array, or a sequence of integers."""
        return Value(self, self.build(op_type, *map(self._tensor, inputs), **attributes), tuple(shape))

    def _tensor(self, x: Any) -> Any:
        if isinstance(x, (list, tuple)) and not _is_fixed(x):
            parts = (side.tensor if isinstance(side, Integers) else [side] for side in x)
            return self.build("Concat", *parts, axis=0)
        return x.tensor if isinstance(x, (Value, Integers)) else x

    def elementwise(self, op_type: str, *inputs: Any) -> Value:
        values = [
            self.asarray(x) if isinstance(x, (Value, Integers)) else np.asarray(x, np.float32) for x in inputs
        ]
        return self.node(op_type, broadcast(*(x.shape for x in values)), *values)

    def expand(self, values: Any, shape: tuple[Side, ...]) -> Value:
        """Not by `Expand`, which ONNX Runtime warns of when a branch reads both its input and its output."""
        values = self.asarray(values)
        return values if values.shape == shape else values + self.node("ConstantOfShape", shape, shape)

    def in_strips(self, pictures: Value) -> bool:
        return self._host == "cpu" and _is_fixed(pictures.shape)

    def _reduce(self, op_type: str, values: Value, axes: tuple[int, ...]) -> Value:
        return self.node(
            op_type, [1 if axis in axes else side for axis, side in enumerate(values.shape)], values, axes
        )

    def asarray(self, values: Any) -> Value:
        if isinstance(values, Integers):
            return self.node("Cast", values.shape, values, to=onnx.TensorProto.FLOAT)
        return values if isinstance(values, Value) else self.elementwise("Identity", values)

    def decided(self, condition: Value) -> None:
        return None

    def where(self, condition: Array, first: Array, second: Array) -> Value:
        if _is_choice(condition):  # so that `skip_unchosen` can put the second side in the result's place
            first, second = self.asarray(first), self.asarray(second)
            second = self.expand(second, broadcast(condition.shape, first.shape, second.shape))
        return self.elementwise("Where", self._as_bool(condition), first, second)

    def either(self, mask: Value, general: Value, simple: Value) -> Value:
        """Two ways to one result, of which `simple` holds only if none of the batch's mask is set."""
        condition = self.elementwise("Greater", self.node("ReduceMax", (), mask, keepdims=0), 0.5)
        self.forks.append(condition.tensor.name)
        return self.elementwise("Where", condition, general, simple)

    def _new_bool(self, condition: Value) -> Value:
        result = self.elementwise("Greater", condition, 0.5)
        if _is_choice(condition):
            self.choices.append(result.tensor.name)
        return result

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = _with(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
        return parts[0] if len(parts) == 1 else self.node("Concat", shape, *parts, axis=axis)

    def weighted(self, pictures: Value, weights: Sequence[float]) -> Value:
        if list(weights) == [1]:
            return pictures
        if self._host != "cpu":
            return super().weighted(pictures, weights)
        batch, channels, height, width = pictures.shape
        flat = self.reshape(pictures, (batch, channels, height * width))
        return self.reshape(self.matmul(self.asarray([weights]), flat), (batch, 1, height, width))

    def matmul(self, first: Value, second: Value) -> Value:
        batch = broadcast(first.shape[:-2], second.shape[:-2])
        return self.node("MatMul", (*batch, first.shape[-2], second.shape[-1]), first, second)

    def permute_dims(self, values: Value, axes: tuple[int, ...]) -> Value:
        return self.node("Transpose", [values.shape[axis] for axis in axes], values, perm=list(axes))

    def reshape(self, values: Value, shape: tuple[Side, ...]) -> Value:
        return self.node("Reshape", shape, values, shape)

    def take(self, values: Value, indices: Array, axis: int) -> Value:
        return self.node("Gather", _with(values.shape, axis, indices.shape[0]), values, indices, axis=axis)

    def take_along_axis(self, values: Value, indices: Value, axis: int) -> Value:
        expanded = self.node("Expand", values.shape, indices.cast(onnx.TensorProto.INT32), values.shape)
        return self.node("GatherElements", values.shape, values, expanded, axis=axis)

    def cumulative_max(self, values: Value, axis: int, reverse: bool) -> Value:
        reach = _with((0, 0, 0, 0), 3 - axis + 2 * reverse, values.shape[axis] - 1)
        return self.dilate(values, *reach)

    def dilate(self, mask: Value, left: int, top: int, right: int, bottom: int) -> Value:
        kernel = [top + 1 + bottom, left + 1 + right]
        return self.node("MaxPool", mask.shape, mask, kernel_shape=kernel, pads=[top, left, bottom, right])

    def box_mean(self, pictures: Value, radius: int) -> Value:
        # Not a matrix product, which most hosts compute in TF32: its rounding is larger than the fit's `eps`.
        padded = self.node("Pad", (), pictures, [0, 0, radius, radius] * 2, mode="edge")
        return self.node("AveragePool", pictures.shape, padded, kernel_shape=[2 * radius + 1] * 2)

    def shrink(self, pictures: Value, size: Size, window: Window | None = None) -> Value:
        """As matrix products, since TensorRT's Resize cannot average areas, nor follow a window."""
        if size == size_of(pictures) and _is_whole(window, size):
            return pictures
        block: list[Side] = [*map(quotient, size_of(pictures), size)]
        if window is None and None not in block:
            return self._block_mean(pictures, size, Size(*block))
        left, top, right, bottom = window or (0, 0, *size_of(pictures))
        columns = self._matrix(self._areas, pictures.shape[3], size.width, left, right)
        fewer = self.shrink_rows(pictures, size.height, top, bottom)
        return self.matmul(fewer, self.permute_dims(columns, (0, 1, 3, 2)))

    def shrink_rows(self, pictures: Value, count: int, top: Array, bottom: Array) -> Value:
        batch, channels, height, width = pictures.shape
        if int(height) <= TALL:
            return self.matmul(self._matrix(self._areas, height, count, top, bottom), pictures)
        (start, step), cells = self._spacing(top, bottom, count), np.arange(count)[:, None]
        rows = self.floor(step * cells + start) + arange(height // count + 2)  # (batch, 1, count, reach)
        planes = self.asarray(np.arange(batch * channels).reshape(batch, channels, 1, 1))
        indices = (self.minimum(rows, height - 1) + planes * height).cast(onnx.TensorProto.INT32)
        lines = self.reshape(pictures, (batch * channels * height, width))
        weights = self.reshape(self._areas(rows, cells, start, step), (*rows.shape[:3], 1, rows.shape[3]))

        def sums(some: slice) -> Value:
            own = indices[:, :, some]
            return self.matmul(weights[:, :, some], self.node("Gather", (*own.shape, width), lines, own))

        groups = [slice(None)]
        if self.in_strips(pictures):  # All the rows at once are a copy of the picture, which no cache holds.
            each = math.ceil(count * GATHERED / math.prod(pictures.shape))
            groups = [slice(first, min(first + each, count)) for first in range(0, count, each)]
        return self.reshape(self.concat([*map(sums, groups)], 2), (batch, channels, count, width))

    def _block_mean(self, pictures: Value, size: Size, block: Size) -> Value:
        (batch, channels, *_), kernel = pictures.shape, list(block[::-1])
        shape = batch, channels, size.height, size.width
        if _is_fixed(block):
            return self.node("AveragePool", shape, pictures, kernel_shape=kernel, strides=kernel)
        rows = self.mean(
            self.reshape(pictures, (batch * channels * size.height, block.height, pictures.shape[3])), (1,)
        )
        return self.reshape(self.mean(self.reshape(rows, (*shape, block.width)), (4,)), shape)

    def enlarge(self, cells: Value, size: Size, window: Window | None = None) -> Value:
        if size == size_of(cells) and _is_whole(window, size):
            return cells
        if window is None:
            shape = (*cells.shape[:2], size.height, size.width)
            return self.node(
                "Resize", shape, cells, gs.Variable.empty(), gs.Variable.empty(), shape, mode="linear"
            )
        columns, rows = (
            self._matrix(self._blends, *axis)
            for axis in zip(size, size_of(cells), window[:2], window[2:], strict=True)
        )
        return self.matmul(self.permute_dims(rows, (0, 1, 3, 2)), self.matmul(cells, columns))

    def _matrix(
        self, weights: Callable[..., Value], pixels: Side, cells: int, start: Array, end: Array
    ) -> Value:
        """(batch, 1, cells, pixels), for cells that lie from `start` to `end`."""
        return weights(
            self.asarray(arange(pixels)), np.arange(cells)[:, None], *self._spacing(start, end, cells)
        )

    def _spacing(self, start: Array, end: Array, cells: int) -> tuple[Value, Value]:
        start = self.asarray(start) + np.zeros((1, 1, 1, 1))
        return start, (end - start) / cells

    def _areas(self, pixel: Array, cell: Array, start: Value, step: Value) -> Value:
        low = step * cell + start
        return self.maximum(self.minimum(low + step, pixel + 1) - self.maximum(low, pixel), 0) / step

    def _blends(self, pixel: Array, cell: Array, start: Value, step: Value) -> Value:
        place = self.clip((0.5 - start + pixel) / step - 0.5, 0, len(cell) - 1)
        return self.maximum(1 - abs(place - cell), 0)


def _is_fixed(sides: Sequence[Side]) -> bool:
    return not any(isinstance(side, Integers) for side in sides)


def _is_choice(condition: Value) -> bool:
    return all(side == 1 for side in condition.shape[1:]) and len(condition.shape) == 4


def _with(shape: Sequence[Side], axis: int, side: Side) -> tuple[Side, ...]:
    return (*shape[:axis], side, *shape[axis + 1 :])


def _is_whole(window: Window | None, size: Size) -> bool:
    return window in (None, (0, 0, *size))


other_namespace.register(Value, lambda value: value.xp)
