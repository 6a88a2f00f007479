"""Black that a recorder drew: bars, privacy masks, a fisheye's border, the box of a clock.

A network takes any true black for a sign of clear air. So these are kept from it, and are left as they are.
So are the regions that the user names.
"""

from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Floats, Frame, Layout, Plane, resize, shrink, to_yuv
from unhaze.runtime.dehaze.scene import THUMBNAIL, thumbnail_of

Mask = Plane  # uint8, 0 or 1

SAMPLES = 160  # at least this many a side are looked at
# In 8-bit levels. What a codec leaves of black, how flat it stays, and the least step that is an edge.
BLACK, FLAT, EDGE = 8, 2.0, 16
LEAST_SHARE, MOST_SHARE = 0.002, 0.9
# Drawn shapes are simple and end at once all round, where shadows and silhouettes are ragged or fade.
MOST_CORNERS, SHARP_SHARE = 32, 0.85
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Overlay:
    """The drawn parts of frames of one format, and the `regions` of the user's.

    Without `crops`, bars are masks like any other, for a network that must see the frame's own size.
    """

    def __init__(
        self, frame: Frame, samples: Mask | None, regions: Mask | None = None, *, crops: bool = True
    ) -> None:
        samples = np.zeros(_sampled(frame).shape[:2], np.uint8) if samples is None else samples
        self.regions = regions
        self._samples, self._black = (
            samples,
            _is_black(_sampled(frame), frame) & cv2.erode(samples, _NEIGHBOURS),
        )
        rows, columns = _steps(frame)
        inside, around = (
            change(samples, _NEIGHBOURS)
            .repeat(rows, 0)
            .repeat(columns, 1)[: frame.size.height, : frame.size.width]
            for change in (cv2.erode, cv2.dilate)
        )
        mask = inside | (around & _is_black(frame.planes[0], frame))
        mask = mask if regions is None else mask | regions
        self.leaves_nothing = bool(mask.all())
        crops = crops and not self.leaves_nothing
        left, top, width, height = cv2.boundingRect(1 - mask) if crops else (0, 0, *frame.size)
        # What bars leave of the picture, on whole samples of chroma.
        right, bottom = (
            min((left + width + 1) & ~1, frame.size.width),
            min((top + height + 1) & ~1, frame.size.height),
        )
        self.window = left & ~1, top & ~1, right, bottom
        self._mask = np.ascontiguousarray(self._cut(mask, frame))
        half = self._mask[::2, ::2] & self._mask[1::2, 1::2] if frame.is_yuv else self._mask
        self._has_masks = bool(self._mask.any())
        self._open = [1 - self._mask, 1 - half]
        self._sources: dict[Size, tuple[Plane, Plane]] = {}

    @property
    def uncovered(self) -> Mask:
        """Where in its `window` the maps apply."""
        return self._open[0]

    def fits(self, frame: Frame) -> bool:
        """Whether its black is still there."""
        return _is_slight(self._black > _is_black(_sampled(frame), frame))

    def covers(self, samples: Mask) -> bool:
        return _is_slight(samples > self._samples)

    def crop(self, frame: Frame) -> Frame:
        """A view of the frame without its bars."""
        return frame.reshaped(*(self._cut(plane, frame) for plane in frame.planes))

    def hide(self, frame: Frame, size: Size) -> Frame:
        """What a network of that size is to see: no bars, and each mask filled with what lies beside it."""
        frame = self.crop(frame)
        if not self._has_masks:
            return frame
        picture = self._filled(shrink(frame, size))
        return replace(frame, planes=((65535 * picture[..., ::-1] + 0.5).astype(np.uint16),), rgb=False)

    def thumbnail(self, frame: Frame) -> Floats:
        """Of what `hide` gives."""
        return thumbnail_of(self.crop(frame), self._filled if self._has_masks else None)

    @cached_property
    def filled_cells(self) -> NDArray[np.bool_]:
        """Where `thumbnail` is not the camera's own picture."""
        return resize(self._mask.astype(np.float32), THUMBNAIL) > 0

    def restore(self, original: Frame, inner: Frame) -> Frame:
        """`inner`, which was made from `crop(original)`, with the drawn parts as they were."""
        if original.is_yuv and not inner.is_yuv:  # from native mode
            y, *chroma = to_yuv(inner)
            inner = inner.with_planes(y, *([np.dstack(chroma)] if original.layout == Layout.NV12 else chroma))
        planes = [plane.copy() for plane in original.planes]
        for index, (whole, part) in enumerate(zip(planes, inner.planes, strict=True)):
            target = self._cut(whole, original)
            cv2.copyTo(part, self._open[bool(index)], target)
        return original.with_planes(*planes)

    def _filled(self, picture: Floats) -> Floats:
        size = Size(picture.shape[1], picture.shape[0])
        if size not in self._sources:
            covered = resize(self._mask.astype(np.float32), size) > 0
            self._sources[size] = _mirrored(cv2.dilate(covered.view(np.uint8), _NEIGHBOURS))
        return picture[self._sources[size]]

    def _cut(self, plane: Plane, frame: Frame) -> Plane:
        left, top, right, bottom = (edge * len(plane) // frame.size.height for edge in self.window)
        return plane[top:bottom, left:right]


def follow_overlay(
    known: Overlay | None, blind: Overlay | None, frame: Frame, *, search: bool
) -> Overlay | None:
    """The overlay of a scene's next frame. One that is known stays while it is black, even in the dark.

    `blind` has the user's regions alone, and is the overlay of a frame with nothing drawn.
    """
    if known and not known.fits(frame):
        known, search = blind, True
    if not search:
        return known
    found, regions = find_drawn(frame), blind.regions if blind else None
    if regions is not None:
        rows, columns = _steps(frame)
        found &= 1 - regions[::rows, ::columns]
    return Overlay(frame, found, regions) if found.any() and not (known and known.covers(found)) else known


def find_drawn(frame: Frame) -> Mask:
    """Which of the frame's samples lie in drawn black."""
    sampled = _sampled(frame)
    black = _is_black(sampled, frame)
    drawn, least = np.zeros_like(black), max(LEAST_SHARE * black.size, 12)
    if not least <= cv2.countNonZero(black) <= MOST_SHARE * black.size:
        return drawn
    levels = _levels(sampled, frame)
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(black, connectivity=4)
    for label in np.flatnonzero(boxes[1:count, cv2.CC_STAT_AREA] >= least) + 1:
        own = (labels == label).view(np.uint8)
        shape = _without_small_holes(own)
        # A codec blurs the nearest samples.
        near = cv2.dilate(shape, _NEIGHBOURS)
        ring = levels[np.greater(cv2.dilate(near, _NEIGHBOURS), near)]
        outlines, _ = cv2.findContours(shape, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        if (
            ring.size
            and np.mean(ring > BLACK + EDGE) >= SHARP_SHARE
            and levels[own > 0].std() <= FLAT
            and cv2.erode(shape, _NEIGHBOURS).any()
            and sum(len(cv2.approxPolyDP(outline, 1.5, closed=True)) for outline in outlines) <= MOST_CORNERS
        ):
            drawn |= shape
    return drawn


def _is_slight(differs: Mask) -> bool:
    """No more than the changing text of a clock."""
    return bool(differs.mean() <= LEAST_SHARE / 2)


def _without_small_holes(shape: Mask) -> Mask:
    """Text on black belongs to it, but not the picture inside a border."""
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(1 - shape, connectivity=4)
    return shape | (boxes[:, cv2.CC_STAT_AREA] < 0.01 * shape.size).take(np.asarray(labels, int))


def _mirrored(covered: Mask) -> tuple[Plane, Plane]:
    """For each pixel, the row and column to show there. A smooth fill would look like thick fog."""
    places = np.indices(covered.shape)
    if covered.all():
        return places[0], places[1]
    _, labels = cv2.distanceTransformWithLabels(covered, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    nearest = places[:, covered == 0].take(np.asarray(labels, int) - 1, axis=1)
    mirror = (2 * nearest - places).clip(0, np.reshape(covered.shape, (2, 1, 1)) - 1)
    rows, columns = np.where(covered[mirror[0], mirror[1]], nearest, mirror)
    return rows, columns


def _steps(frame: Frame) -> tuple[int, int]:
    return max(1, frame.size.height // SAMPLES), max(1, frame.size.width // SAMPLES)


def _sampled(frame: Frame) -> Plane:
    rows, columns = _steps(frame)
    return frame.planes[0][::rows, ::columns]


def _brightest(plane: Plane) -> Plane:
    return plane if plane.ndim == 2 else np.maximum(np.maximum(plane[..., 0], plane[..., 1]), plane[..., 2])


def _range(frame: Frame) -> tuple[float, float]:
    """The first plane's level of black, and its steps to one of 8 bits."""
    black, span = (frame.rgb_to_yuv[0, 3], frame.rgb_to_yuv[0, :3].sum()) if frame.is_yuv else (0, frame.peak)
    return black, span / 255


def _levels(plane: Plane, frame: Frame) -> NDArray[np.float64]:
    black, step = _range(frame)
    return (_brightest(plane) - float(black)) / step


def _is_black(plane: Plane, frame: Frame) -> Mask:
    black, step = _range(frame)
    return (_brightest(plane) <= int(black + BLACK * step)).view(np.uint8)
