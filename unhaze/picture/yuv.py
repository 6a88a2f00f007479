"""The steps that touch every pixel, for 4:2:0 in any kind of array, with no conversion to RGB."""

from functools import cached_property
from typing import NamedTuple

from unhaze.base.info import Size
from unhaze.picture.apply import apply_yuv, halved
from unhaze.picture.arrays import Array, Window, namespace, size_of
from unhaze.picture.colour import transform
from unhaze.picture.denoise import Denoiser, NoiseFilter
from unhaze.picture.frames.frame import Frame
from unhaze.picture.pixels import Pixels, sample_grid, sampled
from unhaze.picture.smoothing import Effect


class Yuv(NamedTuple):
    """In 8-bit levels."""

    y: Array
    uv: Array  # two channels of half the size


class YuvPixels(Pixels):
    """Of `like`, only the colour is read."""

    def __init__(self, planes: Yuv, like: Frame) -> None:
        self.planes, self.xp, self.size = planes, namespace(planes.y), size_of(planes.y)
        self.to_rgb, self.to_yuv = like.yuv_to_rgb, like.rgb_to_yuv

    @cached_property
    def samples(self) -> Array:
        return self._as_rgb(*(sampled(plane, sample_grid(self.size)) for plane in self.planes))

    @cached_property
    def levels(self) -> Array:
        return self._as_luma(sampled(self.planes.y, sample_grid(self.size))) * 255

    def luma(self) -> Array:
        return self._as_luma(self.planes.y)

    def averages(self, size: Size, window: Window) -> Array:
        y, uv = self.planes
        return self._as_rgb(self.xp.shrink(y, size, window), self.xp.shrink(uv, size, halved(window)))

    def corrected(self, planes: Yuv, effect: Effect, window: Window) -> Yuv:
        return Yuv(*apply_yuv(effect.maps, *planes, self.to_rgb, self.to_yuv, effect.strength, window))

    def apply(self, effect: Effect, window: Window, covered: Array, filter: NoiseFilter | None) -> Yuv:
        result = self.corrected(self.planes, effect, window)
        if filter:
            result = filter(_YuvDenoiser(), self._clipped(result), self.size)
        masks = (self.xp.asarray(mask) for mask in (covered, covered[:, :, ::2, ::2]))
        return Yuv(
            *(new + (old - new) * mask for old, new, mask in zip(self.planes, result, masks, strict=True))
        )

    def finished(self, result: Yuv | None) -> Array:
        return self._clipped(result or self.planes)

    def _clipped(self, planes: Yuv) -> Yuv:
        return Yuv(*(self.xp.clip(plane, 0, 255) for plane in planes))

    def _as_rgb(self, y: Array, uv: Array) -> Array:
        return transform(self.xp.concat([y, uv], 1), self.to_rgb)

    def _as_luma(self, y: Array) -> Array:
        return (y - float(self.to_yuv[0, 3])) * float(self.to_rgb[0, 0])


class _YuvDenoiser(Denoiser):
    """Chroma has no say in what moves."""

    def compare(self, picture: Yuv, before: Yuv, block: Size) -> tuple[Array, Array]:
        shift, spread = super().compare(picture.y, before.y, block)
        return shift / 255, spread / 255

    def hold(self, picture: Yuv, before: Yuv, weight: Array, limit: Array, block: Size) -> Yuv:
        half = Size(block.width // 2, block.height // 2)
        return Yuv(
            super().hold(picture.y, before.y, weight, limit * 255, block),
            super().hold(picture.uv, before.uv, weight, limit * 255, half),
        )
