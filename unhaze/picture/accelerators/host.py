"""A `Frame` as the picture's steps take it, without turning all of it into floats."""

from collections.abc import Callable, Sequence
from functools import cached_property

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.accelerators.cpu import cpu_steps
from unhaze.picture.accelerators.windows import cropped, restore_covered
from unhaze.picture.arrays import NUMPY, Array, Window, edges_of
from unhaze.picture.colour import LUMA, weighted
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Frame, Layout, Plane, to_yuv
from unhaze.picture.frames.hdr import as_displayed, from_gamma, is_hdr, to_gamma, white_of
from unhaze.picture.maps import Maps
from unhaze.picture.pixels import Pixels, sample_grid
from unhaze.picture.smoothing import Effect

ApplyFrame = Callable[[Maps, Frame, float, NoiseFilter | None], Frame]


class FramePixels(Pixels):
    """`apply` gives a new frame, which `apply_frame` corrects."""

    def __init__(self, frame: Frame, apply_frame: ApplyFrame | None = None) -> None:
        self.frame, self.xp, self.size = frame, NUMPY, frame.size
        self._steps = cpu_steps()
        self._apply_frame = apply_frame or self._steps.apply

    @cached_property
    def samples(self) -> Array:
        return self._steps.sample(self.frame, sample_grid(self.size))

    @cached_property
    def levels(self) -> Array:
        shares = self.frame.rgb_to_yuv[0, :3].tolist() if self.frame.is_yuv else LUMA
        return weighted(self.samples, [255 * share / sum(shares) for share in shares])

    def luma(self) -> Array:
        frame, first = self.frame, self.frame.planes[0]
        if frame.is_yuv:
            return (first[None, None] - np.float32(frame.rgb_to_yuv[0, 3])) * np.float32(
                frame.yuv_to_rgb[0, 0]
            )
        shares = LUMA if frame.rgb else LUMA[::-1]
        return weighted_planes(cv2.split(first), [share / frame.peak for share in shares])

    def shrink(self, size: Size, window: Window) -> Array:
        return self._steps.shrink(self.crop(window), size)

    def as_displayed(self, small: Array) -> Array:
        if not is_hdr(self.frame):
            return small
        shown = as_displayed(small[0].transpose(1, 2, 0), self.frame)
        return np.ascontiguousarray(shown.transpose(2, 0, 1)[None], np.float32)

    def crop(self, window: Window) -> Frame:
        """A view of the frame, or the frame itself."""
        if edges_of(window) == [(0, 0, *self.size)]:
            return self.frame
        return self.frame.reshaped(*cropped(self.frame.planes, window))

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
        planes = result.planes
        if part is not frame:
            planes = frame.empty_like().planes
            for target, inner in zip(cropped(planes, window), result.planes, strict=True):
                target[...] = inner
        restore_covered(planes, frame.planes, window, covered)
        return frame.with_planes(*planes)

    def _apply_hdr(self, maps: Maps, frame: Frame, strength: float, filter: NoiseFilter | None) -> Frame:
        """The maps know nothing above white, so a lamp keeps what it has beyond that, and no more."""
        picture, white = to_gamma(frame), white_of(frame)
        stretched = cv2.addWeighted(picture, 1 / white, picture, 0, 0)
        (after,) = self._steps.apply(maps, Frame((stretched,)), strength, filter).planes
        picture -= np.minimum(picture, np.uint16(white * 65535))
        return from_gamma(cv2.addWeighted(after, white, picture, 1, 0), frame)


def weighted_planes(planes: Sequence[Plane], weights: Sequence[float]) -> Array:
    """`weighted` for three planes of any type, with no copy of each as floats."""
    two = cv2.addWeighted(planes[0], weights[0], planes[1], weights[1], 0, dtype=cv2.CV_32F)
    return cv2.addWeighted(two, 1, planes[2], weights[2], 0, two, cv2.CV_32F)[None, None]


def network_view(frame: Frame, size: Size) -> Array:
    """A whole frame as a network of that size sees it."""
    small = cpu_steps().shrink(frame, size)
    return FramePixels(frame).as_displayed(small) if is_hdr(frame) else small


def network_input(frames: Sequence[Frame], size: Size) -> Array:
    return np.concatenate([network_view(frame, size) for frame in frames])
