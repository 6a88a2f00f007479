"""Applying maps, which were estimated on a frame as it is displayed, to its HDR signal."""

from collections.abc import Callable

import numpy as np

from unhaze.picture.frames.frame import Frame
from unhaze.picture.frames.hdr import from_gamma, to_gamma, white_of
from unhaze.runtime.dehaze.maps import Maps


def apply_as_displayed(apply: Callable[[Maps, Frame], Frame], maps: Maps, frame: Frame) -> Frame:
    """The maps know nothing above white, so a lamp or the sun keeps what it has beyond that, and no more."""
    picture, white = to_gamma(frame), white_of(frame)
    level = np.uint16(white * 65535)
    before = np.minimum(picture, level)
    (after,) = apply(Maps(maps.gain, white * maps.offset), Frame((before,))).planes
    picture -= before
    picture += np.minimum(after, level, out=before)
    return from_gamma(picture, frame)
