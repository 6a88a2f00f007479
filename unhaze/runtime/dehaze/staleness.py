"""How far maps can be trusted on a later frame than their own, as on a slow device or after a cut."""

from typing import NamedTuple

import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Floats, resize
from unhaze.runtime.dehaze.maps import Maps

# Maps fade between these ages, in seconds, as far as the picture's mean change is between these.
FADING_SECONDS, FADING_CHANGE = (1.0, 3.0), (0.02, 0.06)
# A change of a thumbnail's cell that is more than noise.
CHANGED = 0.04
# The share of the way to black or white that they may take a changed cell.
HEADROOM = 0.9
# The share of cells that may be past that, such as a lamp's.
TOLERATED = 0.03


class Basis(NamedTuple):
    thumbnail: Floats
    time: float


def trust(maps: Maps, then: Basis, now: Basis) -> float:
    """The greatest strength, up to 1, at which maps from `then` may be applied `now`."""
    picture, change = now.thumbnail, np.abs(now.thumbnail - then.thumbnail)
    changed = change.max(axis=2) > CHANGED
    fading = np.interp(now.time - then.time, FADING_SECONDS, (0, 1)) * np.interp(
        change.mean(), FADING_CHANGE, (0, 1)
    )
    if changed.mean() <= TOLERATED:
        return float(1 - fading)
    size = Size(picture.shape[1], picture.shape[0])
    gain, offset = resize(maps.gain, size), resize(maps.offset, size)

    def past_the_range(rgb: Floats) -> Floats:
        """How far each cell's worst channel is moved, where 1 is as far as it may be."""
        moved = (gain - 1) * rgb + offset
        return (np.abs(moved) / (HEADROOM * np.where(moved > 0, 1 - rgb, rgb) + 0.005)).max(axis=2)

    # What the network asked for on its own frame stays allowed.
    excess = np.where(changed, past_the_range(picture) / np.maximum(past_the_range(then.thumbnail), 1), 0)
    # This is np.quantile, whose first call spends longer on imports than a frame lasts.
    worst = np.interp(1 - TOLERATED, np.linspace(0, 1, excess.size), np.sort(excess, axis=None))
    return float(min(1 - fading, 1 / max(worst, 1)))
