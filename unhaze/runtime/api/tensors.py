"""PyTorch tensors, dehazed on their own device."""

from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.kernels import cpu
from unhaze.model import arrays  # noqa: F401 (it lets the picture take tensors)
from unhaze.picture.accelerators.planar import PlanarPixels
from unhaze.picture.arrays import Window, namespace
from unhaze.picture.colour import transform
from unhaze.picture.frames.frame import Frame, Plane, check_size
from unhaze.picture.pixels import Pixels
from unhaze.runtime.api.formats import UNTAGGED, YUV, Format, size_of, yuv_planes
from unhaze.runtime.api.gpu_pixels import GpuPixels
from unhaze.runtime.api.layouts import Axes, find_axes
from unhaze.runtime.api.pictures import HostPicture, Picture, Unpacked, check_scale
from unhaze.runtime.dehaze.gpu import GpuCorrector
from unhaze.runtime.dehaze.stream import AnalysedFrame, StreamDehazer

# The presets' working size, so that one pass over a frame serves both the check of its scale and the network.
_PRESETS_SIZE = Size(128, 128)


def unpack_tensor(tensor: Tensor, format: Format) -> Unpacked:
    if not (tensor.dtype == torch.uint8 or (tensor.is_floating_point() and format not in YUV)):
        kinds = "uint8" if format in YUV else "uint8, or floats from 0 to 1"
        raise InputError(f"a tensor in {format} must be {kinds}, not {tensor.dtype}; convert it")
    axes = find_axes(tuple(tensor.shape), format, tensor=True)
    if _is_for_planar_kernels(tensor, axes, format):
        return _unpack_planes(tensor.numpy(force=True), axes, format)
    batch = tensor.detach() if axes.batched else tensor.detach()[None]
    # Each picture as `to_frame` takes an array.
    pictures = batch.movedim(1, -1) if axes.channels == 0 else batch
    if axes.channels is not None:
        pictures = pictures.squeeze(-1)

    def pack(results: list[Tensor]) -> Tensor:
        if axes.channels == 0 and pictures.ndim == 4:
            results = [result.movedim(-1, 0) for result in results]
        packed = results[0] if len(results) == 1 else torch.stack(results) if results else batch.clone()
        return packed.reshape(tensor.shape).contiguous()

    return Unpacked([partial(_picture, one, format) for one in pictures], pack)


def _unpack_planes(array: Plane, axes: Axes, format: Format) -> Unpacked:
    """The axes are moved in NumPy, which takes a fraction of PyTorch's time for each step."""
    batch, is_last = array if axes.batched else array[None], axes.channels == -1

    def pack(results: list[Plane]) -> Tensor:
        packed = results[0][None] if len(results) == 1 else np.stack(results)
        packed = np.ascontiguousarray(packed.transpose(0, 2, 3, 1)) if is_last else packed
        return torch.from_numpy(packed.reshape(array.shape))

    planes = batch.transpose(0, 3, 1, 2) if is_last else batch
    return Unpacked([partial(PlanarPicture, one, format) for one in planes], pack)


def _suits_cpu_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in (torch.uint8, torch.float32)


def _suits_gpu_kernels(tensor: Tensor, corrector: GpuCorrector) -> bool:
    return tensor.is_cuda and tensor.device.index == corrector.gpu == torch.cuda.current_device()


def _is_for_planar_kernels(tensor: Tensor, axes: Axes, format: Format) -> bool:
    """Bytes whose channels lie side by side are quicker as a frame."""
    if not (_suits_cpu_kernels(tensor) and format in ("bgr", "rgb") and tensor.numel() and cpu.load()):
        return False
    return tensor.is_floating_point() or tensor.stride(-2 if axes.channels == -1 else -1) == 1


def _picture(tensor: Tensor, format: Format) -> Picture:
    if _suits_cpu_kernels(tensor) and not tensor.is_floating_point():
        return HostPicture(tensor.numpy(), format, torch.from_numpy)
    return TensorPicture(tensor, format)


@lru_cache(maxsize=64)
def _blank_frame(size: Size, format: Format) -> Frame:
    """Only its format is read."""
    check_size(size, "the frame")
    return Frame((np.broadcast_to(np.uint8(0), size[::-1]),) * (3 if format in YUV else 1), UNTAGGED)


