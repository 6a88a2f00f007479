"""Guided mode on frames that are already on the GPU and stay there."""

from collections.abc import Sequence

from unhaze.kernels.device import Buffer
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.dehaze.gpu.corrector import GpuCorrector
from unhaze.runtime.dehaze.gpu.frames import allocate_like, upload

# How far the maps move towards each estimate. The work is the same for any share.
SHARE = 0.25


class ResidentFrames:
    """One frame from each of several cameras."""

    def __init__(self, corrector: GpuCorrector, frames: Sequence[Frame]) -> None:
        self._corrector = corrector
        self._sources = upload(corrector.device, frames)
        self.targets = [allocate_like(corrector.device, frame) for frame in frames]
        self._maps: list[Buffer] = []

    def dehaze(self) -> None:
        """Shrink, run the network, fit, smooth and apply, and wait for the GPU to finish."""
        steps = self._corrector.steps
        with self._corrector.device.stream() as stream:
            estimates = steps.estimate(stream, self._sources)
            pairs = zip(self._maps or estimates, estimates, strict=True)
            self._maps = [steps.blend(stream, old, new, SHARE) for old, new in pairs]
            steps.apply(stream, self._maps, self._sources, self.targets)
