"""Guided mode for frames that are on the GPU. Each step is queued on a stream."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unhaze.base.info import InferenceSettings, Size
from unhaze.kernels import Library
from unhaze.kernels.device import Buffer, Device, Stream
from unhaze.picture.accelerators.device_frames import DeviceFrame
from unhaze.picture.accelerators.native import FORMULA, MapsStruct, maps_struct, planes_of
from unhaze.picture.arrays import Array
from unhaze.picture.maps import CELL_CHANNELS, Maps, from_cells

# What the fit gives for each pixel: three whole gains, then three offsets.
MAP_CHANNELS = 6


class CapturedNetwork(NamedTuple):
    """A network between the addresses of two device buffers, each FP32 (batch, 3, H, W)."""

    batch: int
    input: int
    output: int
    # Queues one run on the given CUDA stream.
    launch: Callable[[int], None]
    # Where the network gives maps, `output` holds those: (batch, CELL_CHANNELS, rows, columns).
    cells: Size | None = None


class DeviceMaps(NamedTuple):
    """Maps with their strength. `buffer` holds what `struct` points to."""

    struct: MapsStruct
    buffer: Buffer


class GpuSteps:
    """The network has one input and one output, so estimates that are queued at once must share a stream."""

    def __init__(
        self,
        capture: Callable[[int, Size], CapturedNetwork],
        size: Size,
        usage: InferenceSettings,
        library: Library,
        device: Device,
    ) -> None:
        self.size, self._capture, self._usage = size, capture, usage
        self._library, self._device = library, device
        self._shape = (self.size.height, self.size.width)
        self._map_bytes = 4 * MAP_CHANNELS * self.size.height * self.size.width

    def estimate(self, stream: Stream, frames: Sequence[DeviceFrame]) -> list[Maps]:
        """Run the network on frames of any sizes, and wait for their maps, which are smoothed on the host."""
        network, staged = self._capture(len(frames), self.size), []
        for start in range(0, len(frames), network.batch):
            part = frames[start : start + network.batch]
            self._queue(stream, "shrink_frames", len(part), *self._shape, _structs(part), network.input)
            network.launch(stream.handle)
            if network.cells:
                found = Buffer(network.output, 4 * len(part) * CELL_CHANNELS * math.prod(network.cells))
            else:
                found = self._fit(stream, network, len(part))
            staged.append(self._device.fetch(stream, found))
        stream.keep(*frames)
        stream.finish()
        values = np.concatenate([staging.view(np.float32) for staging in staged])
        if network.cells:
            return list(map(from_cells, values.reshape(-1, 1, CELL_CHANNELS, *network.cells[::-1])))
        planes = np.moveaxis(values.reshape(-1, 1, *self._shape, MAP_CHANNELS), -1, 2).copy()
        return [Maps(both[:, :3] - 1, both[:, 3:]) for both in planes]

    def shrink(self, stream: Stream, frame: DeviceFrame, size: Size) -> Array:
        """Wait for a small copy, as RGB."""
        buffer = self._device.allocate(4 * 3 * size.width * size.height)
        self._queue(stream, "shrink_frames", 1, size.height, size.width, _structs([frame]), buffer)
        staging = self._device.fetch(stream, buffer)
        stream.finish()
        return staging.view(np.float32).reshape(1, 3, size.height, size.width).copy()

    def _fit(self, stream: Stream, network: CapturedNetwork, count: int) -> Buffer:
        workspace = self._device.allocate(self._library.workspace_size("fit_maps", count, *self._shape))
        fitted, usage = self._device.allocate(count * self._map_bytes), self._usage
        arguments = usage.radius, usage.eps, network.input, network.output, fitted, workspace
        self._queue(stream, "fit_maps", count, *self._shape, *arguments)
        return fitted

    def send(self, stream: Stream, maps: Maps, strength: float) -> DeviceMaps:
        buffer = self._device.send(stream, planes_of(maps))
        return DeviceMaps(maps_struct(maps, buffer.address, strength), buffer)

    def apply(
        self,
        stream: Stream,
        maps: Sequence[DeviceMaps],
        sources: Sequence[DeviceFrame],
        targets: Sequence[DeviceFrame],
    ) -> None:
        """Write each source, with its maps applied, to a target of the same size and layout."""
        if not len(maps) == len(sources) == len(targets):
            raise ValueError("each source needs its own maps and target")
        arguments = _structs(maps), _structs(sources), _structs(targets), FORMULA
        self._queue(stream, "apply_maps", len(maps), *arguments)
        stream.keep(*maps, *sources, *targets)

    def _queue(self, stream: Stream, name: str, *arguments: object) -> None:
        stream.keep(*arguments)
        plain = (value.address if isinstance(value, Buffer) else value for value in arguments)
        self._library.call(name, *plain, stream.handle)


def _structs(items: Sequence[DeviceFrame | DeviceMaps]) -> NDArray[np.uint8]:
    """A C array of their structures, copied so that it is aligned."""
    return np.frombuffer(b"".join(bytes(item.struct) for item in items), np.uint8).copy()
