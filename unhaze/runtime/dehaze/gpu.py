"""Guided mode with the shrink, fit and apply steps on the GPU, for frames in host memory."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from unhaze import kernels
from unhaze.kernels import cuda
from unhaze.kernels.device import Device, Stream
from unhaze.picture.accelerators.denoisers import GpuDenoiser, Planes
from unhaze.picture.accelerators.device_frames import DeviceFrame, allocate_like, download, upload
from unhaze.picture.accelerators.gpu import GpuSteps
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Frame, Layout
from unhaze.picture.frames.hdr import is_hdr
from unhaze.picture.maps import Maps
from unhaze.runtime.backends.base import GpuBackend
from unhaze.runtime.dehaze.correctors import CpuCorrector, Subject

NO_KERNELS = "unhaze was installed without nvcc; install the CUDA toolkit, then unhaze again"


class GpuCorrector(CpuCorrector):
    """A frame goes up once and comes down once. Each thread has its own stream, so copies overlap compute."""

    def __init__(self, backend: GpuBackend, library: kernels.Library) -> None:
        super().__init__(backend)
        self.device, self._library = Device(), library
        self.gpu: int = cuda.call("cudaGetDevice")  # the index of the one that holds its memory
        self.steps = GpuSteps(backend.capture, backend.working_size, backend.info.usage, library, self.device)
        # A copy lasts as long as its frame.
        self._copies: WeakKeyDictionary[Frame, DeviceFrame] = WeakKeyDictionary()

    def prefetch(self, frame: Frame) -> None:
        if _suits_kernels(frame):
            self._on_device([frame])

    def estimate(self, subjects: Sequence[Subject]) -> list[Maps]:
        maps: dict[int, Maps] = {}
        for suits, estimate in ((True, self._estimate_on_device), (False, super().estimate)):
            if chosen := {at: one for at, one in enumerate(subjects) if _suits_kernels(one) == suits}:
                maps.update(zip(chosen, estimate([*chosen.values()]), strict=True))
        return [maps[at] for at in range(len(subjects))]

    def apply(
        self, maps: Maps, frame: Frame, strength: float = 1.0, filter: NoiseFilter | None = None
    ) -> Frame:
        if not _suits_kernels(frame):
            return super().apply(maps, frame, strength, filter)
        (source,), target = self._on_device([frame]), allocate_like(self.device, frame)
        with self.device.stream() as stream:
            self.queue_apply(stream, maps, strength, source, Planes(frame.planes, frame.peak, target), filter)
            return download(self.device, stream, target, frame)

    def queue_apply(
        self,
        stream: Stream,
        maps: Maps,
        strength: float,
        source: DeviceFrame,
        target: Planes,
        filter: NoiseFilter | None,
    ) -> None:
        """`apply` between two frames that are on the GPU."""
        assert target.on_device
        self.steps.apply(stream, [self.steps.send(stream, maps, strength)], [source], [target.on_device])
        if filter:
            filter(GpuDenoiser(self._library, self.device, stream), target, target.size)

    def close(self) -> None:
        self.device.close()
        super().close()

    def _estimate_on_device(self, frames: Sequence[Frame]) -> list[Maps]:
        sources = self._on_device(frames)
        with self.device.stream() as stream:
            return self.steps.estimate(stream, sources)

    def _on_device(self, frames: Sequence[Frame]) -> list[DeviceFrame]:
        if missing := [frame for frame in frames if frame not in self._copies]:
            self._copies.update(zip(missing, upload(self.device, missing), strict=True))
        return [self._copies[frame] for frame in frames]


def _suits_kernels(subject: Subject) -> bool:
    """Other frames take the CPU's steps around the GPU's network."""
    return isinstance(subject, Frame) and subject.layout != Layout.I420_10 and not is_hdr(subject)
