"""How a caller's array holds a picture, and the way from there to a `Frame` and back."""

from dataclasses import replace
from typing import Literal, cast, get_args

import cv2
import numpy as np

from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.picture.arrays import Array
from unhaze.picture.frames.frame import Colour, Frame, Layout, Plane, as_block, to_bgr, to_yuv

Format = Literal["bgr", "rgb", "gray", "nv12", "i420"]
YUV = ("nv12", "i420")
# Limited range, with the matrix that a player would take for the size.
UNTAGGED = Colour(matrix=2)


def check_format(format: Format) -> Format:
    """In lower case."""
    if (lower := str(format).lower()) not in get_args(Format):
        raise InputError(f"format {format!r} is none of {', '.join(map(repr, get_args(Format)))}")
    return cast(Format, lower)


def to_frame(array: Plane, format: Format) -> Frame:
    """`array` has its channels last, or none. It is uint8, or uint16 unless it is YUV."""
    array = np.ascontiguousarray(array)
    if format == "gray":
        return Frame((cv2.cvtColor(array, cv2.COLOR_GRAY2BGR),))
    if format == "rgb" and array.dtype == np.uint16:
        return Frame((cv2.cvtColor(array, cv2.COLOR_RGB2BGR),))
    if format not in YUV:
        return Frame((array,), rgb=format == "rgb")
    return Frame(yuv_planes(array, format), UNTAGGED)


def yuv_planes(array: Array, format: Format) -> tuple[Array, ...]:
    """Views of a contiguous array or tensor."""
    height, width = len(array) * 2 // 3, array.shape[1]
    y, chroma = array[:height], array[height:]
    if format == "nv12":
        return y, chroma.reshape(height // 2, width // 2, 2)
    return y, *chroma.reshape(2, height // 2, width // 2)


def to_array(frame: Frame, format: Format) -> Plane:
    """It may be the frame's own memory."""
    if format in YUV:
        width, height = frame.size
        if width % 2 or height % 2:
            raise InputError(f"format {format!r} cannot hold {frame.size}, which has an odd side; use 'rgb'")
        # An array has no tags, so it must mean the same whatever its source was.
        if not np.array_equal(frame.rgb_to_yuv, replace(frame, colour=UNTAGGED).rgb_to_yuv):
            frame = Frame((to_bgr(frame),), UNTAGGED)
        wanted = Layout.NV12 if format == "nv12" else Layout.I420
        if frame.layout == wanted and (block := as_block(frame.planes)) is not None:
            return block.reshape(-1, width)
        y, u, v = to_yuv(frame)
        chroma = cv2.merge([u, v]) if format == "nv12" else np.stack([u, v])
        return np.concatenate([y, chroma.reshape(-1, width)])
    if frame.rgb and format == "rgb":
        return frame.planes[0]
    bgr = to_bgr(frame)
    if format == "bgr":
        return bgr
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB if format == "rgb" else cv2.COLOR_BGR2GRAY)


def own_array(frame: Frame, format: Format) -> Plane:
    """One that the caller may draw on, while the frame is shared."""
    array = to_array(frame, format)
    return array.copy() if np.may_share_memory(array, frame.planes[0]) else array


def size_of(shape: tuple[int, ...], format: Format) -> Size:
    """Of the picture in an array that `to_frame` takes."""
    return Size(shape[1], shape[0] * 2 // 3 if format in YUV else shape[0])
