"""Strips of rows, for a graph on a CPU, which runs one node at a time through all of that node's memory.

Each strip stays in the cache while the maps are applied to it.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from unhaze.base.info import Size
from unhaze.builder.values import Value
from unhaze.picture.arrays import NUMPY, Array, Window, size_of
from unhaze.picture.formula import Terms

# Smaller strips suit the cache, but are more nodes. Those of `corrected_whole` cost less to set up.
STRIP_PIXELS, WHOLE_STRIP_PIXELS = 1 << 17, 1 << 16
# ONNX Runtime transposes in blocks of 4x4, and otherwise value by value. So this many pixels are a row.
PHASES = 4


def strips(like: Value, window: Window) -> Iterator[tuple[slice, Window]]:
    """Rows that start on whole samples of chroma, and the window as seen from their first."""
    batch, _, height, width = like.shape
    if height == 1 or not like.xp.in_strips(like):  # Native mode covers nothing, so its mask is one number.
        yield slice(None), window
        return
    for rows in _rows(Size(width, height), STRIP_PIXELS // batch):
        yield rows, window._replace(top=window.top - rows.start, bottom=window.bottom - rows.start)


def corrected_whole(levels: Value, terms: Terms) -> Value:
    """Frames (batch, height, width, 3) that nothing covers, as rows of samples for a cast that rounds down.

    With no window, it is known now which few rows of cells each strip needs.
    """
    xp, (batch, height, width, _) = levels.xp, levels.shape
    # Every fourth column makes a picture of its own, in the place of a batch.
    phases = math.gcd(width, PHASES) if batch == 1 else 1

    def across(cells: Value) -> Value:
        blends = _blends(size_of(cells).width, width).reshape(1, -1, width // phases, phases)
        return xp.matmul(cells, xp.asarray(blends.transpose(3, 0, 1, 2)))

    def corrected(rows: slice) -> Value:
        def down(cells: Value) -> Value:
            blends = _blends(size_of(cells).height, height)[:, rows]
            used = np.flatnonzero(blends.any(1)).tolist()
            near = slice(used[0], used[-1] + 1)
            return xp.matmul(xp.asarray(blends[near].T), cells[:, :, near])

        count, columns = rows.stop - rows.start, width // phases
        groups = xp.reshape(levels[:, rows], (batch, count * columns, phases * 3))
        rgb = xp.reshape(xp.permute_dims(groups, (0, 2, 1)), (batch * phases, 3, count, columns))
        clear = xp.clip(wide.resized(down).line_in_range(rgb, 0.5).result(rgb), 0, 255)
        planes = xp.reshape(clear, (batch, phases * 3, count * columns))
        return xp.reshape(xp.permute_dims(planes, (0, 2, 1)), (batch, count, width * 3))

    wide = terms.resized(across)
    return xp.concat([*map(corrected, _rows(Size(width, height), WHOLE_STRIP_PIXELS // batch))], 1)


def _rows(size: Size, pixels: int) -> list[slice]:
    tops = range(0, size.height, 2 * math.ceil(pixels / (2 * size.width)))
    return [slice(*pair) for pair in pairwise([*tops, size.height])]


@cache
def _blends(cells: int, pixels: int) -> Array:
    """(cells, pixels): each cell's share in each pixel."""
    return NUMPY.enlarge(np.eye(cells, dtype=np.float32)[None, None], Size(pixels, cells))[0, 0]
