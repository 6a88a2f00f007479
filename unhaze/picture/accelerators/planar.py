"""A picture in planes, as a tensor on the CPU has it, through the CPU's kernels with no transposed copy."""

from functools import cached_property

import numpy as np

from unhaze.base.info import Size
from unhaze.kernels import cpu
from unhaze.picture.accelerators.cpu import VectorSteps, has_packed_rows
from unhaze.picture.accelerators.host import weighted_planes
from unhaze.picture.accelerators.windows import cropped, restore_covered
from unhaze.picture.arrays import NUMPY, Array, Window, edges_of
from unhaze.picture.colour import LUMA
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Plane, aligned_like
from unhaze.picture.pixels import Pixels, sample_grid
from unhaze.picture.smoothing import Effect


class PlanarPixels(Pixels):
    """`planes` is (3, H, W), of uint8 or of float32 from 0 to 1. `apply` gives a new array like it."""

    def __init__(self, planes: Plane, blue_first: bool) -> None:
        library = cpu.load()
        assert library
        self._order, self._steps = slice(None, None, -1 if blue_first else 1), VectorSteps(library)
        self._planes = planes if has_packed_rows(planes[0]) else np.ascontiguousarray(planes)
        self._rgb, self._peak = list(self._planes[self._order]), 255 if planes.dtype == np.uint8 else 1
        self.xp, self.size = NUMPY, Size(planes.shape[2], planes.shape[1])
        # The check of a float picture's scale asks for the same as the network does.
        self._averages: dict[tuple[object, ...], Array] = {}

    @cached_property
    def samples(self) -> Array:
        return self._steps.sample_planes(self._rgb, sample_grid(self.size))

    def luma(self) -> Array:
        return weighted_planes(self._rgb, [share / self._peak for share in LUMA])

    def averages(self, size: Size, window: Window) -> Array:
        if (key := (size, *edges_of(window))) not in self._averages:
            self._averages[key] = self._steps.shrink_planes(cropped(self._rgb, window), size)
        return self._averages[key]

    def apply(self, effect: Effect, window: Window, covered: Array, filter: NoiseFilter | None) -> Plane:
        result = aligned_like(self._planes)
        rgb = list(result[self._order])
        source, target = cropped(self._rgb, window), cropped(rgb, window)
        self._steps.apply_planes(effect.maps, source, target, effect.strength.item(), filter)
        restore_covered(rgb, self._rgb, window, covered)
        return result
