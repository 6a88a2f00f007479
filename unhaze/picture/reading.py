"""The reading of the haze, from 0 in clear air towards 1 in thick fog, and the gate that it opens."""

import numpy as np

from unhaze.picture.apply import shrunk
from unhaze.picture.arrays import PICTURE, Array, namespace
from unhaze.picture.colour import luma
from unhaze.picture.formula import terms_of
from unhaze.picture.maps import Maps

# With `defog: manual`, at least this much haze is taken out, of a veil this many times the picture's mean.
MANUAL_HAZE, MANUAL_VEIL = 0.2, 1.3


def measure_veil(thumbnail: Array, maps: Maps) -> Array:
    """The share of a picture's light that the maps take away.

    That is 1 - t in hazy = clear * t + airlight * (1 - t), read from each cell's darkest channel.
    """
    xp = namespace(thumbnail)
    clear = xp.clip(terms_of(shrunk(maps, thumbnail)).line_in_range(thumbnail).result(thumbnail), 0, 1)
    before, after = (xp.mean(xp.min(picture, (1,)), PICTURE) for picture in (thumbnail, clear))
    # The floor keeps a blank picture, which is its own airlight, from dividing by zero.
    return xp.clip((before - after) / xp.maximum(xp.max(thumbnail, PICTURE) - after, 0.1), 0, 1)


def read_haze(veil: Array, maps: Maps) -> Array:
    """Where the maps give none: the veil, or the gain if fog is no brighter than the scene, as at night."""
    xp = namespace(veil)
    if maps.haze is not None:
        return xp.mean(maps.haze, PICTURE)  # which NumPy makes a scalar
    by_gain = 1 - 1 / (1 + xp.maximum(xp.mean(maps.gain, PICTURE), 0))
    return xp.maximum(veil, by_gain)


def gate(haze: Array, clear_below: float) -> Array:
    """How much of the effect is shown: none up to `clear_below`, and all from twice that."""
    return namespace(haze).clip(haze / clear_below - 1, 0, 1) if clear_below else haze * 0 + 1


def topped_up(maps: Maps, haze: Array, thumbnail: Array) -> Maps:
    """For `defog: manual`: where the network takes out less than `MANUAL_HAZE`, an even gain adds to it."""
    xp = namespace(thumbnail)
    # The even maps are twice as strong as needed, so the network's own always keep half their weight.
    gain = xp.asarray(np.full((1, 1, 1, 1), 2 * (1 / (1 - MANUAL_HAZE) - 1)))
    airlight = xp.minimum(xp.mean(luma(thumbnail), PICTURE) * MANUAL_VEIL, 1)
    missing = xp.maximum(MANUAL_HAZE - haze, 0)
    even = maps.scaled(0)._replace(gain=gain, offset=-gain * airlight)
    return maps.towards(even, missing / (missing + MANUAL_HAZE))
