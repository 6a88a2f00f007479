"""One scene's maps through time, and the cut that ends it."""

from typing import NamedTuple

from unhaze.picture.arrays import PICTURE, PIXELS, Array, choose, namespace, size_of
from unhaze.picture.colour import luma
from unhaze.picture.maps import Maps
from unhaze.picture.reading import gate, measure_veil, read_haze, topped_up

# Time constants in seconds. Long smoothing removes flicker, but would leave trails behind what moves.
STILL_SECONDS, MOVING_SECONDS = 8.0, 0.1
# The change of brightness, in any cell of a thumbnail, that sensor noise explains, and that is surely motion.
NOISE, MOTION = 0.015, 0.05
# Between these shares of changed cells, it is no longer something that passes through.
EVERYWHERE = (0.4, 0.65)
# The pace of what is held meanwhile, as a share of its usual one.
HELD_PACE = 0.05
# A cell's new gain over its old that noise explains, and that it surely does not.
MORE_GAIN = (1.05, 1.2)
LONGEST_GLIDE_SECONDS = 0.5
# Fog changes slowly, but the network's reading of it wavers with whatever passes by. So the effect is scaled,
# within limits, to the veil that was measured over this time constant.
HAZE_SECONDS = 1.0
STEADYING_LIMITS = (0.75, 1.25)
_INSTANT = 1e-4  # seconds


class Effect(NamedTuple):
    maps: Maps
    strength: Array  # 0 leaves the picture alone


class Average(NamedTuple):
    """Of a scene's estimates so far."""

    maps: Maps
    thumbnail: Array
    veil: Array

    @property
    def haze(self) -> Array:
        return read_haze(self.veil, self.maps)

    def effect(self, haze: Array, clear_below: float, manual: bool) -> Effect:
        if manual:
            return Effect(topped_up(self.maps, haze, self.thumbnail), gate(haze, 0))
        return Effect(self.maps, gate(haze, clear_below))


class Glide(NamedTuple):
    """From one effect to the next, so that no step shows. Times are seconds after the latest estimate."""

    start: Effect
    end: Effect
    start_time: Array
    end_time: Array

    def at(self, time: Array) -> Effect:
        start, end, xp = self.start, self.end, namespace(time)

        def between() -> Effect:
            share = xp.clip(
                (time - self.start_time) / xp.maximum(self.end_time - self.start_time, _INSTANT), 0, 1
            )
            return Effect(
                start.maps.towards(end.maps, share), start.strength + (end.strength - start.strength) * share
            )

        if start is end:
            return end
        return choose(
            (time > self.start_time - _INSTANT) & (time < self.end_time - _INSTANT), between, lambda: end
        )

    def then(self, effect: Effect, elapsed: Array, shown: Array) -> "Glide":
        """Go on to the effect of an estimate that is `elapsed` later. `shown` is the last frame's time.

        Frames that were held back for the estimate arrive with it. A camera's follow an interval late.
        """
        xp = namespace(elapsed)
        now = xp.maximum(shown, -elapsed)
        arrival = xp.maximum(now + xp.minimum(elapsed, LONGEST_GLIDE_SECONDS), 0)
        return Glide(self.at(now + elapsed), effect, now, arrival)


def first_average(maps: Maps, thumbnail: Array) -> Average:
    return Average(maps, thumbnail, measure_veil(thumbnail, maps))


def next_average(average: Average, new: Average, elapsed: Array) -> Average:
    """Take in one estimate: quickly in the cells that have changed, and slowly in the rest.

    What crosses the picture sways the whole estimate, though the air is the same. So while it does, the other
    cells and the reading are held. When most cells change, it is the camera or the light, and all follow.
    """
    xp, change = namespace(elapsed), new.thumbnail - average.thumbnail
    size = abs(luma(change))
    moved = ramp(size, NOISE, MOTION)
    most, everywhere = xp.max(moved, PICTURE), ramp(xp.share(size > NOISE / 3), *EVERYWHERE)
    slowed = 1 - most * (1 - everywhere) * (1 - HELD_PACE)

    def share(moving: Array, still_seconds: float = STILL_SECONDS) -> Array:
        return 1 - xp.exp(-elapsed * (slowed / still_seconds + moving / MOVING_SECONDS))

    veil = average.veil + (new.veil - average.veil) * share(0, HAZE_SECONDS)
    # The constant keeps the ratio near 1 in clear air.
    steadied = new.maps.scaled(xp.clip((veil + 0.02) / (new.veil + 0.02), *STEADYING_LIMITS))
    local = xp.maximum(moved, _found_more(average.maps, new.maps, size) * (1 - most))
    overall = everywhere * ramp(xp.mean(size, PICTURE), 0, 2 * NOISE)
    cells, whole = share(xp.maximum(xp.dilate(local, 1, 1, 1, 1), overall)), share(overall)
    maps = average.maps.towards(steadied, cells, whole)
    if maps.haze is not None:
        maps = maps._replace(
            haze=average.maps.haze + (new.maps.haze - average.maps.haze) * share(0, HAZE_SECONDS)
        )
    return Average(maps, average.thumbnail + change * cells, veil)


def _found_more(old: Maps, new: Maps, like: Array) -> Array:
    """Where the network asks for more gain than it did, as for a figure too faint to show in a thumbnail."""
    xp = namespace(like)
    rise = xp.shrink(new.contrast(), size_of(like)) / xp.shrink(old.contrast(), size_of(like))
    return ramp(rise / xp.mean(rise, PICTURE), *MORE_GAIN)


def is_cut(before: Array, after: Array) -> Array:
    """Whether most of a thumbnail differs by more than motion explains. The threshold falls with contrast."""
    xp, change = namespace(after), abs(after - before)
    most = xp.share(change > NOISE) > EVERYWHERE[0]

    def by_much() -> Array:
        contrast = xp.minimum(*(xp.mean(abs(one - xp.mean(one, PIXELS)), PICTURE) for one in (before, after)))
        return xp.mean(change, PICTURE) > contrast * 0.35 + 0.015

    return choose(most, by_much, lambda: most)


def ramp(values: Array, start: float, end: float) -> Array:
    """0 up to `start`, and 1 from `end`."""
    return namespace(values).clip((values - start) / (end - start), 0, 1)
