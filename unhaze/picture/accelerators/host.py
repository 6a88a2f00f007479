"""A `Frame` as the picture's steps take it, without turning all of it into floats."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.accelerators.cpu import cpu_steps
from unhaze.picture.accelerators.denoisers import Planes, cpu_denoiser
from unhaze.picture.arrays import NUMPY, Array, Window, edges_of
from unhaze.picture.colour import LUMA, transform, weighted
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Frame, Layout, Plane, to_yuv
from unhaze.picture.frames.hdr import as_displayed, from_gamma, is_hdr, to_gamma, white_of
from unhaze.picture.maps import Maps
from unhaze.picture.pixels import Pixels, centres, sample_grid
from unhaze.picture.smoothing import Effect

ApplyFrame = Callable[[Maps, Frame, float, NoiseFilter | None], Frame]


class FramePixels(Pixels):
    """`apply` gives a new frame, which `apply_frame` corrects."""

    def __init__(self, frame: Frame, apply_frame: ApplyFrame | None = None) -> None:
        self.frame, self.xp, self.size = frame, NUMPY, frame.size
        self._apply_frame = apply_frame or apply_on_cpu

    @cached_property
    def samples(self) -> Array:
        first, *chroma = self.frame.planes
        picked = [
            sampled_plane(first, self.size, 1),
            *(sampled_plane(plane, self.size, 2) for plane in chroma),
        ]
        levels = np.array([[channel for plane in picked for channel in cv2.split(plane)]])
        if chroma:
            return transform(levels.astype(np.float32), self.frame.yuv_to_rgb)
        return levels[:, :: 1 if self.frame.rgb else -1] * np.float32(1 / self.frame.peak)

    @cached_property
    def levels(self) -> Array:
        shares = self.frame.rgb_to_yuv[0, :3] if self.frame.is_yuv else np.array(LUMA)
        return weighted(self.samples, (255 * shares / shares.sum()).tolist())

    def luma(self) -> Array:
        frame, first = self.frame, self.frame.planes[0]
        if frame.is_yuv:
            return (first[None, None] - np.float32(frame.rgb_to_yuv[0, 3])) * np.float32(
                frame.yuv_to_rgb[0, 0]
            )
        weights = np.array(LUMA if frame.rgb else LUMA[::-1], np.float32) / frame.peak
        return weighted(first.transpose(2, 0, 1)[None], list(weights))

    def shrink(self, size: Size, window: Window) -> Array:
        return cpu_steps().shrink(self.crop(window), size)

    def as_displayed(self, small: Array) -> Array:
        if not is_hdr(self.frame):
            return small
        shown = as_displayed(small[0].transpose(1, 2, 0), self.frame)
        return np.ascontiguousarray(shown.transpose(2, 0, 1)[None], np.float32)

    def crop(self, window: Window) -> Frame:
        """A view of the frame, or the frame itself."""
        (edges,), frame = edges_of(window), self.frame
        if edges == (0, 0, *self.size):
            return frame
        return frame.reshaped(*(self._cut(plane, edges) for plane in frame.planes))

    def apply(self, effect: Effect, window: Window, covered: Array, filter: NoiseFilter | None) -> Frame:
        frame, part = self.frame, self.crop(window)
        result = (self._apply_hdr if is_hdr(frame) else self._apply_frame)(
            effect.maps, part, effect.strength.item(), filter
        )
        if covered.size == 1 and not covered:
            return result
        if frame.is_yuv and result.layout != frame.layout:
            y, *chroma = to_yuv(result)
            result = result.with_planes(y, *([np.dstack(chroma)] if frame.layout == Layout.NV12 else chroma))
        planes, (edges,) = result.planes, edges_of(window)
        if part is not frame or filter:  # The filter remembers the planes that it was given.
            planes = frame.empty_like().planes
            for whole, inner in zip(planes, result.planes, strict=True):
                self._cut(whole, edges)[...] = inner
        mask = covered[0, 0].view(np.uint8)
        for plane, original in zip(planes, frame.planes, strict=True):
            if mask.shape != plane.shape[:2]:
                mask = cv2.resize(mask, plane.shape[1::-1], interpolation=cv2.INTER_NEAREST)
            cv2.copyTo(original, mask, plane)
        return frame.with_planes(*planes)

    def _apply_hdr(self, maps: Maps, frame: Frame, strength: float, filter: NoiseFilter | None) -> Frame:
        """The maps know nothing above white, so a lamp keeps what it has beyond that, and no more."""
        picture, white = to_gamma(frame), white_of(frame)
        stretched = cv2.addWeighted(picture, 1 / white, picture, 0, 0)
        (after,) = apply_on_cpu(maps, Frame((stretched,)), strength, filter).planes
        picture -= np.minimum(picture, np.uint16(white * 65535))
        return from_gamma(cv2.addWeighted(after, white, picture, 1, 0), frame)

    def _cut(self, plane: Plane, edges: Window) -> Plane:
        left, top, right, bottom = (edge * len(plane) // self.size.height for edge in edges)
        return plane[top:bottom, left:right]


def apply_on_cpu(maps: Maps, frame: Frame, strength: float, filter: NoiseFilter | None) -> Frame:
    result = cpu_steps().apply(maps, frame, strength)
    if filter:
        filter(cpu_denoiser(), Planes(result.planes, result.peak), result.size)
    return result


def sampled_plane(plane: Plane, size: Size, step: int) -> Plane:
    """`step` is the pixels a side that share one of the plane's values."""
    return cv2.remap(plane, _sample_coordinates(size, step), np.empty(0), cv2.INTER_NEAREST)


@lru_cache(maxsize=64)
def _sample_coordinates(size: Size, step: int) -> Plane:
    return np.dstack(np.meshgrid(*map(centres, sample_grid(size), size))).astype(np.int16) // step


def network_input(frames: Sequence[Frame], size: Size) -> Array:
    """Whole frames as a network of that size sees them."""
    every = map(FramePixels, frames)
    return np.concatenate([one.as_displayed(one.shrink(size, Window(0, 0, *one.size))) for one in every])
