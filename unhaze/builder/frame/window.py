"""Shrinking and enlarging as matrix products, since TensorRT's Resize cannot average areas."""

import numpy as np

from unhaze.base.info import Size
from unhaze.builder.frame.values import Value
from unhaze.picture.frames.frame import resize


class Window:
    """What bars leave of each picture, laid over a grid of `cells`. `shown` is 0 in the bars."""

    def __init__(self, shown: Value, size: Size, cells: Size) -> None:
        self._rows = _Span(shown.max(3).transposed(), size.height, cells.height)
        self._columns = _Span(shown.max(2), size.width, cells.width)

    def shrink(self, picture: Value) -> Value:
        """Area averages."""
        return self._rows.areas @ picture @ self._columns.areas.transposed()

    def enlarge(self, cells: Value) -> Value:
        """Bilinearly, to the size of the whole picture."""
        return self._rows.blends.transposed() @ (cells @ self._columns.blends)


class _Span:
    """One axis, from a row of 1 for each pixel that is shown. Both matrices are (batch, 1, cells, pixels)."""

    def __init__(self, shown: Value, pixels: int, cells: int) -> None:
        pixel, cell = np.arange(pixels, dtype=float), np.arange(cells, dtype=float)[:, None]
        # On even pixels, as the runtime has them for the sake of chroma.
        start = ((pixels - (shown * (pixels - pixel)).max(3)) / 2)("Floor") * 2
        end = (((shown * (pixel + 1)).max(3) / 2)("Ceil") * 2)("Min", pixels)
        step = (end - start) / cells
        low = step * cell + start
        self.areas = ((low + step)("Min", pixel + 1) - low("Max", pixel))("Relu") / step
        place = ((0.5 - start + pixel) / step - 0.5).clip(0, cells - 1)
        self.blends = (1 - (place - cell)("Abs"))("Relu")


def shrink(picture: Value, size: Size, cells: Size) -> Value:
    """Area averages of all of a picture."""
    columns, rows = (
        resize(np.eye(pixels, dtype=np.float32), Size(pixels, count))
        for pixels, count in zip(size, cells, strict=True)
    )
    return picture.node("MatMul", rows, picture) @ columns.T
