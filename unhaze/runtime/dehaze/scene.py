"""One scene's maps through time, and the cut that ends it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Floats, Frame, resize, shrink
from unhaze.picture.frames.hdr import as_displayed
from unhaze.runtime.dehaze.maps import Maps, measure_haze
from unhaze.runtime.dehaze.staleness import Basis

THUMBNAIL = Size(16, 16)
# Time constants in seconds. Long smoothing removes flicker, but would leave trails behind what moves.
STILL_SECONDS, MOVING_SECONDS = 8.0, 0.1
# The change of brightness, in any cell of a thumbnail, that sensor noise explains, and that is surely motion.
NOISE, MOTION = 0.015, 0.05
LONGEST_GLIDE_SECONDS = 0.5
# Fog changes slowly, but the network's reading of it wavers with whatever passes by. So the effect is scaled,
# within limits, to the haze that was measured over this time constant.
HAZE_SECONDS = 1.0
STEADYING_LIMITS = (0.75, 1.25)
# In manual, at least this much haze is taken out, of a veil this many times as bright as the picture.
MANUAL_HAZE, MANUAL_VEIL = 0.2, 1.3

LUMA = np.array([0.3, 0.6, 0.1], np.float32)


class Effect(NamedTuple):
    maps: Maps
    scale: float  # 0 in clear air, where the picture is left alone, up to 1


class _Glide(NamedTuple):
    start: Effect
    end: Effect
    start_time: float
    end_time: float

    def at(self, time: float) -> Effect:
        start, end = self.start, self.end
        if not self.start_time <= time < self.end_time - 1e-6:
            return end
        share = (time - self.start_time) / (self.end_time - self.start_time)
        return Effect(start.maps.towards(end.maps, share), start.scale + share * (end.scale - start.scale))


class Scene:
    """Averages a scene's estimates, and glides from each average to the next so that no step shows."""

    def __init__(self, *, smooth: bool, clear_below: float) -> None:
        self.haze = 0.0  # from 0 in clear air towards 1 in thick fog
        self._veil = 0.0  # `measure_haze`, averaged
        self._smooth, self._clear_below = smooth, clear_below
        self._glide: _Glide | None = None
        self._average: Maps | None = None
        self._thumbnail = np.zeros(0, np.float32)  # averaged as the maps are
        self._shown_time = -math.inf
        self.basis: Basis | None = None  # of the latest estimate

    def add(self, maps: Maps, thumbnail: Floats, time: float, *, manual: bool = False) -> Effect:
        """Take in the estimate of the frame at `time`, and return the new average."""
        elapsed, self.basis = time - self.basis.time if self.basis else math.inf, Basis(thumbnail, time)
        veil = measure_haze(thumbnail, maps)
        if self._glide is None or self._average is None or not self._smooth or elapsed <= 0:
            self._veil, self._thumbnail = veil, thumbnail
            effect = self._effect_of(maps, manual)
            self._glide = _Glide(effect, effect, time, time)
            return effect

        self._veil += (1 - math.exp(-elapsed / HAZE_SECONDS)) * (veil - self._veil)
        # The constant keeps the ratio near 1 in clear air.
        maps = maps.at_strength(float(np.clip((self._veil + 0.02) / (veil + 0.02), *STEADYING_LIMITS)))

        change = thumbnail - self._thumbnail
        rates = 1 / STILL_SECONDS, 1 / MOVING_SECONDS
        share = 1 - math.exp(-elapsed * np.interp(np.abs(change @ LUMA).max(), (NOISE, MOTION), rates))
        self._thumbnail = self._thumbnail + share * change
        effect = self._effect_of(self._average.towards(maps, share), manual)

        # Frames that were held back for this estimate arrive with it. A camera's follow an interval late.
        now = max(self._shown_time, time - elapsed)
        arrival = max(time, now + min(elapsed, LONGEST_GLIDE_SECONDS))
        self._glide = _Glide(self._glide.at(now), effect, now, arrival)
        return effect

    def show(self, time: float) -> Effect | None:
        """The effect for the next frame, or None before the first estimate."""
        self._shown_time = time
        return self._glide.at(time) if self._glide else None

    def _effect_of(self, maps: Maps, manual: bool) -> Effect:
        """Note the new average and its haze. In auto, it is off at `clear_below` and fully on at twice it."""
        self._average = maps
        # Fog that is no brighter than the scene, as at night, shows only in the gain.
        self.haze = max(self._veil, 1 - 1 / max(float(maps.gain.mean()), 1))
        if manual:
            return Effect(self._topped_up(maps), 1.0)
        scale = np.clip(self.haze / self._clear_below - 1, 0, 1) if self._clear_below else 1
        return Effect(maps, float(scale))

    def _topped_up(self, maps: Maps) -> Maps:
        """A network leaves clear air as it is. So what it falls short of `MANUAL_HAZE` is made up evenly."""
        if self.haze >= MANUAL_HAZE:
            return maps
        # Half way to twice as much is the full amount, which leaves the network's maps at least half the say.
        added = 2 * (1 / (1 - MANUAL_HAZE) - 1)
        veil = min(MANUAL_VEIL * float((self._thumbnail @ LUMA).mean()), 1)
        even = Maps(*(np.full((1, 1, 3), value, np.float32) for value in (1 + added, -added * veil)))
        return maps.towards(even, (MANUAL_HAZE - self.haze) / (2 * MANUAL_HAZE - self.haze))


def thumbnail_of(frame: Frame, retouch: Callable[[Floats], Floats] | None = None) -> Floats:
    """`retouch` is given the picture at four times the thumbnail's size."""
    # 128 samples a side average noise away, and cost the same at any frame size.
    sparse = frame.with_planes(
        *(plane[:: max(1, len(plane) // 128), :: max(1, plane.shape[1] // 128)] for plane in frame.planes)
    )
    small = resize(retouch(shrink(sparse, Size(64, 64))), THUMBNAIL) if retouch else shrink(sparse, THUMBNAIL)
    return as_displayed(small, frame)


def is_grey(thumbnail: Floats) -> bool:
    # A codec leaves a trace of the colour that went before.
    return bool(np.ptp(thumbnail, axis=2).max() < 2 / 255)


def is_cut(before: Floats, after: Floats) -> bool:
    """Whether two thumbnails differ by more than motion explains. Fog lowers both contrast and the bar."""
    contrast = min(np.abs(image - image.mean(axis=(0, 1))).mean() for image in (before, after))
    return bool(np.abs(after - before).mean() > 0.015 + 0.35 * contrast)
