"""What the network did to a small picture, as a gain and an offset for each pixel and channel."""

from dataclasses import dataclass

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Floats, resize


@dataclass(frozen=True, eq=False)
class Maps:
    """clear = gain * hazy + offset, for RGB in [0, 1]. Both are (height, width, 3)."""

    gain: Floats
    offset: Floats

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.gain).all() and np.isfinite(self.offset).all())

    def towards(self, other: "Maps", share: float) -> "Maps":
        return Maps(
            self.gain + share * (other.gain - self.gain), self.offset + share * (other.offset - self.offset)
        )

    def at_strength(self, strength: float) -> "Maps":
        return self if strength == 1 else Maps(1 + strength * (self.gain - 1), strength * self.offset)

    def flattened(self) -> "Maps":
        """The same effect everywhere, which leaves no trace of this picture on another."""
        means = (np.broadcast_to(part.mean(axis=(0, 1)), part.shape) for part in (self.gain, self.offset))
        return Maps(*map(np.ascontiguousarray, means))

    def without_tint(self) -> "Maps":
        """Maps that treat the three channels alike, so that grey stays grey."""
        mean = np.full((3, 3), 1 / 3)
        return Maps(cv2.transform(self.gain, mean), cv2.transform(self.offset, mean))


def clip_output(output: Floats) -> Floats:
    """Clip to [0, 1], except that an overflow becomes NaN rather than passing for black or white."""
    return np.where(np.isinf(output), np.float32("nan"), output.clip(0, 1))


def measure_haze(hazy: Floats, maps: Maps) -> float:
    """The share of a picture's light that the maps take for haze: 0 in clear air, towards 1 in thick fog.

    That is 1 - t in hazy = clear * t + airlight * (1 - t), read from each pixel's darkest channel.
    """
    size = Size(hazy.shape[1], hazy.shape[0])
    clear = (resize(maps.gain, size) * hazy + resize(maps.offset, size)).clip(0, 1)
    before, after = hazy.min(axis=2), clear.min(axis=2)
    # The floor keeps a blank picture, which is its own airlight, from dividing by zero.
    headroom = max(hazy.max() - after.mean(), 0.1)
    return float(np.clip((before.mean() - after.mean()) / headroom, 0, 1))
