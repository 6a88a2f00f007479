"""An overlay's window and mask, on the planes of a frame. The first plane has the frame's size."""

from collections.abc import Sequence

import cv2
import numpy as np

from unhaze.picture.arrays import Array, Window, edges_of
from unhaze.picture.frames.frame import Plane


def cropped(planes: Sequence[Array], window: Window) -> list[Array]:
    """Views of the window."""
    (edges,) = edges_of(window)
    return [plane[_slices(edges, len(planes[0]) // len(plane))] for plane in planes]


def restore_covered(
    planes: Sequence[Plane], originals: Sequence[Plane], window: Window, covered: Array
) -> None:
    """Copy into `planes` all that is outside the window, and what is covered inside it."""
    if covered.size == 1 and not covered:
        return
    (edges,) = edges_of(window)
    mask = covered[0, 0][_slices(edges, 1)].view(np.uint8)
    has_masks = mask.max()
    for plane, original in zip(planes, originals, strict=True):
        inside = rows, columns = _slices(edges, len(planes[0]) // len(plane))
        for bar in (
            np.s_[: rows.start],
            np.s_[rows.stop :],
            np.s_[rows, : columns.start],
            np.s_[rows, columns.stop :],
        ):
            plane[bar] = original[bar]
        if has_masks:
            if mask.shape != plane[inside].shape[:2]:
                mask = cv2.resize(mask, plane[inside].shape[1::-1], interpolation=cv2.INTER_NEAREST)
            cv2.copyTo(original[inside], mask, plane[inside])


def _slices(edges: Window, step: int) -> tuple[slice, slice]:
    """`step` is the pixels a side that share one of a plane's values."""
    return slice(edges.top // step, edges.bottom // step), slice(edges.left // step, edges.right // step)
