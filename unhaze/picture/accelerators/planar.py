"""A picture in planes, as a tensor on the CPU has it, through the CPU's kernels with no transposed copy."""

from functools import cached_property

import numpy as np

from unhaze.base.info import Size
from unhaze.kernels import cpu
from unhaze.picture.accelerators.cpu import VectorSteps, has_packed_rows
from unhaze.picture.accelerators.denoisers import Planes, cpu_denoiser
from unhaze.picture.accelerators.host import sampled_plane
from unhaze.picture.arrays import NUMPY, Array, Window, edges_of
from unhaze.picture.colour import LUMA, weighted
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Plane
from unhaze.picture.pixels import Pixels
from unhaze.picture.smoothing import Effect


class PlanarPixels(Pixels):
    """`planes` is (3, H, W), of uint8 or of float32 from 0 to 1. `apply` gives a new array like it."""

    def __init__(self, planes: Plane, blue_first: bool) -> None:
        library = cpu.load()
        assert library
        self._order, self._steps = slice(None, None, -1 if blue_first else 1), VectorSteps(library)
        self._planes = planes if has_packed_rows(planes[0]) else np.ascontiguousarray(planes)
        self._peak = 255 if planes.dtype == np.uint8 else 1
        self.xp, self.size = NUMPY, Size(planes.shape[2], planes.shape[1])

    @cached_property
    def samples(self) -> Array:
        levels = [sampled_plane(plane, self.size, 1) for plane in self._planes[self._order]]
        return np.array([levels]) * np.float32(1 / self._peak)

    def luma(self) -> Array:
        return weighted(self._planes[None, self._order], list(np.array(LUMA, np.float32) / self._peak))

    def averages(self, size: Size, window: Window) -> Array:
        return self._steps.shrink_planes(list(_crop(self._planes, window)[self._order]), size)

    def apply(self, effect: Effect, window: Window, covered: Array, filter: NoiseFilter | None) -> Plane:
        part = _crop(self._planes, window)
        inner = np.empty(part.shape, part.dtype)
        source, target = list(part[self._order]), list(inner[self._order])
        self._steps.apply_planes(effect.maps, source, target, effect.strength.item())
        if filter:
            filter(cpu_denoiser(), Planes(target, self._peak), Size(part.shape[2], part.shape[1]))
        if covered.size == 1 and not covered:
            return inner.copy() if filter else inner  # The filter remembers its planes.
        result = self._planes.copy()
        np.copyto(_crop(result, window), inner, where=~_crop(covered[0], window))
        return result


def _crop(planes: Plane, window: Window) -> Plane:
    ((left, top, right, bottom),) = edges_of(window)
    return planes[:, top:bottom, left:right]
