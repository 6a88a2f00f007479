"""Frames as still pictures."""

import io
from pathlib import Path

import numpy as np

from unhaze.base.info import Size
from unhaze.media.containers.patterns import Pattern
from unhaze.media.reading.numbered import NumberedFrame
from unhaze.media.stills import encode_pages, warn_of
from unhaze.media.stills.still import Still, Tags, colour_codes
from unhaze.picture.frames.fitting import fitted
from unhaze.picture.frames.frame import Frame, check_size, to_bgr


class PictureEncoder:
    """Says once, and not for each frame, what the pattern's format cannot hold."""

    def __init__(self, pattern: Pattern) -> None:
        self._name = Path(str(pattern))
        self._said: set[str] = set()

    def encode(self, frame: Frame) -> bytes:
        left_out = encode_pages([_as_still(frame)], self._name, file := io.BytesIO())
        if isinstance(frame, NumberedFrame) and frame.size != frame.still.frame.size:
            left_out |= dict.fromkeys(frame.still.tag_parts)
        warn_of({part: kind for part, kind in left_out.items() if part not in self._said}, self._name)
        self._said.update(left_out)
        return file.getvalue()


def _as_still(frame: Frame) -> Still:
    if isinstance(frame, NumberedFrame) and frame.size == frame.still.frame.size:
        return frame.still.showing(frame)
    square = Size(round(frame.size.width * frame.pixel_aspect), frame.size.height)
    check_size(square, "a picture has square pixels")
    frame = fitted(frame.with_planes(to_bgr(frame)), square)
    bgr, alpha = frame.planes[0], frame.alpha
    if frame.deep and alpha is not None:
        alpha = (alpha * (65535 / 1023)).round().astype(np.uint16)
    colour = frame.colour
    # Standard definition's primaries are so near sRGB's that players, too, take them for those.
    codes = None if colour.primaries in (5, 6) else colour_codes(colour.primaries, colour.transfer)
    return Still(Frame((bgr,)), "PNG", alpha, tags=Tags(colour_codes=codes))
