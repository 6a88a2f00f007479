"""Fills what is covered with a mirror image of what lies beside it. A smooth fill would look like fog."""

from typing import NamedTuple

import numpy as np

from unhaze.base.info import Size
from unhaze.picture.arrays import Array, Arrays, namespace

_FAR = 2.0**16  # past any side


class Mirror(NamedTuple):
    """For each pixel, the column of its row to show there, and after that the row of its column."""

    columns: Array
    rows: Array

    def fill(self, pictures: Array) -> Array:
        xp = namespace(pictures)
        return xp.take_along_axis(xp.take_along_axis(pictures, self.columns, 3), self.rows, 2)


def no_mirror(xp: Arrays, size: Size) -> Mirror:
    return Mirror(_indices(xp, size.width, 3), _indices(xp, size.height, 2))


def mirror_for(covered: Array) -> Mirror:
    """Each covered pixel is mirrored in the nearest edge along its row or its column."""
    xp = namespace(covered)
    (columns, across), (_, down) = _along(covered, 3), _along(covered, 2)
    later = covered & ((down < across) | (across > _FAR / 2))
    return Mirror(xp.where(later, _indices(xp, covered.shape[3], 3), columns), _along(later, 2)[0])


def _along(covered: Array, axis: int) -> tuple[Array, Array]:
    """Each pixel's mirror image in the nearest open one along an axis, and how far that one is."""
    xp, length = namespace(covered), covered.shape[axis]
    index = _indices(xp, length, axis)
    before = xp.cumulative_max(xp.where(covered, -_FAR, index), axis, False)
    after = -xp.cumulative_max(xp.where(covered, -_FAR, -index), axis, True)
    nearest = xp.where(after - index < index - before, after, before)
    image = xp.clip(nearest * 2 - index, 0, length - 1)
    source = xp.where(xp.take_along_axis(covered, image, axis), xp.clip(nearest, 0, length - 1), image)
    return source, abs(nearest - index)


def _indices(xp: Arrays, length: int, axis: int) -> Array:
    return xp.asarray(np.arange(length).reshape([-1 if own == axis else 1 for own in range(4)]))
