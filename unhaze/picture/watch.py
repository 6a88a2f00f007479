"""When a stream is searched for drawn black. In a dark picture, a search costs twice as much as the network.

The watch goes by the samples' green, which is most of their luma and takes no work.
"""

from typing import NamedTuple

from unhaze.picture.arrays import PICTURE, Array, namespace
from unhaze.picture.drawn import BLACK, EDGE, erode, is_much

# What comes to be seen slowly, as a mask does at dawn, waits this long at most.
SEARCH_SECONDS = 1.0


class Watch(NamedTuple):
    green: Array  # of the latest frame that was watched
    # Of the latest that was searched.
    time: float
    light: Array


def watched(watch: Watch | None, samples: Array, time: float) -> tuple[Watch, bool]:
    """The next watch, and whether to search: for new solid black, for other light, or by the time."""
    xp, green = namespace(samples), samples[:, 1:2]
    if watch and 0 <= time - watch.time < SEARCH_SECONDS:
        black = green < BLACK / 255
        is_new = is_much(black) and (
            abs(xp.mean(green, PICTURE) - watch.light) > EDGE / 2 / 255
            or _has_solid_part(black & (watch.green > (BLACK + EDGE) / 255))
        )
        if not is_new:
            return Watch(green, watch.time, watch.light), False
    return Watch(green, time, xp.mean(green, PICTURE)), True


def _has_solid_part(new_black: Array) -> bool:
    """The edges of the scene's own black move too, but only by a thin line from frame to frame."""
    xp = namespace(new_black)
    return bool(xp.any(new_black) and xp.any(erode(new_black)))
