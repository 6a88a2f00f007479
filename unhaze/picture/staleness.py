"""How far maps can be trusted on a later frame than their own, as on a slow device or after a cut."""

from unhaze.picture.apply import change_of, shrunk
from unhaze.picture.arrays import PICTURE, Array, choose, namespace
from unhaze.picture.maps import Maps
from unhaze.picture.smoothing import ramp

# Maps fade between these ages, in seconds, as far as the picture's mean change is between these.
FADING_SECONDS, FADING_CHANGE = (1.0, 3.0), (0.02, 0.06)
# A change of a thumbnail's cell that is more than noise.
CHANGED = 0.04
# The share of the way to black or white that they may take a changed cell.
HEADROOM = 0.9
# The share of cells that may be past that, such as a lamp's.
TOLERATED = 0.03


def trust(maps: Maps, then: Array, now: Array, age: Array) -> Array:
    """The greatest strength, up to 1, at which maps from the thumbnail `then` may be applied to `now`."""
    xp, change = namespace(now), abs(now - then)
    changed = xp.max(change, (1,)) > CHANGED
    faded = 1 - ramp(age, *FADING_SECONDS) * ramp(xp.mean(change, PICTURE), *FADING_CHANGE)

    def within_range() -> Array:
        cells = shrunk(maps, now)
        # What the network asked for on its own frame stays allowed.
        excess = xp.where(changed, _reach(cells, now) / xp.maximum(_reach(cells, then), 1), 0)
        return xp.minimum(faded, 1 / xp.maximum(_quantile(excess, 1 - TOLERATED), 1))

    return choose(xp.share(changed) > TOLERATED, within_range, lambda: faded)


def _reach(maps: Maps, rgb: Array) -> Array:
    """How far each cell's worst channel is moved, where 1 is as far as it may be."""
    xp, moved = namespace(rgb), change_of(rgb, maps)
    return xp.max(abs(moved) / (xp.where(moved > 0, 1 - rgb, rgb) * HEADROOM + 0.005), (1,))


def _quantile(values: Array, share: float) -> Array:
    """The greatest of a few values that has less than `share` of them under it. A graph cannot sort."""
    xp, batch = namespace(values), values.shape[0]
    column, row = xp.reshape(values, (batch, 1, -1, 1)), xp.reshape(values, (batch, 1, 1, -1))
    return xp.max(xp.where(xp.mean(xp.asarray(row < column), (3,)) < share, column, 0), PICTURE)
