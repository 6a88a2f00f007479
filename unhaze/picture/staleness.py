"""How far maps can be trusted on a later frame than their own, as on a slow device or after a cut."""

from unhaze.picture.apply import shrunk
from unhaze.picture.arrays import PICTURE, Array, choose, namespace
from unhaze.picture.formula import change_of
from unhaze.picture.maps import Maps
from unhaze.picture.smoothing import Effect, ramp

# Maps fade between these ages, in seconds, as far as the picture's mean change is between these.
FADING_SECONDS, FADING_CHANGE = (1.0, 3.0), (0.02, 0.06)
# A change of a thumbnail's cell that is more than noise.
CHANGED = 0.04
# The share of the way to black or white that they may take a changed cell.
HEADROOM = 0.9
# The share of cells that may change unchecked, such as a lamp's.
TOLERATED = 0.03


def trusted(effect: Effect, then: Array, now: Array, age: Array) -> Effect:
    """An effect from the thumbnail `then`, weakened as far as it must be for `now`."""
    xp, change, maps = namespace(now), abs(now - then), effect.maps
    changed = xp.max(change, (1,)) > CHANGED
    faded = 1 - ramp(age, *FADING_SECONDS) * ramp(xp.mean(change, PICTURE), *FADING_CHANGE)

    def within_range() -> Maps:
        """Only around the cells that have changed, so that the rest of the picture does not flash."""
        cells = shrunk(maps, now)
        # What the network asked for on its own frame stays allowed.
        excess = xp.where(changed, _reach(cells, now) / xp.maximum(_reach(cells, then), 1), 0)
        return maps.scaled(1 / xp.maximum(xp.dilate(excess, 1, 1, 1, 1) * effect.strength, 1), 1.0)

    return Effect(
        choose(xp.share(changed) > TOLERATED, within_range, lambda: maps), xp.minimum(effect.strength, faded)
    )


def _reach(maps: Maps, rgb: Array) -> Array:
    """How far each cell's worst channel is moved, where 1 is as far as it may be."""
    xp, moved = namespace(rgb), change_of(rgb, maps)
    return xp.max(abs(moved) / (xp.where(moved > 0, 1 - rgb, rgb) * HEADROOM + 0.005), (1,))
