"""A frame at another size."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Frame, Plane


def fitted(frame: Frame, size: Size) -> Frame:
    """With square pixels, and black bars where its shape differs. Both sides of `size` are even."""
    if frame.size == size and frame.pixel_aspect == 1:
        return frame
    frame = frame.canonical()
    shape = frame.size.width * frame.pixel_aspect, Fraction(frame.size.height)
    scale = min(size.width / shape[0], size.height / shape[1])
    width, height = (max(2, 2 * round(side * scale / 2)) for side in shape)
    left, top = (size.width - width) // 4 * 2, (size.height - height) // 4 * 2
    margins = top, size.height - height - top, left, size.width - width - left
    # Averaging is several times slower, and needed only where interpolation would skip pixels.
    method = cv2.INTER_AREA if 2 * width < frame.size.width or scale < 0.5 else cv2.INTER_LINEAR

    def fit(plane: Plane, step: int, bars: float) -> Plane:
        inner = cv2.resize(plane, (width // step, height // step), interpolation=method)
        above, below, before, after = (margin // step for margin in margins)
        return cv2.copyMakeBorder(inner, above, below, before, after, cv2.BORDER_CONSTANT, value=[bars] * 3)

    black = np.round(frame.rgb_to_yuv[:3, 3]) if frame.is_yuv else [0]
    planes = (fit(plane, 2 if index else 1, black[index]) for index, plane in enumerate(frame.planes))
    alpha = None if frame.alpha is None else fit(frame.alpha, 1, 0)
    return replace(frame.reshaped(*planes), pixel_aspect=Fraction(1), alpha=alpha)
