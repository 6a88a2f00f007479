"""From a GStreamer buffer to a `Frame`, and back into the same buffer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import cv2
import numpy as np
from gi.repository import Gst, GstVideo

from unhaze.base.errors import UnhazeError
from unhaze.base.info import Size
from unhaze.picture.frames.frame import Colour, Frame, Plane, check_size, to_yuv

_DEFAULT_RATE = 30
_READ_AND_WRITE = Gst.MapFlags.READ | Gst.MapFlags.WRITE
_OPAQUE = 0xFF000000
_QUARTER_TURNS = {"90": 1, "180": 2, "270": 3}


class _Spares(ExitStack):
    """New buffers, which are mapped until this is closed."""

    def __init__(self) -> None:
        super().__init__()
        self.by_address: dict[int, Any] = {}

    def block(self, size: int) -> Plane:
        buffer = Gst.Buffer.new_allocate(None, size, None)
        block = np.ndarray(size, np.uint8, self.enter_context(buffer.map_range(0, 1, _READ_AND_WRITE)).data)
        self.by_address[block.ctypes.data] = buffer
        return block


@dataclass(frozen=True, eq=False, kw_only=True)
class _Replaceable(Frame):
    """Its result is made in GStreamer's memory, so that it need not be copied there."""

    spares: _Spares

    def empty_like(self) -> Frame:
        block = self.spares.block(sum(plane.nbytes for plane in self.planes))
        return self.in_block(block.view(self.planes[0].dtype))


