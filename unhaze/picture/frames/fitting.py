"""A frame at another size."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Frame, Plane


def fitted(frame: Frame, size: Size, pixel_aspect: Fraction = Fraction(1)) -> Frame:
    """Letterboxed: with black bars where its shape differs. A YUV frame needs a size whose sides are even."""
    if (frame.size, frame.pixel_aspect) == (size, pixel_aspect):
        return frame
    frame, unit = frame.canonical(), 2 if frame.is_yuv else 1
    shape = frame.size.width * frame.pixel_aspect / pixel_aspect, Fraction(frame.size.height)
    scale = min(size.width / shape[0], size.height / shape[1])
    width, height = (unit * max(1, round(side * scale / unit)) for side in shape)
    left, top = (spare // (2 * unit) * unit for spare in (size.width - width, size.height - height))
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
    return replace(frame.reshaped(*planes), pixel_aspect=pixel_aspect, alpha=alpha)
