"""What lies over the camera's picture: drawn black, and the regions that the user names.

A network takes any true black for a sign of clear air. So bars are cut off, masks are filled in, and both
are left as they are in the result.
"""

from typing import NamedTuple

import numpy as np

from unhaze.base.info import Size
from unhaze.picture.arrays import PICTURE, Array, Window, arange, choose, namespace, size_of
from unhaze.picture.drawn import BLACK, erode, find_drawn, grow, is_much
from unhaze.picture.mirror import Mirror, mirror_for, no_mirror
from unhaze.picture.pixels import SAMPLES, Pixels, sample_grid, sampled

THUMBNAIL = Size(16, 16)
# The size at which a thumbnail's masks are filled.
_FILLED = Size(SAMPLES // 2, SAMPLES // 2)
# A share of a cell that is more than rounding, and that no whole number of pixels gives.
_TRACE = 1 / 777


class Overlay(NamedTuple):
    drawn: Array  # a mask of the samples
    black: Array  # those of them that must stay black for the overlay to hold
    covered: Array  # a mask of the pixels
    window: Window  # what bars leave of the frame, on whole samples of chroma
    has_masks: Array  # whether anything in the window is covered
    mirror: Mirror  # at the working size
    samples_window: Window
    thumbnail_mirror: Mirror
    covered_cells: Array  # where the thumbnail is not the camera's own picture

    def hide(self, pixels: Pixels, size: Size) -> Array:
        """What a network of the working size is to see."""
        small = pixels.shrink(size, self.window)
        return pixels.as_displayed(choose(self.has_masks, lambda: self.mirror.fill(small), lambda: small))

    def thumbnail(self, pixels: Pixels) -> Array:
        """The same, from the samples alone."""
        xp, samples, window = pixels.xp, pixels.samples, self.samples_window
        small = choose(
            self.has_masks,
            lambda: xp.shrink(self.thumbnail_mirror.fill(xp.shrink(samples, _FILLED, window)), THUMBNAIL),
            lambda: xp.shrink(samples, THUMBNAIL, window),
        )
        return pixels.as_displayed(xp.clip(small, 0, 1))

    def is_gone(self, pixels: Pixels) -> Array:
        """Whether its black has gone. Until then it holds, even when dusk has taken its edge away."""
        return choose(
            pixels.xp.any(self.black),
            lambda: is_much(self.black & (pixels.levels > BLACK)),
            lambda: False,
        )


def regions_overlay(pixels: Pixels, regions: Array | None, size: Size, crops: bool) -> Overlay:
    """The overlay of a frame with nothing drawn. `regions` is a mask of the pixels, as a NumPy array.

    Without `crops`, a strip along an edge is filled as any mask is, for a network that sees every pixel.
    """
    xp = pixels.xp
    none = xp.asarray(np.zeros((1, 1, 1, 1))) > 0
    if regions is not None:
        return _covering(xp.asarray(regions) > 0, none, none, size, crops)
    window, samples_window = (Window(0, 0, *whole) for whole in (pixels.size, sample_grid(pixels.size)))
    return Overlay(
        none, none, none, window, False, no_mirror(xp, size), samples_window, no_mirror(xp, _FILLED), none
    )


def search(known: Overlay, regions: Overlay, pixels: Pixels, size: Size) -> Overlay:
    """A new overlay if more is drawn than `known` has, and otherwise that one."""
    xp, levels = pixels.xp, pixels.levels
    drawn = find_drawn(levels)
    if size_of(regions.covered) == pixels.size:
        drawn = drawn & ~sampled(regions.covered, size_of(drawn))

    def found() -> Overlay:
        inside = erode(drawn)
        # Inside a shape every pixel is drawn, and along its edge those that are black.
        limit = xp.where(inside, 2, xp.where(grow(drawn, 2), BLACK / 255, -1))
        covered = (pixels.luma() < sampled(limit, pixels.size)) | regions.covered
        return _covering(covered, drawn, inside & (levels < BLACK), size, crops=True)

    # NumPy is slow to broadcast `&` over a mask of one number, and quick to compare with it.
    return choose(is_much(drawn > known.drawn), found, lambda: known)


def _covering(covered: Array, drawn: Array, black: Array, size: Size, crops: bool) -> Overlay:
    xp = namespace(covered)
    pixels = xp.asarray(covered)
    samples = sampled(pixels, sample_grid(size_of(covered)))
    window, samples_window = (
        _window_around(mask, multiple) if crops else Window(0, 0, *size_of(mask))
        for mask, multiple in ((pixels, 2), (samples, 1))
    )
    cells, coarse = xp.shrink(pixels, size, window), xp.shrink(samples, _FILLED, samples_window)
    has_masks, covered_cells = xp.max(cells, PICTURE) > 0, xp.shrink(coarse, THUMBNAIL) > _TRACE

    def mirror_of(share: Array) -> Mirror:
        return choose(
            has_masks, lambda: mirror_for(grow(share > _TRACE)), lambda: no_mirror(xp, size_of(share))
        )

    mirror, thumbnail_mirror = mirror_of(cells), mirror_of(coarse)
    return Overlay(
        drawn, black, covered, window, has_masks, mirror, samples_window, thumbnail_mirror, covered_cells
    )


def _window_around(covered: Array, multiple: int) -> Window:
    """The least that holds every open pixel, with its edges on a multiple. With none, it is the frame."""
    xp = namespace(covered)

    def span(lines: Array, place: Array, length: int) -> tuple[Array, Array]:
        is_open = (lines < 0.5) | (xp.min(lines, PICTURE) > 0.5)
        first = xp.min(xp.where(is_open, place, length), PICTURE)
        last = xp.max(xp.where(is_open, place, 0), PICTURE)
        return xp.floor(first / multiple) * multiple, xp.minimum(
            (xp.floor(last / multiple) + 1) * multiple, length
        )

    width, height = size_of(covered)
    left, right = span(xp.min(covered, (2,)), xp.asarray(arange(width)), width)
    top, bottom = span(xp.min(covered, (3,)), xp.reshape(xp.asarray(arange(height)), (height, 1)), height)
    return Window(left, top, right, bottom)
