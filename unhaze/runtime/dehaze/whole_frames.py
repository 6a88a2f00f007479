"""An engine for whole frames as the model of a stream.

Its network cannot be taken out, as a graph's can. So the maps are read back from what it did to a frame,
and are then smoothed, gated, scaled by the strength and applied as any others are.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from unhaze.base.errors import InputError
from unhaze.base.info import Mode
from unhaze.picture.frames.frame import Floats, Frame, resize
from unhaze.runtime.backends.base import Backend, GraphBackend, Images
from unhaze.runtime.dehaze.correctors import Corrector, NativeCorrector, network_input
from unhaze.runtime.dehaze.maps import Maps

# The least opening of the gate that is undone. Under it, rounding would be magnified more than the effect.
LEAST_SCALE = 0.1
# The pull towards gain 1 where a picture is flat: about the variance of rounding to 8 bits.
EPS = 1e-6


def corrector_around(engine: GraphBackend, mode: Mode | None) -> Corrector:
    built = engine.info.usage.mode
    if mode not in (None, built):
        engine.close()
        raise InputError(f"the engine was built in {built} mode; leave out `--mode`, or build it with that")
    return (WholeFrameCorrector if built == "guided" else NativeCorrector)(Ungated(engine))


class Ungated(Backend):
    """The engine with its clear-air gate undone, since a stream has its own."""

    def __init__(self, engine: GraphBackend) -> None:
        self.name, self.info, self.on_gpu = engine.name, engine.info, engine.on_gpu
        self._engine = engine

    def infer(self, images: Images) -> Images:
        clear, haze = self._engine.dehaze(images)
        below = self.info.usage.clear_below
        if not below or (haze >= 2 * below).all():
            return clear
        return images + (clear - images) / (haze / below - 1).clip(LEAST_SCALE, 1)

    def close(self) -> None:
        self._engine.close()


class WholeFrameCorrector(Corrector):
    """A frame of another size is resized for the engine, and gets its maps at its own size."""

    mode = "guided"

    def estimate(self, frames: Sequence[Frame]) -> list[Maps]:
        hazy = network_input(frames, self.backend.working_size)
        return list(map(self._read_back, hazy, self.backend.infer(hazy) - hazy))

    def _read_back(self, hazy: Images, change: Images) -> Maps:
        """A straight line through the pixels of each of the network's cells."""
        assert self.backend.info.graph
        cells = self.backend.info.graph.size

        def means(picture: Images) -> Floats:
            return np.dstack([resize(plane, cells) for plane in picture])

        mean, mean_change = means(hazy), means(change)
        covariance, variance = (
            cv2.blur(means(hazy * other) - mean * its_mean, (3, 3))
            for other, its_mean in ((change, mean_change), (hazy, mean))
        )
        more_gain = covariance / (variance + EPS)
        return Maps(1 + more_gain, mean_change - more_gain * mean)
