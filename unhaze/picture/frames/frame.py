"""A picture as it travels through the runtime, and its conversions. Needs no PyAV."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from fractions import Fraction
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unhaze.base.errors import InputError
from unhaze.base.info import MAX_SIDE, Size

Plane = NDArray[Any]
Floats = NDArray[Any]  # float32, which OpenCV's annotations cannot promise

# Code points of ITU-T H.273, which FFmpeg uses too.
BT709, BT601 = 1, 6
# Matrix: the shares of red and of blue in luma.
_LUMA_SHARES = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
CACHE_LINE = 64  # bytes


class Layout(IntEnum):
    """How a frame's planes hold it; `unhaze_layout` in C. Rows may be padded."""

    I420 = 0  # uint8 Y (H, W), U and V (H/2, W/2), with H and W even
    NV12 = 1  # the same Y, and then U and V together as (H/2, W/2, 2)
    BGR8 = 2  # one array (H, W, 3), of any size
    BGR16 = 3
    RGB8 = 4
    I420_10 = 5  # I420 with 10 bits, as uint16


class Mastering(NamedTuple):
    """HDR's static metadata. Either part may be empty."""

    # The display's red, green, blue and white as x and y, and then its least and most nits.
    display: tuple[float, ...] = ()
    light: tuple[int, ...] = ()  # nits of the brightest pixel, and of the brightest frame's average


@dataclass(frozen=True)
class Colour:
    """A video's colour tags."""

    matrix: int = BT709
    full_range: bool = False
    primaries: int = BT709
    transfer: int = BT709
    mastering: Mastering = field(default_factory=Mastering)


@dataclass(frozen=True, eq=False)
class Frame:
    """An upright, progressive picture. Nothing writes to its planes, so frames may share them."""

    planes: tuple[Plane, ...]  # as in `Layout`
    # Of a BGR frame: how it is to be encoded.
    colour: Colour = Colour()
    time: float = 0.0  # seconds
    pixel_aspect: Fraction = Fraction(1)
    rgb: bool = False  # Of a single 8-bit plane: its channels are not in OpenCV's order.
    alpha: Plane | None = None  # (H, W), with as many bits as its Y has or would have
    track: int = 0  # which of a file's video tracks it is from

    @property
    def is_yuv(self) -> bool:
        return len(self.planes) > 1

    @property
    def deep(self) -> bool:
        """Whether it has more than 8 bits."""
        return self.planes[0].dtype == np.uint16

    @property
    def layout(self) -> Layout:
        if self.deep:
            return Layout.I420_10 if self.is_yuv else Layout.BGR16
        if self.is_yuv:
            return Layout.NV12 if len(self.planes) == 2 else Layout.I420
        return Layout.RGB8 if self.rgb else Layout.BGR8

    @property
    def peak(self) -> int:
        """The highest level."""
        return (1023 if self.is_yuv else 65535) if self.deep else 255

    @property
    def size(self) -> Size:
        return Size(self.planes[0].shape[1], self.planes[0].shape[0])

    @property
    def matrix(self) -> int:
        """The matrix that a player uses. It takes untagged video above standard definition for BT.709."""
        if self.colour.matrix in _LUMA_SHARES:
            return self.colour.matrix
        return BT709 if self.size.width >= 1280 or self.size.height > 576 else BT601

    @property
    def rgb_to_yuv(self) -> NDArray[np.float64]:
        """The affine map (4, 4) from RGB in [0, 1] to YUV, of 10 bits if the frame is deep and else of 8."""
        return _rgb_to_yuv(self.matrix, self.colour.full_range, 4 if self.deep else 1)

    @property
    def yuv_to_rgb(self) -> Floats:
        return _yuv_to_rgb(self.matrix, self.colour.full_range, 4 if self.deep else 1)

    def with_planes(self, *planes: Plane) -> "Frame":
        return replace(self, planes=planes)

    def empty_like(self) -> "Frame":
        """With new planes, to be filled before it is shared. They follow each other in one block."""
        if not self.is_yuv:
            return self.with_planes(aligned_like(self.planes[0]))
        return self.in_block(_aligned(sum(plane.size for plane in self.planes), self.planes[0].dtype))

    def in_block(self, block: Plane) -> "Frame":
        """With planes that are consecutive views of a flat array."""
        edges = pairwise(accumulate((plane.size for plane in self.planes), initial=0))
        parts = zip(edges, self.planes, strict=True)
        return self.with_planes(*(block[start:end].reshape(plane.shape) for (start, end), plane in parts))

    def canonical(self) -> "Frame":
        """NV12 as I420 and RGB as BGR, which leaves two layouts for each depth."""
        if self.layout == Layout.NV12:
            return self.with_planes(self.planes[0], *cv2.split(self.planes[1]))
        if self.layout == Layout.RGB8:
            return replace(self, planes=(cv2.cvtColor(self.planes[0], cv2.COLOR_RGB2BGR),), rgb=False)
        return self

    def reshaped(self, *planes: Plane) -> "Frame":
        """With planes of another size, tagged if that would change a player's guess at the matrix."""
        frame = self.with_planes(*planes)
        if frame.matrix == self.matrix:
            return frame
        return replace(frame, colour=replace(self.colour, matrix=self.matrix))


