"""A caller's pictures, whatever holds them, each with the way to give back one of its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Frame, Plane, check_size
from unhaze.runtime.api.formats import Format, size_of, to_array, to_frame
from unhaze.runtime.dehaze.correctors import Corrector, CpuCorrector
from unhaze.runtime.dehaze.gpu.corrector import GpuCorrector
from unhaze.runtime.dehaze.maps import Maps
from unhaze.runtime.dehaze.stream import AnalysedFrame, StreamDehazer


class Picture(ABC):
    """One of the caller's. `frame` is what the dehazer sees: all of it, or a small copy."""

    frame: Frame
    size: Size

    def residual(self, corrector: Corrector, analysed: AnalysedFrame) -> Maps:
        """Its maps in native mode."""
        return corrector.estimate([analysed.subject])[0]

    @abstractmethod
    def dehazed(self, dehazer: StreamDehazer, analysed: AnalysedFrame) -> Any:
        """A new picture of the caller's kind."""


class HostPicture(Picture):
    """`wrap` makes the caller's kind from an array like the given one."""

    def __init__(self, array: Plane, format: Format, wrap: Callable[[Plane], Any] = lambda same: same):
        self.size = size_of(array.shape, format)
        check_size(self.size, "the frame")
        self.frame = to_frame(array, format)
        self._array, self._format, self._wrap = array, format, wrap

    def dehazed(self, dehazer: StreamDehazer, analysed: AnalysedFrame) -> Any:
        after = dehazer.render(analysed)
        return self._wrap(self._array.copy() if after is analysed.frame else to_array(after, self._format))


class Unpacked(NamedTuple):
    """The pictures in one object, each made when it is called for, and how their results become one."""

    pictures: Sequence[Callable[[Corrector], Picture]]
    pack: Callable[[list[Any]], Any]


def estimate(corrector: Corrector, pictures: Sequence[Picture], seen: Sequence[AnalysedFrame]) -> list[Maps]:
    if corrector.mode == "native":
        return [
            picture.residual(corrector, analysed) for picture, analysed in zip(pictures, seen, strict=True)
        ]
    if isinstance(corrector, GpuCorrector) and not all(isinstance(one, HostPicture) for one in pictures):
        # PyTorch applies the maps, so they must come to the host.
        corrector = CpuCorrector(corrector.backend)
    return corrector.estimate([analysed.subject for analysed in seen])
