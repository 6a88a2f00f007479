"""A frame as the CPU's and the GPU's kernels take it."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Layout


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


def frame_struct(
    layout: Layout, size: Size, planes: Sequence[tuple[int, int]], rgb_to_yuv: NDArray[np.float64]
) -> FrameStruct:
    """Each plane is an address and a pitch in bytes. `rgb_to_yuv` is as in `Frame`."""
    addresses, pitches = zip(*planes, strict=True)
    return FrameStruct(
        addresses,
        pitches,
        layout,
        size.width,
        size.height,
        *_matrices(np.asarray(rgb_to_yuv, float).tobytes()),
    )


@lru_cache
def _matrices(rgb_to_yuv: bytes) -> tuple[object, ...]:
    """Inverting one for each frame would take a tenth as long as applying its maps."""
    forward = np.frombuffer(rgb_to_yuv).reshape(4, 4)
    return tuple(
        (ctypes.c_float * 12)(*matrix[:3].ravel().tolist()) for matrix in (np.linalg.inv(forward), forward)
    )
