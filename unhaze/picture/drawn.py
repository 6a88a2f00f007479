"""Finds black that a recorder drew: bars, privacy masks, a fisheye's border, the box of a clock.

Such a shape is flat, simple in outline and sharp all round, where shadows and silhouettes are ragged or fade.
The evidence is counted in tiles, and is shared among the tiles that a shape joins.
"""

import numpy as np

from unhaze.base.info import Size
from unhaze.picture.arrays import Array, choose, namespace, size_of

TILE = 4  # samples a side
# In 8-bit levels. What a codec leaves of black, how flat it stays, and the least step that is an edge.
# The first is no level that a pixel can have, so rounding never decides.
BLACK, FLAT, EDGE = 8.5505, 1.6, 16
LEAST_SHARE, MOST_SHARE = 0.002, 0.9
MOST_CORNERS = 24.5
# Of the samples around a shape. The number on top of the share keeps out small shadows, as under a car.
SHARP_SHARE, SHARP_SAMPLES = 0.801, 6
# The share of a line that is black in a bar, and that is bright just past one.
BAR_BLACK, BAR_SHARP = 0.971, 0.401
# In samples: how far it can be from a point of text on black to the black beside it, and above or below it.
TEXT_WIDTH, TEXT_HEIGHT = 32, 20
# Of averaging along rows and then columns. A rectangle needs none, and a winding shape the most.
ROUNDS = 3


def find_drawn(levels: Array) -> Array:
    """Which samples lie in drawn black, from their luma in 8-bit levels. They fill whole tiles."""
    xp, black = namespace(levels), levels < BLACK
    share = xp.share(black)
    plausible = (share > LEAST_SHARE) & (share < MOST_SHARE)
    return choose(
        plausible,
        lambda: _drawn_shapes(levels, black) | _bars(levels, black, 2) | _bars(levels, black, 3),
        lambda: levels < -np.inf,
    )


def is_much(samples: Array) -> Array:
    """More than the changing text of a clock."""
    return namespace(samples).share(samples) > LEAST_SHARE / 2


def grow(mask: Array, reach: int = 1) -> Array:
    return namespace(mask).dilate(mask, reach, reach, reach, reach)


def erode(mask: Array) -> Array:
    return ~grow(~mask)


def _bars(levels: Array, black: Array, axis: int) -> Array:
    """Whole black lines from either end of an axis. They are known beside dark scenery too."""
    xp, along = namespace(levels), (5 - axis,)
    broken = xp.asarray(xp.mean(xp.asarray(black), along) < BAR_BLACK)
    bright = xp.mean(xp.asarray(levels > BLACK + EDGE), along)

    def bar(reverse: bool) -> Array:
        lines = xp.cumulative_max(broken, axis, reverse) < 0.5
        return lines & xp.any(grow(lines, 2) & ~grow(lines) & (bright > BAR_SHARP))

    return bar(False) | bar(True)


def _drawn_shapes(levels: Array, black: Array) -> Array:
    xp, (width, height) = namespace(levels), size_of(levels)
    shapes = _with_holes_filled(erode(grow(black)))
    solid = grow(erode(shapes))
    # A codec blurs the nearest samples, so an edge is judged one further out.
    near = grow(solid)
    around = grow(near)
    ring, core = around & ~near, erode(black)
    # Beside a straight edge at any angle, about half of the neighbours are inside.
    inside = xp.box_mean(xp.asarray(shapes), 2)
    corners = around & ((shapes & (inside < 0.42)) | (~shapes & (inside > 0.58)))
    dark = xp.where(core, levels, 0)
    evidence = (
        around,
        solid,
        black & solid,
        core,
        ring,
        ring & (levels > BLACK + EDGE),
        corners,
        dark,
        dark * dark,
    )
    tiles = (
        xp.shrink(xp.concat([*map(xp.asarray, evidence)], 1), Size(width // TILE, height // TILE)) * TILE**2
    )

    joined = _Shapes(tiles[:, :1] > 0.5)
    totals = joined.totals(tiles[:, 1:])
    area, blacks, count, rim, sharp, bends, total, squares = (
        totals[:, index : index + 1] for index in range(8)
    )
    passed = (
        (area > max(LEAST_SHARE * width * height, 12.5))
        & (blacks > area * 0.501)
        & (sharp > rim * SHARP_SHARE + SHARP_SAMPLES)
        & (bends < MOST_CORNERS)
        & (squares * count - total * total < count * count * FLAT**2 + 1e-3)
    )
    # A tile more takes in a sharp tip, which is too thin to count as solid.
    verdict = grow(joined.mean(xp.asarray(passed)) > 0.501)
    return shapes & xp.take(xp.take(verdict, np.arange(height) // TILE, 2), np.arange(width) // TILE, 3)


def _with_holes_filled(black: Array) -> Array:
    """Text on black belongs to it, but neither the picture inside a border nor a notch in a mask does."""
    xp = namespace(black)
    beside = xp.dilate(black, TEXT_WIDTH, 0, 0, 0) & xp.dilate(black, 0, 0, TEXT_WIDTH, 0)
    return beside & xp.dilate(black, 0, TEXT_HEIGHT, 0, 0) & xp.dilate(black, 0, 0, 0, TEXT_HEIGHT)


class _Shapes:
    """Carries values along the unbroken runs of a mask, by rows and by columns in turn."""

    def __init__(self, mask: Array) -> None:
        self._xp = xp = namespace(mask)
        self._runs = [_same_run(one) for one in (mask, xp.permute_dims(mask, (0, 1, 3, 2)))]
        self._means = [run / xp.maximum(xp.mean(run, (3,)) * run.shape[3], 1) for run in self._runs]

    def mean(self, values: Array) -> Array:
        """Each cell gets about the mean over its shape, and 0 outside any."""
        return self._carried(values, self._means * ROUNDS)

    def totals(self, values: Array) -> Array:
        """Likewise the sum, which is exact for a rectangle and less for a shape that bends."""
        return self._carried(values, self._runs + self._means * ROUNDS)

    def _carried(self, values: Array, weights: list[Array]) -> Array:
        xp = self._xp
        values = xp.permute_dims(values, (0, 2, 3, 1))
        for weight in weights:
            values = xp.permute_dims(xp.matmul(weight, values), (0, 2, 1, 3))
        return xp.permute_dims(values, (0, 3, 1, 2))


def _same_run(mask: Array) -> Array:
    """(batch, row, column, column): 1 where both columns lie in one run of that row."""
    xp, (batch, _, height, width) = namespace(mask), mask.shape
    start = xp.cumulative_max(xp.where(mask, 0, xp.asarray(np.arange(width) + 1)), 3, False)
    one = xp.reshape(xp.where(mask, start, -1), (batch, height, width, 1))
    other = xp.reshape(xp.where(mask, start, -2), (batch, height, 1, width))
    return xp.asarray(abs(one - other) < 0.5)
