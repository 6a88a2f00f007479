"""PyTorch tensors, dehazed on their own device. Only a small copy goes to the host, and maps come back."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unhaze.base.errors import InputError
from unhaze.base.info import MIN_SIDE, Size
from unhaze.picture.frames.frame import Floats, Frame, Plane, check_size
from unhaze.runtime.api.formats import UNTAGGED, YUV, Format, size_of
from unhaze.runtime.api.layouts import find_axes
from unhaze.runtime.api.pictures import HostPicture, Picture, Unpacked
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.maps import Maps
from unhaze.runtime.dehaze.overlays import BLACK, Overlay
from unhaze.runtime.dehaze.stream import AnalysedFrame, StreamDehazer

# The most pixels a side that go to the host: twice what the shipped networks see.
SMALL_SIDE = 256
# Resizing overshoots a little. Anything further out has another scale.
_LEAST, _MOST = -0.25, 1.25


def unpack_tensor(tensor: Tensor, format: Format) -> Unpacked:
    if not (tensor.dtype == torch.uint8 or (tensor.is_floating_point() and format not in YUV)):
        kinds = "uint8" if format in YUV else "uint8, or floats from 0 to 1"
        raise InputError(f"a tensor in {format} must be {kinds}, not {tensor.dtype}; convert it")
    axes = find_axes(tuple(tensor.shape), format, tensor=True)
    batch = tensor.detach() if axes.batched else tensor.detach()[None]
    # Each picture as `to_frame` takes an array.
    pictures = batch.movedim(1, -1) if axes.channels == 0 else batch
    if axes.channels is not None:
        pictures = pictures.squeeze(-1)
    shape, none = tensor.shape, pictures[:0].clone()
    stacked = batch.movedim(1, -1).shape if axes.channels == 0 else batch.shape

    def pack(results: list[Tensor]) -> Tensor:
        packed = (torch.stack(results) if results else none).reshape(stacked)
        return (packed.movedim(-1, 1) if axes.channels == 0 else packed).reshape(shape).contiguous()

    return Unpacked([partial(_picture, one, format) for one in pictures], pack)


def _picture(tensor: Tensor, format: Format, corrector: Corrector) -> Picture:
    if _suits_cpu_kernels(tensor):
        return HostPicture(tensor.numpy(), format, torch.from_numpy)
    if corrector.mode == "guided" or _network_of(corrector):
        return TensorPicture(tensor, format)
    # A graph for native mode takes every pixel from host memory.
    if tensor.dtype == torch.uint8:
        return HostPicture(tensor.cpu().numpy(), format, lambda array: torch.from_numpy(array).to(tensor))
    return HostPicture(
        _to_host(tensor.float()), format, lambda deep: torch.from_numpy(deep / np.float32(65535)).to(tensor)
    )


def _suits_cpu_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.uint8


def _network_of(corrector: Corrector) -> Callable[[Tensor], Tensor] | None:
    """Only the torch backend takes tensors."""
    return getattr(corrector.backend, "infer_tensor", None)


class TensorPicture(Picture):
    """`tensor` has its channels last, or none."""

    def __init__(self, tensor: Tensor, format: Format) -> None:
        self.size = size_of(tuple(tensor.shape), format)
        check_size(self.size, "the frame")
        self._tensor, self._format = tensor, format
        self._rgb_to_yuv = Frame((np.broadcast_to(np.uint8(0), self.size[::-1]),), UNTAGGED).rgb_to_yuv
        self._rgb = self._to_rgb()  # (3, height, width), from 0 to 1
        self._change: Tensor | None = None  # in native mode
        shown = self._rgb.amax(0) > (BLACK + 0.5) / 255
        self._rows, self._columns = _Axis(shown.any(1)), _Axis(shown.any(0))
        small = self._shrink(self._rgb.clamp(0, 1) if format in YUV else self._rgb)
        self.frame = Frame((_to_host(small.flip(0).movedim(0, -1)),))

    def residual(self, corrector: Corrector, analysed: AnalysedFrame) -> Maps:
        network = _network_of(corrector)
        assert network
        if min(self.size) < MIN_SIDE:
            return super().residual(corrector, analysed)  # which refuses it
        hazy = self._rgb.clamp(0, 1)
        output = network(hazy[None])[0].to(hazy.device)
        self._change = torch.where(output.isinf(), torch.nan, output.clamp(0, 1)) - hazy
        change = self._shrink(self._change).movedim(0, -1).contiguous().cpu().numpy()
        return Maps(np.ones_like(change), change)

    def dehazed(self, dehazer: StreamDehazer, analysed: AnalysedFrame) -> Tensor:
        effect = dehazer.effect_for(analysed)
        if effect is None:
            return self._tensor.clone()
        if self._change is not None:
            change = self._change.mean(0, keepdim=True) if analysed.is_grey else self._change
        else:
            change = self._change_by(effect.maps, analysed.overlay)
        return self._from_rgb(torch.add(self._rgb, change, alpha=effect.scale))

    def _shrink(self, planes: Tensor) -> Tensor:
        def band(rows: slice, height: int) -> Tensor:
            pool = functional.adaptive_avg_pool2d
            parts = [
                pool(planes[:, rows, columns], (height, width)) for columns, width in self._columns.parts
            ]
            return torch.cat(parts, 2)

        return torch.cat([band(*part) for part in self._rows.parts], 1)

    def _change_by(self, maps: Maps, overlay: Overlay | None) -> Tensor:
        small, (width, height) = self.frame.size, self.size
        left, top, right, bottom = overlay.window if overlay else (0, 0, *small)
        rows, columns = self._rows.pixels(top, bottom), self._columns.pixels(left, right)
        inner = self._rgb[:, rows, columns]
        size = Size(inner.shape[2], inner.shape[1])
        more_gain, offset = (self._enlarged(part, size) for part in (maps.gain - 1, maps.offset))
        change = offset.addcmul_(more_gain, inner)
        if overlay:
            change *= self._enlarged(overlay.uncovered[..., None], size, "nearest-exact")
            margins = columns.start, width - columns.stop, rows.start, height - rows.stop
            change = functional.pad(change, margins)
        return change

    def _enlarged(self, picture: Floats, size: Size, mode: str = "bilinear") -> Tensor:
        planes = torch.tensor(picture, dtype=torch.float32, device=self._rgb.device).movedim(-1, 0)
        return functional.interpolate(planes[None], (size.height, size.width), mode=mode)[0]

    def _to_rgb(self) -> Tensor:
        values, (width, height) = self._tensor.float(), self.size
        if self._format in YUV:
            chroma = values[height:]
            if self._format == "nv12":
                chroma = chroma.reshape(height // 2, width // 2, 2).movedim(-1, 0)
            chroma = (
                chroma.reshape(2, height // 2, width // 2).repeat_interleave(2, 1).repeat_interleave(2, 2)
            )
            return _transform(torch.cat([values[None, :height], chroma]), np.linalg.inv(self._rgb_to_yuv))
        values = values / 255 if self._tensor.dtype == torch.uint8 else values
        if self._format == "gray":
            return values.expand(3, -1, -1)
        return (values.flip(-1) if self._format == "bgr" else values).movedim(-1, 0)

    def _from_rgb(self, rgb: Tensor) -> Tensor:
        if self._format in YUV:
            yuv = _transform(rgb, self._rgb_to_yuv)
            chroma = functional.avg_pool2d(yuv[1:], 2)
            chroma = chroma.movedim(0, -1) if self._format == "nv12" else chroma
            return torch.cat([yuv[0], chroma.reshape(-1, self.size.width)]).round_().clamp_(0, 255).byte()
        values = rgb[1] if self._format == "gray" else rgb.movedim(0, -1)
        values = (values.flip(-1) if self._format == "bgr" else values).clamp(0, 1)
        return (values if self._tensor.is_floating_point() else values.mul_(255).round_()).to(
            self._tensor.dtype
        )


class _Axis:
    """How one side's pixels become the small copy's cells. `shown` says which lines are not all black.

    A bar ends on an even cell, as an overlay's window does. The network would take a cell that is part bar
    and part picture for a shadow in clear air.
    """

    def __init__(self, shown: Tensor) -> None:
        pixels, cells, places = len(shown), min(len(shown), SMALL_SIDE), shown.nonzero()[:, 0]
        first, last = places[[0, -1]].tolist() if len(places) and pixels > cells else (0, pixels - 1)
        edges = {2 * round(edge * cells / pixels / 2): edge for edge in (first, last + 1) if edge < pixels}
        self._cells, self._pixels = zip(*sorted((edges | {0: 0, cells: pixels}).items()), strict=True)
        # The pixels of each bar and of the picture, with how many cells they become.
        self.parts = [(self.pixels(start, end), end - start) for start, end in pairwise(self._cells)]

    def pixels(self, start: int, end: int) -> slice:
        """Of these cells."""
        return slice(*map(round, np.interp([start, end], self._cells, self._pixels)))


def _to_host(values: Tensor) -> Plane:
    """Floats as levels of 16 bits."""
    array = values.contiguous().cpu().numpy()
    least, most = array.min(), array.max()
    if not _LEAST <= least <= most <= _MOST:
        raise InputError(
            f"a float tensor must run from 0 to 1, and this one has {least:.3g} to {most:.3g}; "
            "divide it by 255, or dehaze it before it is normalised"
        )
    return (array.clip(0, 1) * 65535 + 0.5).astype(np.uint16)


def _transform(planes: Tensor, affine: Floats) -> Tensor:
    """Not as a matrix product, whose precision is the caller's to lower."""
    return torch.stack(
        [a * planes[0] + b * planes[1] + c * planes[2] + d for a, b, c, d in affine[:3].tolist()]
    )
