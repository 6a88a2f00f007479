"""Frames, maps and the formula's constants, as the CPU's and the GPU's kernels take them."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from unhaze.base.info import Size
from unhaze.picture.colour import LUMA
from unhaze.picture.formula import FADE, SHOULDER, TOE, WHITE
from unhaze.picture.frames.frame import Floats
from unhaze.picture.maps import Maps

# `unhaze_formula`.
FORMULA = (ctypes.c_float * 7)(*LUMA, TOE, WHITE, SHOULDER, FADE)
# The values of `unhaze_layout` that no `Frame` has: planes R, G and B, of each type.
PLANAR = {np.dtype(np.uint8): 6, np.dtype(np.float32): 7}


class FrameStruct(ctypes.Structure):
    """`unhaze_frame`."""

    _fields_ = (
        ("planes", ctypes.c_void_p * 3),
        ("pitches", ctypes.c_int32 * 3),
        ("layout", ctypes.c_int32),
        ("width", ctypes.c_int32),
        ("height", ctypes.c_int32),
        ("to_rgb", ctypes.c_float * 12),
        ("to_yuv", ctypes.c_float * 12),
    )


class MapsStruct(ctypes.Structure):
    """`unhaze_maps`."""

    _fields_ = (
        ("gain", ctypes.c_void_p),
        ("offset", ctypes.c_void_p),
        ("luma_gain", ctypes.c_void_p),
        ("height", ctypes.c_int32),
        ("width", ctypes.c_int32),
        ("tone", ctypes.c_float),
        ("strength", ctypes.c_float),
    )


def planes_of(maps: Maps) -> Floats:
    """One picture's maps as (planes, height, width), for `maps_struct`."""
    planes = np.empty((6 if maps.tone is None else 5, *maps.offset.shape[2:]), np.float32)
    planes[:3], planes[3:] = maps.offset, maps.gain
    if maps.tone is not None:
        planes[4:] = maps.luma_gain
    return planes


def maps_struct(maps: Maps, address: int, strength: float) -> MapsStruct:
    """`address` is where the kernel finds their `planes_of`."""
    height, width = maps.offset.shape[2:]
    plane = 4 * height * width
    luma_gain, tone = (None, 0) if maps.tone is None else (address + 4 * plane, maps.tone.item())
    return MapsStruct(address + 3 * plane, address, luma_gain, height, width, tone, strength)


def frame_struct(
    layout: int, size: Size, planes: Sequence[tuple[int, int]], rgb_to_yuv: NDArray[np.float64]
) -> FrameStruct:
    """Each plane is an address and a pitch in bytes. `rgb_to_yuv` is as in `Frame`."""
    struct = FrameStruct.from_buffer_copy(_format(layout, size, np.asarray(rgb_to_yuv, float).tobytes()))
    for index, place in enumerate(planes):
        struct.planes[index], struct.pitches[index] = place
    return struct


@lru_cache
def _format(layout: int, size: Size, rgb_to_yuv: bytes) -> FrameStruct:
    """With no planes. Inverting the matrix for each frame would take a tenth as long as applying its maps."""
    forward = np.frombuffer(rgb_to_yuv).reshape(4, 4)
    to_rgb, to_yuv = (tuple(matrix[:3].ravel().tolist()) for matrix in (np.linalg.inv(forward), forward))
    return FrameStruct(layout=layout, width=size.width, height=size.height, to_rgb=to_rgb, to_yuv=to_yuv)