@cache
def _rgb_to_yuv(matrix: int, full_range: bool, step: int) -> NDArray[np.float64]:
    """`step` is the levels in one of 8 bits."""
    red, blue = _LUMA_SHARES[matrix]
    limited, full = (16 * step, 219 * step, 224 * step), (0, 256 * step - 1, 256 * step - 1)
    black, luma_span, chroma_span = full if full_range else limited
    grey = 128 * step
    luma = np.array([red, 1 - red - blue, blue])
    u = ([0, 0, 1] - luma) / (2 - 2 * blue)
    v = ([1, 0, 0] - luma) / (2 - 2 * red)
    affine = np.array(
        [[*luma * luma_span, black], [*u * chroma_span, grey], [*v * chroma_span, grey], [0, 0, 0, 1]]
    )
    affine.flags.writeable = False
    return affine


@cache
def _yuv_to_rgb(matrix: int, full_range: bool, step: int) -> Floats:
    affine = np.linalg.inv(_rgb_to_yuv(matrix, full_range, step))
    affine.flags.writeable = False
    return affine


def aligned_like(plane: Plane) -> Plane:
    """An empty one that starts on a line of the cache, so that no vector lies across two."""
    return _aligned(plane.size, plane.dtype).reshape(plane.shape)


def _aligned(count: int, dtype: np.dtype[Any]) -> Plane:
    memory = np.empty(count * dtype.itemsize + CACHE_LINE, np.uint8)
    # Through `data`, the result is the `base` of its own views, as `as_block` needs.
    return np.frombuffer(memory.data, dtype, count, -memory.ctypes.data % CACHE_LINE)


def as_block(planes: tuple[Plane, ...]) -> Plane | None:
    """The flat array of which the planes are consecutive views, as `Frame.in_block` makes them, if any."""
    block = planes[0].base
    if not (isinstance(block, np.ndarray) and block.shape == (sum(plane.size for plane in planes),)):
        return None
    views = Frame(planes).in_block(block).planes
    pairs = zip(planes, views, strict=True)
    return (
        block if all(one.__array_interface__ == other.__array_interface__ for one, other in pairs) else None
    )


def check_size(size: Size, name: object) -> None:
    """Refuse a picture that is past the limit."""
    if max(size) > MAX_SIDE:
        raise InputError(f"{name}: {size} is past the limit of {MAX_SIDE} pixels a side; scale it down first")


def resize(plane: Plane, size: Size) -> Plane:
    """Resize by area averaging."""
    height, width = plane.shape[:2]
    # OpenCV's averages are right only where neither side grows.
    plane = cv2.resize(
        plane, (min(width, size.width), min(height, size.height)), interpolation=cv2.INTER_AREA
    )
    if size.width > width:
        plane = _more_rows(plane.swapaxes(0, 1), size.width).swapaxes(0, 1)
    return np.ascontiguousarray(_more_rows(plane, size.height) if size.height > height else plane)


