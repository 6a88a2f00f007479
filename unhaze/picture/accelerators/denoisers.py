"""The `Denoiser` for planes of samples, in place: in NumPy, and by the CPU's or the GPU's kernels."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from unhaze.base.info import Size
from unhaze.kernels import Library, cpu
from unhaze.kernels.device import Device, Stream
from unhaze.picture.accelerators.device_frames import DeviceFrame
from unhaze.picture.arrays import Array
from unhaze.picture.denoise import Denoiser
from unhaze.picture.frames.frame import Plane


class Planes(NamedTuple):
    """The first has the picture's size. With `on_device`, the arrays give only their shapes and type."""

    arrays: Sequence[Plane]
    peak: float
    on_device: DeviceFrame | None = None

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


class PlaneDenoiser(Denoiser):
    """By the definition, where the kernels are missing. Subsampled chroma has no say in what moves."""

    def compare(self, picture: Planes, before: Planes, block: Size) -> tuple[Array, Array]:
        first = picture.arrays[0]
        whole = [index for index, plane in enumerate(picture.arrays) if len(plane) == len(first)]
        shift, spread = reduce(np.add, (self._compare(picture, before, index, block) for index in whole))
        return shift / len(whole), spread / len(whole)

    def hold(self, picture: Planes, before: Planes, weight: Array, limit: Array, block: Size) -> Planes:
        blocks = np.array([weight, limit * picture.peak], np.float32)
        for index in range(len(picture.arrays)):
            self._hold(picture, before, index, block, blocks)
        return picture

    def _compare(self, picture: Planes, before: Planes, index: int, block: Size) -> Array:
        now, earlier = (_levels(one.arrays[index]) for one in (picture, before))
        return np.array(super().compare(now, earlier, picture.block_of(index, block))) / picture.peak

    def _hold(self, picture: Planes, before: Planes, index: int, block: Size, blocks: Array) -> None:
        plane, own = picture.arrays[index], picture.block_of(index, block)
        held = super().hold(_levels(plane), _levels(before.arrays[index]), blocks[0], blocks[1], own)
        plane[...] = (held if plane.dtype.kind == "f" else held.round()).reshape(plane.shape)


class _KernelDenoiser(PlaneDenoiser, ABC):
    @abstractmethod
    def _call(self, name: str, planes: _PlanesStruct, blocks: Array, *, writes: bool) -> None:
        """`blocks` holds the kernel's two arrays, which it `writes` or reads."""

    def _compare(self, picture: Planes, before: Planes, index: int, block: Size) -> Array:
        planes = _struct(picture, before, index, block)
        shape = planes.height // planes.block_height, planes.width // planes.block_width
        self._call("compare_blocks", planes, sums := np.empty((2, 1, 1, *shape), np.float32), writes=True)
        return sums / (planes.block_width * planes.block_height * picture.peak)

    def _hold(self, picture: Planes, before: Planes, index: int, block: Size, blocks: Array) -> None:
        self._call("hold_still", _struct(picture, before, index, block), blocks, writes=False)


class VectorDenoiser(_KernelDenoiser):
    def __init__(self, library: Library) -> None:
        self._library = library

    def _call(self, name: str, planes: _PlanesStruct, blocks: Array, *, writes: bool) -> None:
        workspace = np.empty(self._library.workspace_size(f"cpu_{name}", planes), np.uint8)
        self._library.call(f"cpu_{name}", planes, *blocks, workspace)


class GpuDenoiser(_KernelDenoiser):
    """Only the blocks go to the host and back."""

    def __init__(self, library: Library, device: Device, stream: Stream) -> None:
        self._library, self._device, self._stream = library, device, stream

    def _call(self, name: str, planes: _PlanesStruct, blocks: Array, *, writes: bool) -> None:
        stream, size = self._stream, blocks.nbytes
        staging, buffer = self._device.allocate_pinned(size), self._device.allocate(size)
        if not writes:
            staging.view(np.float32)[:] = blocks.ravel()
            stream.copy(buffer, staging)
        stream.keep(planes)
        self._library.call(name, planes, buffer.address, buffer.address + size // 2, stream.handle)
        if writes:
            stream.copy(staging, buffer)
            stream.finish()
            blocks[...] = staging.view(np.float32).reshape(blocks.shape)


def cpu_denoiser() -> PlaneDenoiser:
    library = cpu.load()
    return VectorDenoiser(library) if library else PlaneDenoiser()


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
