"""Guided mode for frames that are on the GPU. Each step is queued on a stream, and none waits for it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unhaze.kernels import Library
from unhaze.kernels.device import Buffer, Device, Stream
from unhaze.runtime.backends.base import GpuBackend
from unhaze.runtime.dehaze.gpu.frames import DeviceFrame

MAP_CHANNELS = 6


class FrameSteps:
    """Maps are buffers of FP32 (height, width, 6) at the working size: three gains, then three offsets.

    The network has one input and one output, so all estimates that are queued at once must share a stream.
    """

    def __init__(self, backend: GpuBackend, library: Library, device: Device) -> None:
        self.size = backend.working_size
        self._backend, self._library, self._device = backend, library, device
        self._shape = (self.size.height, self.size.width)
        self._map_bytes = 4 * MAP_CHANNELS * self.size.height * self.size.width

    def estimate(self, stream: Stream, frames: Sequence[DeviceFrame]) -> list[Buffer]:
        """Shrink frames of any sizes, run the network on them in batches, and fit their maps."""
        network, usage = self._backend.capture(len(frames), self.size), self._backend.info.usage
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

    def blend(
        self, stream: Stream, first: Buffer, second: Buffer | None, share: float, *, grey: bool = False
    ) -> Buffer:
        """Maps `share` of the way from `first` to `second`, or towards no effect if that is None."""
        blend = self._device.allocate(self._map_bytes)
        self._queue(stream, "blend_maps", *self._shape, first, second, share, grey, blend)
        return blend

    def shrink_maps(self, stream: Stream, maps: Buffer, side: int) -> Buffer:
        small = self._device.allocate(4 * MAP_CHANNELS * side * side)
        self._queue(stream, "shrink_maps", 1, *self._shape, side, maps, small)
        return small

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

    def _queue(self, stream: Stream, name: str, *arguments: object) -> None:
        stream.keep(*arguments)
        plain = (value.address if isinstance(value, Buffer) else value for value in arguments)
        self._library.call(name, *plain, stream.handle)


def _structs(frames: Sequence[DeviceFrame]) -> NDArray[np.uint8]:
    """A C array of `unhaze_frame`, copied so that it is aligned."""
    return np.frombuffer(b"".join(bytes(frame.struct) for frame in frames), np.uint8).copy()