def _more_rows(plane: Plane, rows: int) -> Plane:
    """Each new row lies over one old row, or over parts of two."""
    first, part = np.divmod(np.arange(rows) * len(plane), rows)
    share = (np.maximum(part + len(plane) - rows, 0) / len(plane)).astype(np.float32)
    above, below = plane[first].astype(np.float32), plane[np.minimum(first + 1, len(plane) - 1)]
    mixed = above + share.reshape(-1, *[1] * (plane.ndim - 1)) * (below - above)
    return mixed if plane.dtype == np.float32 else mixed.round().astype(plane.dtype)


def shrink(frame: Frame, size: Size) -> Floats:
    """The frame as a network sees it: RGB in [0, 1], (height, width, 3)."""
    frame = frame.canonical()
    planes = [resize(_fewer_rows(plane, size.height), size) for plane in frame.planes]
    if not frame.is_yuv:
        return planes[0][..., ::-1] / np.float32(frame.peak)
    return cv2.transform(cv2.merge(planes), frame.yuv_to_rgb[:3]).clip(0, 1)


def _fewer_rows(plane: Plane, rows: int) -> Floats:
    """A plane as floats. A large one is area-averaged to `rows` rows, which OpenCV is slow to do."""
    if len(plane) <= 2 * rows or plane.size < 1 << 18:
        return plane.astype(np.float32)
    flat = plane.reshape(len(plane), -1)
    whole, part = np.divmod(np.arange(rows + 1) * len(plane), rows)
    sums = np.vstack([cv2.reduce(flat[a:b], 0, cv2.REDUCE_SUM, dtype=cv2.CV_32F) for a, b in pairwise(whole)])
    # The part of each edge's row that belongs to the band above it.
    above = flat[np.minimum(whole, len(plane) - 1)] * (part[:, None] / rows).astype(np.float32)
    return ((sums + np.diff(above, axis=0)) * (rows / len(plane))).reshape(rows, *plane.shape[1:])


def yuv_to_bgr(planes: tuple[Plane, ...], rgb_to_yuv: NDArray[np.float64]) -> Plane:
    """BGR of 8 or 16 bits, from Y, U and V planes of 8 or 10, whatever the size of the last two."""
    size = planes[0].shape[::-1]
    yuv = cv2.merge([cv2.resize(plane, size, interpolation=cv2.INTER_LINEAR) for plane in planes])
    return cv2.transform(yuv, np.iinfo(planes[0].dtype).max * np.linalg.inv(rgb_to_yuv)[2::-1])


def to_bgr(frame: Frame) -> Plane:
    frame = frame.canonical()
    return yuv_to_bgr(frame.planes, frame.rgb_to_yuv) if frame.is_yuv else frame.planes[0]


def to_yuv(frame: Frame, *, subsampled: bool = True) -> tuple[Plane, ...]:
    """A frame's Y, U and V planes of 8 or 10 bits, as 4:2:0 or 4:4:4."""
    planes = frame.canonical().planes
    if not frame.is_yuv:
        bgr_to_yuv = frame.rgb_to_yuv[:3, [2, 1, 0, 3]] / [*[frame.peak] * 3, 1]
        yuv = cv2.transform(planes[0], bgr_to_yuv)
        planes = tuple(cv2.split(np.minimum(yuv, 1023, out=yuv) if frame.deep else yuv))
    width, height = frame.size
    chroma_size = Size(width // 2, height // 2) if subsampled else frame.size
    if planes[1].shape[::-1] == chroma_size:
        return planes
    return planes[0], resize(planes[1], chroma_size), resize(planes[2], chroma_size)


def side_by_side(left: Frame, right: Frame) -> Frame:
    left, right = left.canonical(), right.canonical()
    if left.alpha is not None:
        left = replace(left, alpha=np.hstack([left.alpha] * 2))
    if left.is_yuv and right.is_yuv:
        return left.reshaped(*map(np.hstack, zip(left.planes, right.planes, strict=True)))
    return left.reshaped(np.hstack([to_bgr(left), to_bgr(right)]))
