"""The steps for a frame in host memory: by the CPU's vector kernels, or by their definitions."""

from collections.abc import Sequence

import numpy as np

from unhaze.base.info import Size
from unhaze.kernels import cpu
from unhaze.picture.accelerators.denoisers import ComparisonStruct, PlaneDenoiser, Planes, VectorDenoiser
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
from unhaze.picture.colour import transform
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Floats, Frame, Layout, Plane, shrink
from unhaze.picture.maps import Maps, fit
from unhaze.picture.pixels import sampled

_UNUSED = np.eye(4)  # the matrix of a frame that is not YUV


class NumpySteps:
    """The definitions, on a frame's planes. They run where the kernels are missing."""

    fit = staticmethod(fit)

    def shrink(self, frame: Frame, size: Size) -> Array:
        return _floats(shrink(frame, size).transpose(2, 0, 1)[None])

    def sample(self, frame: Frame, size: Size) -> Array:
        """`pixels.sampled`, as RGB."""
        channels = (np.atleast_3d(plane).transpose(2, 0, 1)[None] for plane in frame.planes)
        levels = _floats(np.concatenate([sampled(part, size) for part in channels], 1))
        if frame.is_yuv:
            return transform(levels, frame.yuv_to_rgb)
        return levels[:, :: 1 if frame.rgb else -1] * np.float32(1 / frame.peak)

    def apply(
        self, maps: Maps, frame: Frame, strength: float = 1.0, filter: NoiseFilter | None = None
    ) -> Frame:
        result = self._applied(maps, frame, strength)
        if filter:
            filter(PlaneDenoiser(), Planes(result.planes, result.peak), result.size)
        return result

    def _applied(self, maps: Maps, frame: Frame, strength: float) -> Frame:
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
        return self._resize("cpu_shrink", _struct(frame), size)

    def sample(self, frame: Frame, size: Size) -> Array:
        frame = _with_packed_rows(frame)
        return self._resize("cpu_sample", _struct(frame), size)

    def shrink_planes(self, rgb: Sequence[Plane], size: Size) -> Array:
        """`shrink` for planes R, G and B, of a type in `PLANAR` and with `has_packed_rows`."""
        return self._resize("cpu_shrink", _planar_struct(rgb), size)

    def sample_planes(self, rgb: Sequence[Plane], size: Size) -> Array:
        return self._resize("cpu_sample", _planar_struct(rgb), size)

    def fit(self, hazy: Array, output: Array, radius: int, eps: float) -> Maps:
        if hazy.shape != output.shape:
            raise ValueError(f"the network turned {hazy.shape} into {output.shape}")
        gain, offset = np.empty((2, 1, *hazy.shape[1:]), np.float32)
        self._library.run(
            "cpu_fit", (*hazy.shape[2:], radius), eps, _floats(hazy), _floats(output), gain, offset
        )
        return Maps(gain, offset)

    def apply(
        self, maps: Maps, frame: Frame, strength: float = 1.0, filter: NoiseFilter | None = None
    ) -> Frame:
        frame, result = _with_packed_rows(frame), frame.empty_like()
        self._apply(
            maps, strength, _struct(frame), _struct(result), Planes(result.planes, result.peak), filter
        )
        return result

    def apply_planes(
        self,
        maps: Maps,
        rgb: Sequence[Plane],
        target: Sequence[Plane],
        strength: float,
        filter: NoiseFilter | None = None,
    ) -> None:
        """`apply` for such planes. Floats are clipped, but not rounded."""
        picture = Planes(target, 255 if target[0].dtype == np.uint8 else 1)
        self._apply(maps, strength, _planar_struct(rgb), _planar_struct(target), picture, filter)

    def _resize(self, name: str, source: FrameStruct, size: Size) -> Array:
        picture = np.empty((1, 3, size.height, size.width), np.float32)
        self._library.run(name, (size.height, size.width, source), picture)
        return picture

    def _apply(
        self,
        maps: Maps,
        strength: float,
        source: FrameStruct,
        target: FrameStruct,
        picture: Planes,
        filter: NoiseFilter | None,
    ) -> None:
        """`picture` is the target too."""

        def write(comparison: ComparisonStruct | None) -> None:
            planes = planes_of(maps)
            self._library.run(
                "cpu_apply",
                (maps_struct(maps, planes.ctypes.data, strength), source, comparison),
                target,
                FORMULA,
            )

        if filter:
            filter(VectorDenoiser(self._library, write), picture, picture.size)
        else:
            write(None)


def cpu_steps() -> VectorSteps | NumpySteps:
    library = cpu.load()
    return VectorSteps(library) if library else NumpySteps()


def has_packed_rows(plane: Plane) -> bool:
    """The kernels take padded rows, such as a decoder's or a crop's, but no gaps within a row."""
    row = plane[0]
    return row.flags.c_contiguous and row.nbytes <= plane.strides[0] < 1 << 31


def _with_packed_rows(frame: Frame) -> Frame:
    if all(map(has_packed_rows, frame.planes)):
        return frame
    return frame.with_planes(*(plane if has_packed_rows(plane) else plane.copy() for plane in frame.planes))


def _struct(frame: Frame) -> FrameStruct:
    return frame_struct(frame.layout, frame.size, _places(frame.planes), frame.rgb_to_yuv)


def _planar_struct(rgb: Sequence[Plane]) -> FrameStruct:
    return frame_struct(PLANAR[rgb[0].dtype], Size(*rgb[0].shape[::-1]), _places(rgb), _UNUSED)


def _places(planes: Sequence[Plane]) -> list[tuple[int, int]]:
    return [(plane.ctypes.data, plane.strides[0]) for plane in planes]


def _floats(array: Array) -> Floats:
    return np.ascontiguousarray(array, np.float32)
