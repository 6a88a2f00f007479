"""The array interface that the picture is written over, and NumPy's form of it.

Arrays are FP32 (batch, channels, height, width), and one number for each picture is (batch, 1, 1, 1). They
have NumPy's operators, slices and `shape`. A comparison gives a mask, which takes `&`, `|`, `~` and `>`.
PyTorch's form is in `unhaze.model.arrays`, and the graph builder's in `unhaze.builder.values`. NumPy's form
reduces a lone picture to a scalar, which broadcasts alike and is several times as quick to compute with.

In a graph for frames of any size, a frame's sides are known only when it runs. They have NumPy's arithmetic,
`arange` counts up to one, and `int` gives the most that one can be.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, singledispatch
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import resize

Array = Any
T = TypeVar("T")

PIXELS, PICTURE = (2, 3), (1, 2, 3)  # axes to reduce
_SCALARS, _TRUTHS, _NUMPY_TYPES = (int, float, np.generic), (bool, np.bool_), (np.ndarray, np.generic)


class Window(NamedTuple):
    """A rectangle of whole pixels in each picture. The right and bottom edges are outside it."""

    left: Array
    top: Array
    right: Array
    bottom: Array


class Arrays(ABC):
    """The names are those of the array API standard, where it has one. Reductions keep their axes."""

    exp: Callable[[Array], Array]
    floor: Callable[[Array], Array]
    maximum: Callable[[Array, Array], Array]
    minimum: Callable[[Array, Array], Array]
    clip: Callable[[Array, float, float], Array]
    where: Callable[[Array, Array, Array], Array]
    max: Callable[[Array, tuple[int, ...]], Array]
    min: Callable[[Array, tuple[int, ...]], Array]
    mean: Callable[[Array, tuple[int, ...]], Array]
    concat: Callable[[list[Array], int], Array]
    matmul: Callable[[Array, Array], Array]
    permute_dims: Callable[[Array, tuple[int, ...]], Array]
    reshape: Callable[[Array, tuple[int, ...]], Array]
    # The indices are constant NumPy integers.
    take: Callable[[Array, Array, int], Array]
    # Along rows or columns. The indices are floats, and serve every channel.
    take_along_axis: Callable[[Array, Array, int], Array]
    # Not for a graph's.
    to_numpy: Callable[[Array], Array]

    @abstractmethod
    def asarray(self, values: Any) -> Array:
        """FP32, from a number, a NumPy array or a mask."""

    @abstractmethod
    def decided(self, condition: Array) -> bool | None:
        """The condition, if it is known now and is the same for the whole batch."""

    @abstractmethod
    def cumulative_max(self, values: Array, axis: int, reverse: bool) -> Array: ...

    @abstractmethod
    def dilate(self, mask: Array, left: int, top: int, right: int, bottom: int) -> Array:
        """The greatest pixel, from so far before each to so far after it. None may be negative."""

    @abstractmethod
    def box_mean(self, pictures: Array, radius: int) -> Array:
        """The mean of the square around each pixel, with the border repeated."""

    @abstractmethod
    def shrink(self, pictures: Array, size: Size, window: Window | None = None) -> Array:
        """Area averages of the window."""

    @abstractmethod
    def enlarge(self, cells: Array, size: Size, window: Window | None = None) -> Array:
        """Bilinearly, to fill the window in pictures of `size`. What lies outside it is only finite."""

    def weighted(self, pictures: Array, weights: Sequence[float]) -> Array:
        """A sum over the channels. A matrix product would be as precise as its host cares to be."""
        first, *others = (pictures[:, index : index + 1] * weight for index, weight in enumerate(weights))
        return sum(others, first)

    def share(self, mask: Array) -> Array:
        """How much of each picture is set."""
        return self.mean(self.asarray(mask), PICTURE)

    def any(self, mask: Array) -> Array:
        return self.share(mask) > 0


class EagerArrays(Arrays):
    """Arrays whose values are known as they are computed, so that a window is a slice."""

    area: Callable[[Array, Size], Array]
    bilinear: Callable[[Array, Size], Array]
    # By left, right, top and bottom.
    pad: Callable[[Array, tuple[int, int, int, int]], Array]

    def decided(self, condition: Array) -> bool | None:
        answers = set(condition.ravel().tolist())
        return answers.pop() if len(answers) == 1 else None

    def shrink(self, pictures: Array, size: Size, window: Window | None = None) -> Array:
        def shrink(part: Array, left: int, top: int, right: int, bottom: int) -> Array:
            return self.area(part[..., top:bottom, left:right], size)

        return self._in_each_window(shrink, pictures, window) if window else self.area(pictures, size)

    def enlarge(self, cells: Array, size: Size, window: Window | None = None) -> Array:
        def enlarge(part: Array, left: int, top: int, right: int, bottom: int) -> Array:
            inner = self.bilinear(part, Size(right - left, bottom - top))
            margins = left, size.width - right, top, size.height - bottom
            return self.pad(inner, margins) if any(margins) else inner

        return self._in_each_window(enlarge, cells, window) if window else self.bilinear(cells, size)

    def _in_each_window(self, resized: Callable[..., Array], pictures: Array, window: Window) -> Array:
        edges = edges_of(window)
        if len(edges) == 1:
            return resized(pictures, *edges[0])
        return self.concat([resized(one[None], *own) for one, own in zip(pictures, edges, strict=True)], 0)


def edges_of(window: Window) -> list[Window]:
    """A window of eager arrays as integers, for each picture or once for all."""
    if set(map(type, window)) == {int}:
        return [window]
    columns = ([edge] if isinstance(edge, int) else edge.reshape(-1).tolist() for edge in window)
    return [Window(*map(int, edges)) for edges in zip(*columns, strict=True)]


class NumpyArrays(EagerArrays):
    def __init__(self) -> None:
        self.exp, self.floor, self.maximum, self.minimum = np.exp, np.floor, np.maximum, np.minimum
        self.concat, self.permute_dims, self.reshape = np.concatenate, np.transpose, np.reshape
        self.matmul, self.take, self.to_numpy = np.matmul, np.take, np.asarray

    def asarray(self, values: Any) -> Array:
        return np.float32(values) if isinstance(values, _SCALARS) else np.asarray(values, np.float32)

    def clip(self, values: Array, least: float, most: float) -> Array:
        if isinstance(values, np.generic):
            return np.float32(min(max(float(values), least), most))
        return values.clip(least, most)  # np.clip is slow to start

    def where(self, condition: Array, first: Array, second: Array) -> Array:
        if isinstance(condition, _TRUTHS) and isinstance(first, _SCALARS) and isinstance(second, _SCALARS):
            return np.float32(first if condition else second)
        return np.where(
            condition, *(np.float32(x) if type(x) in (int, float) else x for x in (first, second))
        )

    def max(self, values: Array, axes: tuple[int, ...]) -> Array:
        return _reduced(np.maximum, values, axes)

    def min(self, values: Array, axes: tuple[int, ...]) -> Array:
        return _reduced(np.minimum, values, axes)

    def mean(self, values: Array, axes: tuple[int, ...]) -> Array:
        sums = _reduced(np.add, values, axes)
        return sums * (sums.size / values.size)

    def share(self, mask: Array) -> Array:
        return np.float32(np.count_nonzero(mask) / mask.size) if len(mask) == 1 else super().share(mask)

    def weighted(self, pictures: Array, weights: Sequence[float]) -> Array:
        return np.einsum("c,nchw->nhw", np.array(weights, np.float32), pictures)[:, None]

    def take_along_axis(self, values: Array, indices: Array, axis: int) -> Array:
        """By flat places, which is five times as quick as NumPy's own."""
        (batch, channels, height, width), places = values.shape, indices.astype(np.intp)
        rows, columns = (places, np.arange(width)) if axis == 2 else (np.arange(height)[:, None], places)
        places = rows * width + columns
        planes, each = (
            values.reshape(batch, channels, -1),
            np.broadcast_to(places, (batch, *places.shape[1:])),
        )
        return np.array([one.take(own[0], 1) for one, own in zip(planes, each, strict=True)])

    def cumulative_max(self, values: Array, axis: int, reverse: bool) -> Array:
        order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
        return np.maximum.accumulate(values[order], axis)[order]

    def dilate(self, mask: Array, left: int, top: int, right: int, bottom: int) -> Array:
        reach = _rectangle(top + 1 + bottom, left + 1 + right)
        values = mask.view(np.uint8) if mask.dtype == bool else mask
        return _each_plane(cv2.dilate, values, reach, anchor=(left, top)).view(mask.dtype)

    def box_mean(self, pictures: Array, radius: int) -> Array:
        return _each_plane(cv2.blur, pictures, [2 * radius + 1] * 2, borderType=cv2.BORDER_REPLICATE)

    def area(self, pictures: Array, size: Size) -> Array:
        batch, channels, height, width = pictures.shape
        if size == (width, height):
            return pictures
        # One above the other, no cell spans two planes.
        rows = pictures.reshape(-1, width)
        # Unless both sides divide, OpenCV would add the rows one value at a time.
        if width % size.width and height > size.height and height % size.height == 0:
            rows = self.mean(rows.reshape(-1, height // size.height, width), (1,))[:, 0]
        stacked = resize(rows, Size(size.width, batch * channels * size.height))
        return stacked.reshape(batch, channels, size.height, size.width)

    def bilinear(self, cells: Array, size: Size) -> Array:
        return cells if size_of(cells) == size else _each_plane(cv2.resize, cells, size)

    def pad(self, pictures: Array, margins: tuple[int, int, int, int]) -> Array:
        return np.pad(pictures, [(0, 0), (0, 0), margins[2:], margins[:2]])


def _reduced(function: np.ufunc, values: Array, axes: tuple[int, ...]) -> Array:
    if axes == PICTURE and len(values) == 1:
        return function.reduce(values, None)
    return function.reduce(values, axes, keepdims=True)


@lru_cache
def _rectangle(height: int, width: int) -> Array:
    return np.ones((height, width), np.uint8)


def _each_plane(function: Callable[..., Array], pictures: Array, *arguments: Any, **options: Any) -> Array:
    if pictures.shape[:2] == (1, 1):
        return function(pictures[0, 0], *arguments, **options)[None, None]
    return np.array([[function(plane, *arguments, **options) for plane in one] for one in pictures])


NUMPY = NumpyArrays()


def namespace(array: Array) -> Arrays:
    """The functions for arrays of this kind."""
    return NUMPY if isinstance(array, _NUMPY_TYPES) else other_namespace(array)


@singledispatch
def other_namespace(array: Array) -> Arrays:
    """Each form of the interface but NumPy's registers itself here."""
    raise TypeError(f"no array interface has been imported for {type(array)}")


@singledispatch
def arange(count: Any) -> Array:
    return np.arange(count)


def size_of(pictures: Array) -> Size:
    return Size(pictures.shape[3], pictures.shape[2])


def choose(condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`if`, for each picture. A graph computes both sides, and other arrays only the side that they need.

    The sides give arrays, or named tuples of them. None, for what does not exist yet, yields to the other.
    """
    known = condition if isinstance(condition, _TRUTHS) else namespace(condition).decided(condition)
    if known is None:
        return _select(condition, if_true(), if_false())
    return if_true() if known else if_false()


def _select(condition: Array, first: Any, second: Any) -> Any:
    if first is second or second is None:
        return first
    if isinstance(first, tuple):
        return type(first)(*(_select(condition, *pair) for pair in zip(first, second, strict=True)))
    return namespace(condition).where(condition, first, second)
