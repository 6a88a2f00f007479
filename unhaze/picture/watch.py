"""When a stream is searched for drawn black. In a dark picture, that costs more than the network."""

from typing import NamedTuple

from unhaze.picture.arrays import PICTURE, Array
from unhaze.picture.colour import LUMA
from unhaze.picture.drawn import BLACK, EDGE, LEAST_SHARE, TILE, grow, is_much
from unhaze.picture.pixels import Pixels

# What was black already and only gains an edge, as a mask does at dawn, waits this long at most.
SEARCH_SECONDS = 1.0
# The scene's own black, such as a dashboard, wavers by less than this factor, and stays near what was dark.
MORE_BLACK = 1.1


class Watch(NamedTuple):
    """Of the latest search, and the black that is not known to be drawn."""

    time: float
    light: float  # in 8-bit levels
    black: float  # its least share since then
    dark: Array  # a mask of the samples at which the scene's own may show
    drawn: Array  # the overlay's own mask; any other means that `dark` is stale, or of another size


def watched(watch: Watch | None, pixels: Pixels, drawn: Array, time: float) -> tuple[Watch, bool]:
    """The next watch, and whether to search: for more black or black elsewhere, other light, or the time."""
    xp, black, light, has_strayed = pixels.xp, 0.0, 0.0, False
    if is_much(pixels.samples[:, 1:2] < BLACK / 255 / LUMA[1]):  # Most fog needs no luma to tell.
        unexplained = (pixels.levels < BLACK) > drawn
        black, light = xp.share(unexplained).item(), xp.mean(pixels.levels, PICTURE).item()
        has_strayed = bool(watch and (watch.drawn is not drawn or is_much(unexplained > watch.dark)))
    if (
        watch
        and 0 < time - watch.time < SEARCH_SECONDS
        and black < watch.black * MORE_BLACK + LEAST_SHARE / 2
        and (black < LEAST_SHARE / 2 or abs(light - watch.light) < EDGE / 2)
        and not has_strayed
    ):
        return watch._replace(black=min(black, watch.black)), False
    return Watch(time, light, black, grow(pixels.levels < BLACK + EDGE / 2, TILE), drawn), True
