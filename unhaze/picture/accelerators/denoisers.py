"""The `Denoiser` for planes of samples, in place: in NumPy, and by the CPU's or the GPU's kernels."""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unhaze.base.info import Size
from unhaze.kernels import Library
from unhaze.kernels.cpu import CpuLibrary
from unhaze.kernels.device import Device, Stream
from unhaze.picture.accelerators.device_frames import DeviceFrame
from unhaze.picture.arrays import Array
from unhaze.picture.denoise import Denoiser
from unhaze.picture.frames.frame import Plane, aligned_like


class Planes(NamedTuple):
    """The first has the picture's size. With `on_device`, the arrays give only their shapes and type."""

    arrays: Sequence[Plane]
    peak: float
    on_device: DeviceFrame | None = None

    @property
    def size(self) -> Size:
        return Size(*self.arrays[0].shape[1::-1])

    @property
    def whole(self) -> list[int]:
        """The planes that have a say in what moves: all but subsampled chroma."""
        return [index for index, plane in enumerate(self.arrays) if len(plane) == len(self.arrays[0])]

    def address_and_pitch(self, index: int) -> tuple[int, int]:
        if self.on_device:
            return self.on_device.struct.planes[index], self.on_device.struct.pitches[index]
        return self.arrays[index].ctypes.data, self.arrays[index].strides[0]

    def block_of(self, index: int, block: Size) -> Size:
        """In samples of one plane."""
        plane, (height, width) = self.arrays[index], self.arrays[0].shape[:2]
        return Size(block.width * plane[0].size // width, block.height * len(plane) // height)


class _PlanesStruct(ctypes.Structure):
    """`unhaze_planes`."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("now", "before")),
        *((name, ctypes.c_int32) for name in ("pitch", "before_pitch", "sample_bytes", "width", "height")),
        *((name, ctypes.c_int32) for name in ("block_width", "block_height")),
    )


class ComparisonStruct(ctypes.Structure):
    """`unhaze_comparison`."""

    _fields_ = (
        ("planes", _PlanesStruct * 3),
        ("count", ctypes.c_int32),
        ("shift", ctypes.c_void_p),
        ("spread", ctypes.c_void_p),
    )


class PlaneDenoiser(Denoiser):
    """By the definition, where the kernels are missing.

    It remembers a copy, which each frame overwrites, so that the picture is its caller's to draw on.
    """

    def keep(self, picture: Planes) -> Planes:
        copies = [*map(aligned_like, picture.arrays)]
        for copy, plane in zip(copies, picture.arrays, strict=True):
            copy[...] = plane
        return Planes(copies, picture.peak)

    def compare(self, picture: Planes, before: Planes, block: Size) -> tuple[Array, Array]:
        now, earlier = (
            np.concatenate([_levels(one.arrays[index]) for index in picture.whole], 1)
            for one in (picture, before)
        )
        shift, spread = super().compare(now, earlier, picture.block_of(0, block))
        return shift / picture.peak, spread / picture.peak

    def hold(self, picture: Planes, before: Planes, weight: Array, limit: Array, block: Size) -> Planes:
        if not all(plane.flags.writeable for plane in before.arrays):  # as Ray and joblib unpickle them
            before = before._replace(arrays=[plane.copy() for plane in before.arrays])
        blocks = np.array([weight, limit * picture.peak], np.float32)
        for index in range(len(picture.arrays)):
            self._hold(picture, before, index, block, blocks)
        return before

    def _hold(self, picture: Planes, before: Planes, index: int, block: Size, blocks: Array) -> None:
        plane, own = picture.arrays[index], picture.block_of(index, block)
        held = super().hold(_levels(plane), _levels(before.arrays[index]), blocks[0], blocks[1], own)
        plane[...] = (held if plane.dtype.kind == "f" else held.round()).reshape(plane.shape)
        before.arrays[index][...] = plane


class VectorDenoiser(PlaneDenoiser):
    """For a picture that is yet to be written. `write` does that, and makes a comparison on the way."""

    def __init__(self, library: CpuLibrary, write: Callable[[ComparisonStruct | None], None]) -> None:
        self._library, self._write = library, write

    def keep(self, picture: Planes) -> Planes:
        self._write(None)
        return super().keep(picture)

    def compare(self, picture: Planes, before: Planes, block: Size) -> tuple[Array, Array]:
        planes = tuple(_struct(picture, before, index, block) for index in picture.whole)
        sums = _empty_sums(planes[0])
        address = sums.ctypes.data
        self._write(ComparisonStruct(planes, len(planes), address, address + sums.nbytes // 2))
        return _means(sums, planes, picture.peak)

    def _hold(self, picture: Planes, before: Planes, index: int, block: Size, blocks: Array) -> None:
        self._library.run("cpu_hold_still", (_struct(picture, before, index, block),), blocks[0], blocks[1])


class GpuDenoiser(Denoiser):
    """Only the blocks go to the host and back. It remembers the picture itself, which stays on the GPU."""

    def __init__(self, library: Library, device: Device, stream: Stream) -> None:
        self._library, self._device, self._stream = library, device, stream

    def compare(self, picture: Planes, before: Planes, block: Size) -> tuple[Array, Array]:
        planes = [_struct(picture, before, index, block) for index in picture.whole]
        sums = _empty_sums(planes[0])
        buffer = self._device.allocate(len(planes) * sums.nbytes)
        for index, plane in enumerate(planes):
            self._queue("compare_blocks", plane, buffer.address + index * sums.nbytes, sums.nbytes)
        staging = self._device.fetch(self._stream, buffer)
        self._stream.finish()
        return _means(staging.view(np.float32).reshape(-1, *sums.shape).sum(0), planes, picture.peak)

    def hold(self, picture: Planes, before: Planes, weight: Array, limit: Array, block: Size) -> Planes:
        blocks = self._device.send(self._stream, np.array([weight, limit * picture.peak], np.float32))
        for index in range(len(picture.arrays)):
            self._queue("hold_still", _struct(picture, before, index, block), blocks.address, blocks.size)
        return picture

    def _queue(self, name: str, planes: _PlanesStruct, address: int, size: int) -> None:
        """The kernel's two arrays of blocks are the halves of that memory."""
        self._stream.keep(planes)
        self._library.call(name, planes, address, address + size // 2, self._stream.handle)


def _empty_sums(planes: _PlanesStruct) -> Array:
    blocks = planes.height // planes.block_height, planes.width // planes.block_width
    return np.empty((2, 1, 1, *blocks), np.float32)


def _means(sums: Array, planes: Sequence[_PlanesStruct], peak: float) -> tuple[Array, Array]:
    sums *= 1 / (len(planes) * planes[0].block_width * planes[0].block_height * peak)
    return sums[0], sums[1]


def _levels(plane: Plane) -> Array:
    return plane.reshape(1, 1, len(plane), -1).astype(np.float32)


def _struct(picture: Planes, before: Planes, index: int, block: Size) -> _PlanesStruct:
    plane, (now, pitch), (earlier, its_pitch) = (
        picture.arrays[index],
        picture.address_and_pitch(index),
        before.address_and_pitch(index),
    )
    sizes = plane.itemsize, plane[0].size, len(plane), *picture.block_of(index, block)
    return _PlanesStruct(now, earlier, pitch, its_pitch, *sizes)