class PlanarPicture(Picture):
    """The three channels of a tensor on the CPU, which the kernels take as planes."""

    def __init__(self, planes: Plane, format: Format) -> None:
        self._untagged, self._planes = _blank_frame(Size(planes.shape[2], planes.shape[1]), format), planes
        self._pixels = pixels = PlanarPixels(planes, format == "bgr")
        self.kind = type(self), pixels.size, planes.dtype
        if planes.dtype.kind == "f":
            check_scale(pixels.averages(_PRESETS_SIZE, Window(0, 0, *pixels.size)), "tensor")

    def observed(self, dehazer: StreamDehazer, time: float) -> AnalysedFrame:
        dehazer.prepare(self._pixels, self._untagged)
        return dehazer.observe_pixels(self._pixels, time, self._planes)

    def result(self, rendered: Plane) -> Plane:
        return rendered.copy() if rendered is self._planes else rendered


class TensorPicture(Picture):
    """`tensor` has its channels last, or none. PyTorch runs the steps unless the frame kernels can."""

    def __init__(self, tensor: Tensor, format: Format) -> None:
        self._tensor, self._format, self._size = tensor, format, size_of(tuple(tensor.shape), format)
        self._untagged, self._by_kernels = _blank_frame(self._size, format), False
        self.kind = type(self), self._size, tensor.device, tensor.dtype
        if tensor.is_floating_point():
            check_scale(self._channels()[None], "tensor")

    def observed(self, dehazer: StreamDehazer, time: float) -> AnalysedFrame:
        pixels: Pixels
        corrector, last = dehazer.corrector, dehazer.state.view
        if isinstance(corrector, GpuCorrector) and _suits_gpu_kernels(self._tensor, corrector):
            self._by_kernels = True
            planes = self._tensor if self._format in YUV else self._channels()
            pixels = GpuPixels(planes.contiguous(), self._format, self._untagged, corrector)
        else:
            pixels = Pixels(self._to_rgb())
        if last and namespace(last.thumbnail) is not pixels.xp:  # as in a copy that has no kernels
            dehazer.reset()
        dehazer.prepare(pixels, self._untagged)
        return dehazer.observe_pixels(pixels, time, self._tensor)

    def result(self, rendered: Tensor) -> Tensor:
        if rendered is self._tensor:
            return rendered.clone()
        if not self._by_kernels:
            rendered = self._from_rgb(rendered)
        if self._format not in YUV:
            rendered = rendered[1].clone() if self._format == "gray" else rendered.movedim(0, -1)
        return rendered.to(self._tensor.dtype)

    def _channels(self) -> Tensor:
        """Three, in their own order, as uint8 or float32."""
        values = self._tensor.float() if self._tensor.is_floating_point() else self._tensor
        return values.expand(3, -1, -1) if self._format == "gray" else values.movedim(-1, 0)

    def _from_rgb(self, rendered: Tensor) -> Tensor:
        if self._format in YUV:
            (yuv,) = transform(rendered, self._untagged.rgb_to_yuv)
            chroma = functional.avg_pool2d(yuv[1:], 2)
            chroma = chroma.movedim(0, -1) if self._format == "nv12" else chroma
            return torch.cat([yuv[0], chroma.reshape(-1, self._size.width)]).round_().clamp_(0, 255)
        values = (rendered[0].flip(0) if self._format == "bgr" else rendered[0]).clamp(0, 1)
        return values if self._tensor.is_floating_point() else values.mul_(255).round_()

    def _to_rgb(self) -> Tensor:
        if self._format in YUV:
            y, *chroma = (torch.atleast_3d(plane) for plane in yuv_planes(self._tensor.float(), self._format))
            uv = torch.cat(chroma, 2).repeat_interleave(2, 0).repeat_interleave(2, 1)
            return transform(torch.cat([y, uv], 2).movedim(-1, 0)[None], self._untagged.yuv_to_rgb)
        values = self._channels() if self._tensor.is_floating_point() else self._channels().float() / 255
        return (values.flip(0) if self._format == "bgr" else values)[None]
