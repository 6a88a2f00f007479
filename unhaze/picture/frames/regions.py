"""The polygons that the user keeps out of the estimate, as pixels."""

import cv2
import numpy as np

from unhaze.picture.frames.frame import Frame, Plane

Polygon = tuple[tuple[float, float], ...]  # corners as x and y, in fractions of the frame
Regions = tuple[Polygon, ...]

_FRACTION_BITS = 8


def mask_of(regions: Regions, frame: Frame) -> Plane:
    """1 in each pixel whose centre is in a polygon, and in at most two more beyond its edge."""
    width, height = frame.size
    mask = np.zeros((height, width), np.uint8)
    for polygon in regions:  # Drawn together, two would cancel where they overlap.
        corners = (np.multiply(polygon, frame.size) - 0.5) * (1 << _FRACTION_BITS)
        cv2.fillPoly(mask, [corners.round().astype(np.int32)], 1, shift=_FRACTION_BITS)
    if frame.is_yuv:  # Four pixels share their colour, so none of them can be kept without the others.
        blocks = mask[::2, ::2] | mask[1::2, ::2] | mask[::2, 1::2] | mask[1::2, 1::2]
        return blocks.repeat(2, 0).repeat(2, 1)
    return mask
