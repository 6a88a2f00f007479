"""The steps that touch every pixel of a frame. A subclass may do any of them faster, to the same result."""

from functools import cached_property, lru_cache

from unhaze.base.info import Size
from unhaze.picture.apply import apply
from unhaze.picture.arrays import Array, Arrays, Window, arange, namespace, size_of
from unhaze.picture.colour import luma
from unhaze.picture.denoise import Denoiser, NoiseFilter
from unhaze.picture.drawn import TILE
from unhaze.picture.smoothing import Effect

# This many a side average noise away, and cost the same at any frame size.
SAMPLES = 160


class Pixels:
    """A batch of frames as RGB from 0 to 1."""

    xp: Arrays
    size: Size

    def __init__(self, rgb: Array) -> None:
        self.rgb, self.xp, self.size = rgb, namespace(rgb), size_of(rgb)

    @cached_property
    def samples(self) -> Array:
        """The pixels at `sample_grid`."""
        return sampled(self.rgb, sample_grid(self.size))

    @cached_property
    def levels(self) -> Array:
        """Their luma, in 8-bit levels."""
        return luma(self.samples) * 255

    def luma(self) -> Array:
        return luma(self.rgb)

    def averages(self, size: Size, window: Window) -> Array:
        """Floats may lie outside 0 to 1."""
        return self.xp.shrink(self.rgb, size, window)

    def shrink(self, size: Size, window: Window) -> Array:
        return self.xp.clip(self.averages(size, window), 0, 1)

    def as_displayed(self, small: Array) -> Array:
        """A small copy in the standard range that the networks know, which RGB has already."""
        return small

    def apply(self, effect: Effect, window: Window, covered: Array, filter: NoiseFilter | None) -> Array:
        """The frames with the effect, except where they are covered. Only the filter's are clipped."""
        xp, rgb = self.xp, self.rgb
        result = xp.where(covered, rgb, apply(effect.maps, rgb, effect.strength, window))
        if not filter:
            return result
        return xp.where(covered, rgb, filter(Denoiser(), xp.clip(result, 0, 1), self.size))

    def finished(self, result: Array | None) -> Array:
        """What `apply` gave, or with None the frames as they came, within their range."""
        return self.xp.clip(self.rgb if result is None else result, 0, 1)


def sample_grid(size: Size) -> Size:
    return Size(*(max(TILE, min(int(side), SAMPLES) // TILE * TILE) for side in size))


def sampled(pictures: Array, size: Size) -> Array:
    """The pixel under the centre of each of a new size's."""
    xp, old = namespace(pictures), size_of(pictures)
    rows, columns = centres(size.height, old.height), centres(size.width, old.width)
    # Columns are the slower to take, so they are taken from the fewer rows.
    if int(size.height) > int(old.height):
        return xp.take(xp.take(pictures, columns, 3), rows, 2)
    return xp.take(xp.take(pictures, rows, 2), columns, 3)


@lru_cache(maxsize=64)
def centres(cells: int, pixels: int) -> Array:
    return (2 * arange(cells) + 1) * pixels // (2 * cells)
