"""Shrink, fit and apply on the CPU's vector kernels, which run without the GIL."""

import numpy as np

from unhaze.base.info import Size
from unhaze.kernels.cpu import CpuLibrary
from unhaze.picture.frames.frame import Floats, Frame, Plane
from unhaze.picture.frames.native import FrameStruct, frame_struct
from unhaze.runtime.dehaze.maps import Maps


class VectorSteps:
    """What `ReferenceSteps` computes, to within one level. Any number of threads may share it."""

    def __init__(self, library: CpuLibrary) -> None:
        self._library = library

    def shrink(self, frame: Frame, size: Size) -> Floats:
        frame, picture = _with_packed_rows(frame), np.empty((3, size.height, size.width), np.float32)
        self._call("cpu_shrink", (size.height, size.width, _struct(frame)), picture)
        return picture

    def fit(self, hazy: Floats, output: Floats, radius: int, eps: float) -> Maps:
        if hazy.shape != output.shape:
            raise ValueError(f"the network turned {hazy.shape} into {output.shape}")
        gain, offset = np.empty((2, *hazy.shape[1:], 3), np.float32)
        self._call("cpu_fit", (*hazy.shape[1:], radius), eps, _floats(hazy), _floats(output), gain, offset)
        return Maps(gain, offset)

    def apply(self, maps: Maps, frame: Frame) -> Frame:
        frame, result = _with_packed_rows(frame), frame.empty_like()
        sizes = (*maps.gain.shape[:2], _struct(frame))
        self._call("cpu_apply", sizes, _struct(result), _floats(maps.gain), _floats(maps.offset))
        return result

    def _call(self, name: str, leading: tuple[object, ...], *others: object) -> None:
        workspace = np.empty(self._library.workspace_size(name, *leading), np.uint8)
        self._library.call(name, *leading, *others, workspace)


def _struct(frame: Frame) -> FrameStruct:
    planes = [(plane.ctypes.data, plane.strides[0]) for plane in frame.planes]
    return frame_struct(frame.layout, frame.size, planes, frame.rgb_to_yuv)


def _with_packed_rows(frame: Frame) -> Frame:
    """The kernels take padded rows, such as a decoder's or a crop's, but no gaps within a row."""

    def usable(plane: Plane) -> bool:
        return plane[0].flags.c_contiguous and plane[0].nbytes <= plane.strides[0] < 1 << 31

    return frame.with_planes(*(plane if usable(plane) else plane.copy() for plane in frame.planes))


def _floats(array: Floats) -> Floats:
    return np.ascontiguousarray(array, np.float32)
