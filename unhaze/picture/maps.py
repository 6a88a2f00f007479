"""Maps: what the network did to a small picture, in a form that suits the same picture at any size."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unhaze.base.info import Size
from unhaze.picture.arrays import PICTURE, PIXELS, Array, namespace, size_of
from unhaze.picture.colour import luma

CELL_CHANNELS = 7
_FINITE = 1e30


class Maps(NamedTuple):
    """Only this package looks inside. All zeros is no effect, and any blend of two is a blend of effects."""

    gain: Array  # less 1; for each of R, G and B, or one for all
    offset: Array
    # The airlight head's. Maps without them are a plain gain and offset, and have no limits.
    luma_gain: Array = None
    tone: Array = None  # one number for each picture
    # The reading, where the estimate gives one.
    haze: Array = None

    def each(self, change: Callable[..., Array], *others: "Maps") -> "Maps":
        """`change` is given one part of these maps, and the same part of the others."""
        parts = zip(self, *others, strict=True)
        return Maps._make([None if same[0] is None else change(*same) for same in parts])

    def towards(self, other: "Maps", share: Array, overall: Array = None) -> "Maps":
        """`share` may vary over a few cells. `overall` is then that of the parts which are one number."""
        share_of = _for_each_part(share, overall)
        return self.each(lambda mine, theirs: mine + (theirs - mine) * share_of(theirs), other)

    def scaled(self, factor: Array, overall: Array = None) -> "Maps":
        """Likewise."""
        factor_of = _for_each_part(factor, overall)
        return self.each(lambda part: part * factor_of(part))._replace(haze=self.haze)

    def contrast(self) -> Array:
        """How many times luma's detail gains in each cell."""
        xp = namespace(self.gain)
        gain = self.gain if self.gain.shape[1] == 1 else luma(self.gain)
        return xp.maximum(gain if self.luma_gain is None else gain + self.luma_gain, 0) + 1

    def is_finite(self) -> Array:
        xp = namespace(self.offset)
        return abs(sum(xp.mean(part, PICTURE) for part in self if part is not None)) < _FINITE

    def flattened(self) -> "Maps":
        """The same effect everywhere, which leaves no trace of this picture on another."""
        return self.each(lambda part: part * 0 + namespace(part).mean(part, PIXELS))

    def without_tint(self) -> "Maps":
        """Maps that treat the three channels alike, so that grey stays grey."""
        return self.each(lambda part: part * 0 + namespace(part).mean(part, (1,)))


def _for_each_part(cells: Array, overall: Array) -> Callable[[Array], Array]:
    if overall is None:
        return lambda _: cells
    by_size = {Size(1, 1): overall}

    def for_part(part: Array) -> Array:
        if (size := size_of(part)) not in by_size:
            by_size[size] = namespace(cells).enlarge(cells, size)
        return by_size[size]

    return for_part


def from_cells(cells: Array) -> Maps:
    """The maps that a network with the airlight head gives, as `CELL_CHANNELS` channels."""
    return Maps(cells[:, :1], cells[:, 1:4], cells[:, 4:5], cells[:, 5:6, :1, :1], cells[:, 6:, :1, :1])


def clip_output(output: Array) -> Array:
    """Clip to [0, 1], except that an overflow becomes NaN rather than passing for black or white."""
    xp = namespace(output)
    return xp.where(abs(output) < _FINITE, xp.clip(output, 0, 1), math.nan)


def fit(hazy: Array, output: Array, radius: int, eps: float) -> Maps:
    """For guided mode: a guided filter from the network's input to its output, pulled towards no gain."""
    xp = namespace(hazy)
    # About mid-grey, a variance is not the difference of two large numbers.
    level, change = hazy - 0.5, clip_output(output) - hazy
    mean, mean_change, square, product = (
        xp.box_mean(moment, radius) for moment in (level, change, level * level, level * change)
    )
    gain = (product - mean * mean_change) / (square - mean * mean + eps)
    return Maps(xp.box_mean(gain, radius), xp.box_mean(mean_change - gain * (mean + 0.5), radius))


def residual(hazy: Array, output: Array, haze: Array | None = None) -> Maps:
    """For native mode: what the network added to each pixel. These maps suit only their own frame."""
    return Maps(namespace(hazy).asarray(np.zeros((1, 3, 1, 1))), clip_output(output) - hazy, haze=haze)