class Video:
    """How the buffers of one caps hold their pictures."""

    def __init__(self, caps: Any) -> None:
        info = GstVideo.VideoInfo.new_from_caps(caps)
        format, tags = info.finfo, info.colorimetry
        check_size(Size(info.width, info.height), "the video")
        self.period = info.fps_d / info.fps_n if info.fps_n else 1 / _DEFAULT_RATE
        self._default = info.width, info.height, info.offset, info.stride
        self._dtype = np.dtype(np.uint8 if format.depth[0] == 8 else np.uint16)
        # Of each plane: the samples in a pixel.
        self._channels = [size // self._dtype.itemsize for size in format.pixel_stride[: format.n_planes]]
        self._rgb = format.name.startswith("RGB")
        self._has_alpha = format.name.endswith("A")
        samples = self._channels[0] * info.width * info.height
        samples += sum(self._channels[1:]) * _half(info.width) * _half(info.height)
        self._bytes_replaced = 0 if self._has_alpha else samples * self._dtype.itemsize
        self._colour = Colour(
            GstVideo.video_color_matrix_to_iso(tags.matrix),
            tags.range == GstVideo.VideoColorRange(1),  # from 0 to 255, whose name starts with a digit
            GstVideo.video_color_primaries_to_iso(tags.primaries),
            GstVideo.video_transfer_function_to_iso(tags.transfer),
        )

    def transform(
        self, buffer: Any, time: float, orientation: str, process: Callable[[Frame], Frame]
    ) -> None:
        """Put the picture through `process`, which may keep neither the frame nor its result."""
        with _Spares() as spares:
            with self._reading(buffer, time, orientation) as hazy:
                lends = not orientation and self._is_replaced(buffer) and _is_all_of(hazy, buffer)
                hazy = _Replaceable(**vars(hazy), spares=spares) if lends else hazy
                clear = process(hazy)
            if clear is hazy:
                return
            spare = spares.by_address.get(clear.planes[0].ctypes.data)
            if not (spare and clear.layout == hazy.layout and _is_all_of(clear, spare)):
                self._write(buffer, clear, orientation)
                return
        buffer.replace_all_memory(spare.get_all_memory())

    def _is_replaced(self, buffer: Any) -> bool:
        """GStreamer would first copy memory that a decoder or a `tee` still uses. Only padding needs it."""
        return buffer.get_size() == self._bytes_replaced and not buffer.is_all_memory_writable()

    @contextmanager
    def _reading(self, buffer: Any, time: float, orientation: str) -> Iterator[Frame]:
        """The picture, upright. It may be a view of the buffer, so it is valid only inside the block."""
        with self._mapped(buffer, Gst.MapFlags.READ) as (first, *chroma):
            if chroma and (first.shape[0] % 2 or first.shape[1] % 2):
                first = np.pad(first, [(0, side % 2) for side in first.shape], "edge")
            elif self._channels == [4]:
                first = cv2.cvtColor(first, cv2.COLOR_BGRA2BGR)
            planes = [first, *chroma]
            if orientation:
                planes = [np.ascontiguousarray(_turned(plane, orientation)) for plane in planes]
            yield Frame(tuple(planes), self._colour, time, rgb=self._rgb)

    def _write(self, buffer: Any, frame: Frame, orientation: str) -> None:
        if self._is_replaced(buffer):
            buffer.replace_all_memory(Gst.Allocator.find(None).alloc(buffer.get_size(), None))
        with self._mapped(buffer, _READ_AND_WRITE) as targets:
            for target, plane in zip(targets, self._planes_of(frame), strict=True):
                plane = _turned(plane, orientation, back=True)[: target.shape[0], : target.shape[1]]
                if self._channels != [4]:
                    target[...] = plane
                elif self._has_alpha and target.view("<u4").min() < _OPAQUE:
                    cv2.mixChannels([plane], [target], [0, 0, 1, 1, 2, 2])
                else:  # several times as fast, but it sets the fourth byte to 255
                    cv2.cvtColor(plane, cv2.COLOR_BGR2BGRA, target)

    def _planes_of(self, frame: Frame) -> tuple[Plane, ...]:
        """Native mode and HDR give another layout than they took."""
        if len(self._channels) == 1:
            return frame.planes if frame.rgb == self._rgb else (frame.planes[0][..., ::-1],)
        if len(frame.planes) == len(self._channels):
            return frame.planes
        y, *chroma = to_yuv(frame)
        return (y, cv2.merge(chroma)) if len(self._channels) == 2 else (y, *chroma)

    @contextmanager
    def _mapped(self, buffer: Any, flags: Any) -> Iterator[list[Plane]]:
        """Each block of memory is mapped on its own, since mapping them as one would copy them."""
        meta = GstVideo.buffer_get_video_meta(buffer)
        width, height, offsets, strides = (
            (meta.width, meta.height, meta.offset, meta.stride) if meta else self._default
        )
        planes, mapped, size = list[Plane](), {}, self._dtype.itemsize
        with ExitStack() as stack:
            for channels, offset, stride in zip(self._channels, offsets, strides, strict=False):
                rows, columns = (_half(height), _half(width)) if planes else (height, width)
                needed = (rows - 1) * stride + columns * channels * size
                found, first, count, skip = buffer.find_memory(offset, needed)
                if not found:
                    raise UnhazeError(
                        f"a buffer of {buffer.get_size()} bytes is too small for {width}x{height}; "
                        "check the caps, or put rawvideoparse after a source of plain bytes"
                    )
                if (first, count) not in mapped:
                    mapped[first, count] = stack.enter_context(buffer.map_range(first, count, flags)).data
                shape, steps = (rows, columns, channels), (stride, channels * size, size)
                plane = np.ndarray(shape, self._dtype, mapped[first, count], skip, steps)
                planes.append(plane if channels > 1 else plane[..., 0])
            yield planes


def _is_all_of(frame: Frame, buffer: Any) -> bool:
    """Whether the planes follow each other, and are as long as the buffer."""
    planes = frame.planes
    starts = accumulate((plane.nbytes for plane in planes), initial=planes[0].ctypes.data)
    in_order = all(
        p.flags.c_contiguous and p.ctypes.data == at for p, at in zip(planes, starts, strict=False)
    )
    return in_order and sum(plane.nbytes for plane in planes) == buffer.get_size()


def _half(side: int) -> int:
    return (side + 1) // 2


def _turned(plane: Plane, orientation: str, *, back: bool = False) -> Plane:
    """Upright by an `image-orientation` tag, such as flip-rotate-90, since the network expects sky on top."""
    if not orientation:
        return plane
    turns, step = _QUARTER_TURNS.get(orientation.split("-")[-1], 0), -1 if "flip" in orientation else 1
    return np.rot90(plane, turns)[:, ::step] if back else np.rot90(plane[:, ::step], -turns)
