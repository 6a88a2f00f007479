"""Shrink, fit and apply for a frame in host memory: by the CPU's vector kernels, or by their definitions."""

import numpy as np

from unhaze.base.info import Size
from unhaze.kernels import cpu
from unhaze.picture.accelerators.native import FrameStruct, frame_struct
from unhaze.picture.apply import apply, apply_yuv
from unhaze.picture.arrays import Array
from unhaze.picture.frames.frame import Floats, Frame, Layout, Plane, shrink, to_bgr, to_yuv
from unhaze.picture.maps import Maps, fit


class NumpySteps:
    """The definitions, on a frame's planes. They run where the kernels are missing."""

    fit = staticmethod(fit)

    def shrink(self, frame: Frame, size: Size) -> Array:
        return _floats(shrink(frame, size).transpose(2, 0, 1)[None])

    def apply(self, maps: Maps, frame: Frame, strength: float = 1.0) -> Frame:
        def levels(values: Floats) -> Plane:
            return values.clip(0, frame.peak).round().astype(frame.planes[0].dtype, order="C")

        if frame.is_yuv and maps.tone is not None:
            result = to_yuv(self.apply(maps, frame.with_planes(to_bgr(frame)), strength))
            return frame.with_planes(
                result[0], *([np.dstack(result[1:])] if frame.layout == Layout.NV12 else result[1:])
            )
        if not frame.is_yuv:
            order = slice(None, None, 1 if frame.rgb else -1)
            rgb = frame.planes[0].transpose(2, 0, 1)[None, order] / np.float32(frame.peak)
            return frame.with_planes(
                levels(frame.peak * apply(maps, rgb, strength)[0, order].transpose(1, 2, 0))
            )
        y, *uv = frame.canonical().planes
        y, uv = apply_yuv(maps, _floats([[y]]), _floats([uv]), frame.yuv_to_rgb, frame.rgb_to_yuv, strength)
        chroma = [np.dstack(uv[0])] if frame.layout == Layout.NV12 else uv[0]
        return frame.with_planes(levels(y[0, 0]), *map(levels, chroma))


class VectorSteps:
    """The same to within one level, without the GIL. Any number of threads may share it."""

    def __init__(self, library: cpu.CpuLibrary) -> None:
        self._library = library

    def shrink(self, frame: Frame, size: Size) -> Array:
        frame, picture = _with_packed_rows(frame), np.empty((1, 3, size.height, size.width), np.float32)
        self._call("cpu_shrink", (size.height, size.width, _struct(frame)), picture)
        return picture

    def fit(self, hazy: Array, output: Array, radius: int, eps: float) -> Maps:
        if hazy.shape != output.shape:
            raise ValueError(f"the network turned {hazy.shape} into {output.shape}")
        gain, offset = np.empty((2, 1, *hazy.shape[1:]), np.float32)
        self._call("cpu_fit", (*hazy.shape[2:], radius), eps, _floats(hazy), _floats(output), gain, offset)
        return Maps(gain, offset)

    def apply(self, maps: Maps, frame: Frame, strength: float = 1.0) -> Frame:
        if maps.tone is not None:
            return NumpySteps().apply(maps, frame, strength)
        frame, result = _with_packed_rows(frame), frame.empty_like()
        gain, offset = _floats(maps.gain), _floats(maps.offset)
        if gain.shape != offset.shape:
            gain = _floats(np.broadcast_to(gain, offset.shape))
        self._call("cpu_apply", (*gain.shape[2:], _struct(frame)), _struct(result), gain, offset, strength)
        return result

    def _call(self, name: str, leading: tuple[object, ...], *others: object) -> None:
        workspace = np.empty(self._library.workspace_size(name, *leading), np.uint8)
        self._library.call(name, *leading, *others, workspace)


def cpu_steps() -> VectorSteps | NumpySteps:
    library = cpu.load()
    return VectorSteps(library) if library else NumpySteps()


def _struct(frame: Frame) -> FrameStruct:
    planes = [(plane.ctypes.data, plane.strides[0]) for plane in frame.planes]
    return frame_struct(frame.layout, frame.size, planes, frame.rgb_to_yuv)


def _with_packed_rows(frame: Frame) -> Frame:
    """The kernels take padded rows, such as a decoder's or a crop's, but no gaps within a row."""

    def usable(plane: Plane) -> bool:
        return plane[0].flags.c_contiguous and plane[0].nbytes <= plane.strides[0] < 1 << 31

    return frame.with_planes(*(plane if usable(plane) else plane.copy() for plane in frame.planes))


def _floats(array: Array) -> Floats:
    return np.ascontiguousarray(array, np.float32)
