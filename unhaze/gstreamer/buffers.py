"""From a GStreamer buffer to a `Frame`, and back into the same buffer."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from operator import is_
from typing import Any, NamedTuple

import cv2
import numpy as np
from gi.repository import Gst, GstVideo

from unhaze.base.errors import UnhazeError
from unhaze.base.info import Size
from unhaze.picture.frames.frame import CACHE_LINE, Colour, Frame, Plane, check_size, to_yuv

_DEFAULT_RATE = 30
_READ_AND_WRITE = Gst.MapFlags.READ | Gst.MapFlags.WRITE
_ALIGNED = Gst.AllocationParams()
_ALIGNED.align = CACHE_LINE - 1  # a mask
_OPAQUE = 0xFF000000
_QUARTER_TURNS = {"90": 1, "180": 2, "270": 3}


class _Place(NamedTuple):
    """Of a plane in a buffer."""

    offset: int
    stride: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def length(self) -> int:
        return (self.shape[0] - 1) * self.stride + self.row_bytes

    def view(self, memory: Any, offset: int) -> Plane:
        size = self.dtype.itemsize
        steps = (self.stride, self.row_bytes // self.shape[1], size)
        return np.ndarray(self.shape, self.dtype, memory, offset, steps[: len(self.shape)])


class _Spares(ExitStack):
    """New buffers that are laid out like a given one. They are mapped until this is closed."""

    def __init__(self, size: int, places: list[_Place]) -> None:
        super().__init__()
        self._size, self._places = size, places
        self._made: list[tuple[Any, list[Plane]]] = []

    def planes_like(self, frame: Frame) -> list[Plane] | None:
        wanted, held = ([(one.shape, one.dtype) for one in each] for each in (frame.planes, self._places))
        if wanted != held:
            return None
        buffer = Gst.Buffer.new_allocate(None, self._size, _ALIGNED)
        mapped = self.enter_context(buffer.map_range(0, 1, _READ_AND_WRITE))
        _clear_padding(block := np.ndarray(self._size, np.uint8, mapped.data), self._places)
        self._made.append((buffer, planes := [place.view(block, place.offset) for place in self._places]))
        return planes

    def holding(self, frame: Frame) -> Any:
        """The one whose planes are the frame's, or None."""
        return next((buffer for buffer, planes in self._made if all(map(is_, planes, frame.planes))), None)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Shared(Frame):
    """Its memory is still in use, so its result is made in the memory that will take its place."""

    spares: _Spares

    def empty_like(self) -> Frame:
        planes = self.spares.planes_like(self)
        return self.with_planes(*planes) if planes else super().empty_like()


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
        places = self._places(buffer)
        with _Spares(buffer.get_size(), places) as spares:
            with self._reading(buffer, places, time, orientation) as hazy:
                if not (orientation or buffer.is_all_memory_writable()):
                    hazy = _Shared(**vars(hazy), spares=spares)
                clear = process(hazy)
            if clear is hazy:
                return
            if not (clear.rgb == hazy.rgb and (spare := spares.holding(clear))):
                self._write(buffer, places, clear, orientation)
                return
        buffer.replace_all_memory(spare.get_all_memory())

    @contextmanager
    def _reading(self, buffer: Any, places: list[_Place], time: float, orientation: str) -> Iterator[Frame]:
        """The picture, upright. It may be a view of the buffer, so it is valid only inside the block."""
        with _mapped(buffer, places, Gst.MapFlags.READ) as (first, *chroma):
            if chroma and (first.shape[0] % 2 or first.shape[1] % 2):
                first = np.pad(first, [(0, side % 2) for side in first.shape], "edge")
            elif self._channels == [4]:
                first = cv2.cvtColor(first, cv2.COLOR_BGRA2BGR)
            planes = [first, *chroma]
            if orientation:
                planes = [np.ascontiguousarray(_turned(plane, orientation)) for plane in planes]
            yield Frame(tuple(planes), self._colour, time, rgb=self._rgb)

    def _write(self, buffer: Any, places: list[_Place], frame: Frame, orientation: str) -> None:
        # GStreamer would first copy memory that a decoder or a `tee` still uses, which only padding needs.
        size = buffer.get_size()
        if size == self._bytes_replaced and not buffer.is_all_memory_writable():
            buffer.replace_all_memory(Gst.Allocator.find(None).alloc(size, None))
        with _mapped(buffer, places, _READ_AND_WRITE) as targets:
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

    def _places(self, buffer: Any) -> list[_Place]:
        meta = GstVideo.buffer_get_video_meta(buffer)
        width, height, offsets, strides = (
            (meta.width, meta.height, meta.offset, meta.stride) if meta else self._default
        )
        places = list[_Place]()
        for channels, offset, stride in zip(self._channels, offsets, strides, strict=False):
            sides = (_half(height), _half(width)) if places else (height, width)
            places.append(_Place(offset, stride, (*sides, channels) if channels > 1 else sides, self._dtype))
        if any(place.offset + place.length > buffer.get_size() for place in places):
            raise UnhazeError(
                f"a buffer of {buffer.get_size()} bytes is too small for {width}x{height}; "
                "check the caps, or put rawvideoparse after a source of plain bytes"
            )
        return places


@contextmanager
def _mapped(buffer: Any, places: list[_Place], flags: Any) -> Iterator[list[Plane]]:
    """Each block of memory is mapped on its own, since mapping them as one would copy them."""
    planes, mapped = [], {}
    with ExitStack() as stack:
        for place in places:
            _, first, count, skip = buffer.find_memory(place.offset, place.length)
            if (first, count) not in mapped:
                mapped[first, count] = stack.enter_context(buffer.map_range(first, count, flags)).data
            planes.append(place.view(mapped[first, count], skip))
        yield planes


def _clear_padding(block: Plane, places: list[_Place]) -> None:
    """It must not carry away what the memory last held."""
    end = 0
    for place in sorted(places, key=lambda place: place.offset):
        block[end : place.offset] = 0
        end = place.offset + place.length
        if place.stride > (row_bytes := place.row_bytes):
            block[place.offset : end - row_bytes].reshape(-1, place.stride)[:, row_bytes:] = 0
    block[end:] = 0


def _half(side: int) -> int:
    return (side + 1) // 2


def _turned(plane: Plane, orientation: str, *, back: bool = False) -> Plane:
    """Upright by an `image-orientation` tag, such as flip-rotate-90, since the network expects sky on top."""
    if not orientation:
        return plane
    turns, step = _QUARTER_TURNS.get(orientation.split("-")[-1], 0), -1 if "flip" in orientation else 1
    return np.rot90(plane, turns)[:, ::step] if back else np.rot90(plane[:, ::step], -turns)
