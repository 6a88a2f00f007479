"""Guided mode with the shrink, fit and apply steps on the GPU, for frames in host memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from unhaze import kernels
from unhaze.kernels.device import Buffer, Device, Stream
from unhaze.picture.frames.frame import Frame, Layout, resize
from unhaze.picture.frames.hdr import is_hdr
from unhaze.runtime.backends.base import GpuBackend
from unhaze.runtime.dehaze.correctors import CpuCorrector
from unhaze.runtime.dehaze.gpu.frames import DeviceFrame, allocate_like, download, upload
from unhaze.runtime.dehaze.gpu.steps import MAP_CHANNELS, FrameSteps
from unhaze.runtime.dehaze.maps import Maps

SUMMARY_SIDE = 16
NO_KERNELS = "unhaze was installed without nvcc; install the CUDA toolkit, then unhaze again"


@dataclass(frozen=True, eq=False)
class DeviceMaps(Maps):
    """Maps that stay on the GPU.

    `gain` and `offset` hold only their area averages. Those are enough to find a NaN and to measure haze, and
    since blending is linear, the host keeps them up to date by itself.
    """

    buffer: Buffer
    corrector: "GpuCorrector"

    def towards(self, other: Maps, share: float) -> Maps:
        return self._blended(super().towards(other, share), other, share)

    def at_strength(self, strength: float) -> Maps:
        return self if strength == 1 else self._blended(super().at_strength(strength), None, 1 - strength)

    def without_tint(self) -> Maps:
        return self._blended(super().without_tint(), None, 0, grey=True)

    def _blended(self, summary: Maps, other: Maps | None, share: float, *, grey: bool = False) -> Maps:
        with self.corrector.device.stream() as stream:
            second = self.corrector.buffer_of(stream, other) if other else None
            buffer = self.corrector.steps.blend(stream, self.buffer, second, share, grey=grey)
        return DeviceMaps(summary.gain, summary.offset, buffer, self.corrector)


class GpuCorrector(CpuCorrector):
    """A frame goes up once and comes down once. Each thread has its own stream, so copies overlap compute."""

    def __init__(self, backend: GpuBackend, library: kernels.Library) -> None:
        super().__init__(backend)
        self.device = Device()
        self.steps = FrameSteps(backend, library, self.device)
        # A copy lasts as long as its frame.
        self._copies: WeakKeyDictionary[Frame, DeviceFrame] = WeakKeyDictionary()

    def prefetch(self, frame: Frame) -> None:
        if _suits_kernels(frame):
            self._on_device([frame])

    def estimate(self, frames: Sequence[Frame]) -> list[Maps]:
        maps: dict[Frame, Maps] = {}
        for suits, estimate in ((True, self._estimate_on_device), (False, super().estimate)):
            if chosen := [frame for frame in frames if _suits_kernels(frame) == suits]:
                maps.update(zip(chosen, estimate(chosen), strict=True))
        return [maps[frame] for frame in frames]

    def _estimate_on_device(self, frames: Sequence[Frame]) -> list[Maps]:
        sources = self._on_device(frames)
        with self.device.stream() as stream:
            buffers = self.steps.estimate(stream, sources)
            small = [self.steps.shrink_maps(stream, buffer, SUMMARY_SIDE) for buffer in buffers]
            fetched = [self.device.allocate_pinned(buffer.size) for buffer in small]
            for target, source in zip(fetched, small, strict=True):
                stream.copy(target, source)
        shape = (SUMMARY_SIDE, SUMMARY_SIDE, MAP_CHANNELS)
        summaries = (pinned.view(np.float32).reshape(shape) for pinned in fetched)
        return [
            DeviceMaps(summary[..., :3].copy(), summary[..., 3:].copy(), buffer, self)
            for summary, buffer in zip(summaries, buffers, strict=True)
        ]

    def apply(self, maps: Maps, frame: Frame) -> Frame:
        if not _suits_kernels(frame):
            return super().apply(maps, frame)
        sources, target = self._on_device([frame]), allocate_like(self.device, frame)
        with self.device.stream() as stream:
            self.steps.apply(stream, [self.buffer_of(stream, maps)], sources, [target])
            return download(self.device, stream, target, frame)

    def close(self) -> None:
        self.device.close()
        super().close()

    def _on_device(self, frames: Sequence[Frame]) -> list[DeviceFrame]:
        if missing := [frame for frame in frames if frame not in self._copies]:
            self._copies.update(zip(missing, upload(self.device, missing), strict=True))
        return [self._copies[frame] for frame in frames]

    def buffer_of(self, stream: Stream, maps: Maps) -> Buffer:
        if isinstance(maps, DeviceMaps):
            return maps.buffer
        values = np.dstack([resize(part, self.steps.size) for part in (maps.gain, maps.offset)])
        staging = self.device.allocate_pinned(4 * values.size)
        staging.view(np.float32)[:] = values.ravel()
        buffer = self.device.allocate(staging.size)
        stream.copy(buffer, staging)
        return buffer


def _suits_kernels(frame: Frame) -> bool:
    """Other frames take the CPU's steps around the GPU's network."""
    return frame.layout not in (Layout.I420_10, Layout.RGB8) and not is_hdr(frame)
