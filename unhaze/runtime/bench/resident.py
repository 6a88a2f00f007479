"""Guided mode on frames that are already on the GPU and stay there."""

from collections.abc import Sequence

from unhaze.picture.accelerators.device_frames import allocate_like, upload
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.dehaze.gpu import GpuCorrector


class ResidentFrames:
    """One frame from each of several cameras."""

    def __init__(self, corrector: GpuCorrector, frames: Sequence[Frame]) -> None:
        self._corrector = corrector
        self._sources = upload(corrector.device, frames)
        self.targets = [allocate_like(corrector.device, frame) for frame in frames]

    def dehaze(self) -> None:
        """Estimate, take the maps to the host and back, apply them, and wait for the GPU to finish."""
        steps = self._corrector.steps
        with self._corrector.device.stream() as stream:
            estimates = steps.estimate(stream, self._sources)
            steps.apply(
                stream, [steps.send(stream, maps, 1) for maps in estimates], self._sources, self.targets
            )
