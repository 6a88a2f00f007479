"""A caller's pictures, whatever holds them, each with the way to give back one of its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.picture.arrays import Array, namespace
from unhaze.picture.frames.frame import Frame, Plane, check_size
from unhaze.runtime.api.formats import Format, size_of, to_array, to_frame
from unhaze.runtime.dehaze.stream import AnalysedFrame, StreamDehazer

# Resizing overshoots a little. Anything further out has another scale.
_LEAST, _MOST = -0.25, 1.25
_SCALE_CELLS = Size(32, 32)


class Picture(ABC):
    # A dehazer starts afresh when this changes.
    kind: Hashable = None

    @abstractmethod
    def observed(self, dehazer: StreamDehazer, time: float) -> AnalysedFrame: ...

    @abstractmethod
    def result(self, rendered: Any) -> Any:
        """A new picture of the caller's kind, from what the dehazer rendered."""


class HostPicture(Picture):
    """`wrap` makes the caller's kind from an array like the given one."""

    def __init__(self, array: Plane, format: Format, wrap: Callable[[Plane], Any] = lambda same: same):
        check_size(size_of(array.shape, format), "the frame")
        self._frame = to_frame(array, format)
        self._array, self._format, self._wrap = array, format, wrap

    def observed(self, dehazer: StreamDehazer, time: float) -> AnalysedFrame:
        return dehazer.observe(self._frame, time)

    def result(self, rendered: Frame) -> Any:
        return self._wrap(self._array.copy() if rendered is self._frame else to_array(rendered, self._format))


class Unpacked(NamedTuple):
    """The pictures in one object, each made when it is called for, and how their results become one."""

    pictures: Sequence[Callable[[], Picture]]
    pack: Callable[[list[Any]], Any]


def check_scale(pictures: Array, kind: str) -> None:
    """Of floats (N, C, H, W). It goes by averages, since a single pixel may overshoot."""
    xp = namespace(pictures)
    averages = xp.to_numpy(xp.shrink(pictures, _SCALE_CELLS))
    least, most = averages.min(), averages.max()
    if not _LEAST <= least <= most <= _MOST:
        raise InputError(
            f"a float {kind} must run from 0 to 1, and this one has {least:.3g} to {most:.3g}; "
            "divide it by 255, or dehaze it before it is normalised"
        )
