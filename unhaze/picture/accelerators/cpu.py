"""Shrink, fit and apply for a frame in host memory: by the CPU's vector kernels, or by their definitions."""

from collections.abc import Sequence

import numpy as np

from unhaze.base.info import Size
from unhaze.kernels import cpu
from unhaze.picture.accelerators.native import (
    FORMULA,
    PLANAR,
    FrameStruct,
    frame_struct,
    maps_struct,
    planes_of,
)
from unhaze.picture.apply import apply, apply_yuv
from unhaze.picture.arrays import Array
from unhaze.picture.frames.frame import Floats, Frame, Layout, Plane, shrink
from unhaze.picture.maps import Maps, fit


class NumpySteps:
    """The definitions, on a frame's planes. They run where the kernels are missing."""

    fit = staticmethod(fit)

    def shrink(self, frame: Frame, size: Size) -> Array:
        return _floats(shrink(frame, size).transpose(2, 0, 1)[None])

    def apply(self, maps: Maps, frame: Frame, strength: float = 1.0) -> Frame:
        def levels(values: Floats) -> Plane:
            return values.clip(0, frame.peak).round().astype(frame.planes[0].dtype, order="C")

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
        frame = _with_packed_rows(frame)
        return self._shrink(_struct(frame), size)

    def shrink_planes(self, rgb: Sequence[Plane], size: Size) -> Array:
        """`shrink` for planes R, G and B, of a type in `PLANAR` and with `has_packed_rows`."""
        return self._shrink(_planar_struct(rgb), size)

    def fit(self, hazy: Array, output: Array, radius: int, eps: float) -> Maps:
        if hazy.shape != output.shape:
            raise ValueError(f"the network turned {hazy.shape} into {output.shape}")
        gain, offset = np.empty((2, 1, *hazy.shape[1:]), np.float32)
        self._call("cpu_fit", (*hazy.shape[2:], radius), eps, _floats(hazy), _floats(output), gain, offset)
        return Maps(gain, offset)

    def apply(self, maps: Maps, frame: Frame, strength: float = 1.0) -> Frame:
        frame, result = _with_packed_rows(frame), frame.empty_like()
        self._apply(maps, _struct(frame), _struct(result), strength)
        return result

    def apply_planes(
        self, maps: Maps, rgb: Sequence[Plane], target: Sequence[Plane], strength: float
    ) -> None:
        """`apply` for such planes. Floats are clipped, but not rounded."""
        self._apply(maps, _planar_struct(rgb), _planar_struct(target), strength)

    def _shrink(self, source: FrameStruct, size: Size) -> Array:
        picture = np.empty((1, 3, size.height, size.width), np.float32)
        self._call("cpu_shrink", (size.height, size.width, source), picture)
        return picture

    def _apply(self, maps: Maps, source: FrameStruct, target: FrameStruct, strength: float) -> None:
        planes = planes_of(maps)
        self._call("cpu_apply", (maps_struct(maps, planes.ctypes.data, strength), source), target, FORMULA)

    def _call(self, name: str, leading: tuple[object, ...], *others: object) -> None:
        workspace = np.empty(self._library.workspace_size(name, *leading), np.uint8)
        self._library.call(name, *leading, *others, workspace)


def cpu_steps() -> VectorSteps | NumpySteps:
    library = cpu.load()
    return VectorSteps(library) if library else NumpySteps()


def has_packed_rows(plane: Plane) -> bool:
    """The kernels take padded rows, such as a decoder's or a crop's, but no gaps within a row."""
    return plane[0].flags.c_contiguous and plane[0].nbytes <= plane.strides[0] < 1 << 31


def _with_packed_rows(frame: Frame) -> Frame:
    return frame.with_planes(*(plane if has_packed_rows(plane) else plane.copy() for plane in frame.planes))


def _struct(frame: Frame) -> FrameStruct:
    return frame_struct(frame.layout, frame.size, _places(frame.planes), frame.rgb_to_yuv)


def _planar_struct(rgb: Sequence[Plane]) -> FrameStruct:
    return frame_struct(PLANAR[rgb[0].dtype], Size(*rgb[0].shape[::-1]), _places(rgb), np.eye(4))


def _places(planes: Sequence[Plane]) -> list[tuple[int, int]]:
    return [(plane.ctypes.data, plane.strides[0]) for plane in planes]


def _floats(array: Array) -> Floats:
    return np.ascontiguousarray(array, np.float32)
