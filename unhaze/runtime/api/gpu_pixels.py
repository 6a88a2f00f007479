"""A tensor on the GPU through the frame kernels. The other steps run on the host, on small copies."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unhaze.base.info import Size
from unhaze.picture.accelerators.denoisers import Planes
from unhaze.picture.accelerators.device_frames import DeviceFrame
from unhaze.picture.accelerators.native import PLANAR
from unhaze.picture.accelerators.windows import cropped
from unhaze.picture.arrays import NUMPY, Array, Window
from unhaze.picture.colour import luma, transform
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Frame, Layout
from unhaze.picture.pixels import Pixels, sample_grid, sampled
from unhaze.picture.smoothing import Effect
from unhaze.runtime.api.formats import YUV, Format, yuv_planes
from unhaze.runtime.dehaze.gpu import GpuCorrector


class GpuPixels(Pixels):
    """`tensor` is YUV as an array has it, or three planes of uint8 or float32. `apply` gives one like it.

    It is contiguous. Of `like`, only the size and colour are read.
    """

    def __init__(self, tensor: Tensor, format: Format, like: Frame, corrector: GpuCorrector) -> None:
        self._tensor, self._format, self._like, self._corrector = tensor, format, like, corrector
        kind, self._peak = ("float32", 1) if tensor.is_floating_point() else ("uint8", 255)
        self._type = np.dtype(kind)
        self.xp, self.size = NUMPY, like.size

    @cached_property
    def samples(self) -> Array:
        return self._as_rgb(self._levels(sample_grid(self.size)).numpy(force=True).astype(np.float32))

    def luma(self) -> Array:
        return luma(self._as_rgb(self._levels(self.size).float())).numpy(force=True)

    def averages(self, size: Size, window: Window) -> Array:
        source = self._on_device(cropped(self._planes(self._tensor), window))
        self._wait_for_pytorch()
        with self._corrector.device.stream() as stream:
            return self._corrector.steps.shrink(stream, source, size)

    def apply(self, effect: Effect, window: Window, covered: Array, filter: NoiseFilter | None) -> Tensor:
        result = self._tensor.new_empty(self._tensor.shape)
        source, target = (cropped(self._planes(one), window) for one in (self._tensor, result))
        shapes = [np.broadcast_to(self._type.type(0), plane.shape) for plane in target]
        picture = Planes(shapes, self._peak, self._on_device(target))
        self._wait_for_pytorch()
        with self._corrector.device.stream() as stream:
            strength = effect.strength.item()
            self._corrector.queue_apply(
                stream, effect.maps, strength, self._on_device(source), picture, filter
            )
        # The filter remembers the kernels' own target, and the caller may draw on what it gets.
        result = result.clone() if filter else result
        if covered.size > 1:
            mask = torch.tensor(covered[0, 0], device=result.device)
            for plane, original in zip(self._planes(result), self._planes(self._tensor), strict=True):
                step = len(mask) // len(plane)
                own = mask[::step, ::step]
                torch.where(own[..., None] if plane.ndim == 3 else own, original, plane, out=plane)
        return result

    def _planes(self, tensor: Tensor) -> Sequence[Tensor]:
        if self._format in YUV:
            return yuv_planes(tensor, self._format)
        return tensor.unbind()[:: -1 if self._format == "bgr" else 1]

    def _levels(self, size: Size) -> Tensor:
        """Each of the three channels, sampled."""
        if self._format not in YUV:
            levels = sampled(self._tensor[None], size)
            return levels.flip(1) if self._format == "bgr" else levels
        channels = (torch.atleast_3d(plane).movedim(-1, 0)[None] for plane in self._planes(self._tensor))
        return torch.cat([sampled(part, size) for part in channels], 1)

    def _as_rgb(self, levels: Array) -> Array:
        if self._format in YUV:
            return transform(levels, self._like.yuv_to_rgb)
        return levels * np.float32(1 / self._peak)

    def _on_device(self, planes: Sequence[Tensor]) -> DeviceFrame:
        layout = {"nv12": Layout.NV12, "i420": Layout.I420}.get(self._format, PLANAR[self._type])
        # A single row may have any stride.
        places = [(one.data_ptr(), max(one.stride(0), one[0].numel()) * one.element_size()) for one in planes]
        return DeviceFrame(layout, Size(*planes[0].shape[::-1]), places, self._like.rgb_to_yuv, planes)

    def _wait_for_pytorch(self) -> None:
        """The kernels have their own streams, and PyTorch's may still be using the memory."""
        if self._tensor.is_cuda:
            torch.cuda.current_stream(self._tensor.device).synchronize()
