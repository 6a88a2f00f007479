"""From frames to maps and back, in guided or native mode. One corrector serves any number of streams."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from unhaze.base.closing import Closing
from unhaze.base.errors import InputError
from unhaze.base.info import MIN_SIDE, Mode, Size
from unhaze.kernels import cpu
from unhaze.picture.frames.frame import Frame, to_bgr
from unhaze.picture.frames.hdr import as_displayed, is_hdr
from unhaze.runtime.backends.base import Backend, Images
from unhaze.runtime.dehaze.hdr import apply_as_displayed
from unhaze.runtime.dehaze.maps import Maps, clip_output
from unhaze.runtime.dehaze.reference import ReferenceSteps
from unhaze.runtime.dehaze.vector import VectorSteps


class Corrector(Closing):
    """One thread at a time may estimate, while any number of others apply."""

    mode: Mode

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._cpu = cpu_steps()

    @abstractmethod
    def estimate(self, frames: Sequence[Frame]) -> list[Maps]:
        """Run the network on frames of any sizes. Maps are not finite where its output was not."""

    def prefetch(self, frame: Frame) -> None:
        """From a decoder's thread: the frame is coming, so a GPU can start to copy it."""

    def apply(self, maps: Maps, frame: Frame) -> Frame:
        """A new frame: `frame` with the maps enlarged to its size and applied."""
        if is_hdr(frame):
            return apply_as_displayed(self._cpu.apply, maps, frame)
        return self._cpu.apply(maps, frame)

    def close(self) -> None:
        """Free what the corrector and its backend hold."""
        self.backend.close()


class CpuCorrector(Corrector):
    """The network at its working size, and the rest on the CPU."""

    mode = "guided"

    def estimate(self, frames: Sequence[Frame]) -> list[Maps]:
        usage = self.backend.info.usage
        hazy = network_input(frames, self.backend.working_size)
        pairs = zip(hazy, self.backend.infer(hazy), strict=True)
        return [self._cpu.fit(before, after, usage.radius, usage.eps) for before, after in pairs]


class NativeCorrector(Corrector):
    """The network on every pixel. The maps are its residual, so they suit only their own frame."""

    mode = "native"

    def estimate(self, frames: Sequence[Frame]) -> list[Maps]:
        return [self._residual(frame) for frame in frames]

    def apply(self, maps: Maps, frame: Frame) -> Frame:
        # The residual has detail that subsampled chroma would lose.
        return super().apply(maps, frame.with_planes(to_bgr(frame)) if frame.is_yuv else frame)

    def _residual(self, frame: Frame) -> Maps:
        built_for = self.backend.fixed_size
        if built_for not in (None, frame.size):
            raise InputError(
                f"the model was built for {built_for} and the picture is {frame.size}; "
                f"use a guided model, or build this one with `--mode native --size {frame.size}`"
            )
        if min(frame.size) < MIN_SIDE:
            raise InputError(
                f"{frame.size} is under the {MIN_SIDE} pixels a side that native mode needs; "
                "use `--mode guided`"
            )
        hazy = network_input([frame], frame.size)
        residual = np.ascontiguousarray((clip_output(self.backend.infer(hazy)) - hazy)[0].transpose(1, 2, 0))
        return Maps(np.ones_like(residual), residual)


def cpu_steps() -> VectorSteps | ReferenceSteps:
    library = cpu.load()
    return VectorSteps(library) if library else ReferenceSteps()


def network_input(frames: Sequence[Frame], size: Size) -> Images:
    shown = (as_displayed(cpu_steps().shrink(frame, size).transpose(1, 2, 0), frame) for frame in frames)
    return np.ascontiguousarray([picture.transpose(2, 0, 1) for picture in shown])
