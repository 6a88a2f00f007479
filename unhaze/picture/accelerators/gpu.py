"""Guided mode for frames that are on the GPU. Each step is queued on a stream, and none waits for it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unhaze.base.info import InferenceSettings, Size
from unhaze.kernels import Library
from unhaze.kernels.device import Buffer, Device, PinnedBuffer, Stream
from unhaze.picture.accelerators.device_frames import DeviceFrame
from unhaze.picture.maps import Maps, affine

MAP_CHANNELS = 6


class CapturedNetwork(NamedTuple):
    """A network between the addresses of two device buffers, each FP32 (batch, 3, H, W)."""

    batch: int
    input: int
    output: int
    # Queues one run on the given CUDA stream.
    launch: Callable[[int], None]


class GpuSteps:
    """Maps are buffers of FP32 (height, width, 6) at the working size: three gains, then three offsets.

    The network has one input and one output, so all estimates that are queued at once must share a stream.
    """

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

    def estimate(self, stream: Stream, frames: Sequence[DeviceFrame]) -> list[Buffer]:
        """Shrink frames of any sizes, run the network on them in batches, and fit their maps."""
        network, usage = self._capture(len(frames), self.size), self._usage
        workspace = self._device.allocate(
            self._library.workspace_size("fit_maps", network.batch, *self._shape)
        )
        maps = []
        for start in range(0, len(frames), network.batch):
            part = frames[start : start + network.batch]
            fitted = self._device.allocate(len(part) * self._map_bytes)
            self._queue(stream, "shrink_frames", len(part), *self._shape, _structs(part), network.input)
            network.launch(stream.handle)
            fit = (usage.radius, usage.eps, network.input, network.output, fitted, workspace)
            self._queue(stream, "fit_maps", len(part), *self._shape, *fit)
            maps += fitted.split(len(part))
        stream.keep(*frames)
        return maps

    def fetch(self, stream: Stream, buffers: Sequence[Buffer]) -> list[Maps]:
        """Wait for the stream's work, and bring maps to the host, where they are smoothed."""
        staged = [self._device.allocate_pinned(buffer.size) for buffer in buffers]
        for target, source in zip(staged, buffers, strict=True):
            stream.copy(target, source)
        stream.finish()
        planes = (self._planes(staging).copy() for staging in staged)
        return [affine(both[:, :3] - 1, both[:, 3:]) for both in planes]

    def send(self, stream: Stream, maps: Maps, strength: float) -> Buffer:
        staging, buffer = (
            self._device.allocate_pinned(self._map_bytes),
            self._device.allocate(self._map_bytes),
        )
        planes = self._planes(staging)
        planes[:, :3], planes[:, 3:] = 1 + strength * maps.gain, strength * maps.offset
        stream.copy(buffer, staging)
        return buffer

    def apply(
        self,
        stream: Stream,
        maps: Sequence[Buffer],
        sources: Sequence[DeviceFrame],
        targets: Sequence[DeviceFrame],
    ) -> None:
        """Write each source, with its maps applied, to a target of the same size and layout."""
        if not len(maps) == len(sources) == len(targets):
            raise ValueError("each source needs its own maps and target")
        addresses = np.array([buffer.address for buffer in maps], np.uintp)
        self._queue(
            stream, "apply_maps", len(maps), *self._shape, addresses, *map(_structs, (sources, targets))
        )
        stream.keep(*maps, *sources, *targets)

    def _planes(self, staging: PinnedBuffer) -> NDArray[np.float32]:
        return staging.view(np.float32).reshape(1, *self._shape, MAP_CHANNELS).transpose(0, 3, 1, 2)

    def _queue(self, stream: Stream, name: str, *arguments: object) -> None:
        stream.keep(*arguments)
        plain = (value.address if isinstance(value, Buffer) else value for value in arguments)
        self._library.call(name, *plain, stream.handle)


def _structs(frames: Sequence[DeviceFrame]) -> NDArray[np.uint8]:
    """A C array of `unhaze_frame`, copied so that it is aligned."""
    return np.frombuffer(b"".join(bytes(frame.struct) for frame in frames), np.uint8).copy()
