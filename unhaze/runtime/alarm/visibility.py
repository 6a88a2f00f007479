"""Whether a picture can tell anything about fog. A network reads a blank as thick fog, and night as clear."""

import math

import numpy as np
from numpy.typing import ArrayLike

from unhaze.picture.colour import is_grey, luma
from unhaze.picture.frames.frame import Floats
from unhaze.runtime.alarm.states import level_of
from unhaze.runtime.config.alarm import AlarmSettings
from unhaze.runtime.dehaze.stream import StreamDehazer
from unhaze.runtime.status.statistics import FogState

# What lies on a lens is out of focus, while fog leaves some edge, however faint. This is the least that
# counts as an edge, on a scale where white is 1.
FAINTEST_EDGE = 0.01
# A camera that is dark or covered must pass the limit by this factor, so that dusk does not flap.
LEAVING = 1.2

# Cameras print their name and clock along the top or the bottom, over whatever covers the lens.
_ROWS = slice(2, -2)
# Differences of this order ignore the folds, shadows and dark corners of a cover.
_ORDER = 6
_LEAST_SHARE = 0.2


def assess(dehazer: StreamDehazer, settings: AlarmSettings, state: FogState) -> tuple[FogState, float | None]:
    """What the latest estimate alone suggests, and its reading if it has one."""
    if (view := dehazer.view) is None:
        return "unknown", None
    if obstructed := obstruction(view.thumbnail, settings, state, view.overlay.covered_cells):
        return obstructed, None
    reading = round(dehazer.haze, 3)
    return level_of(reading, settings, state), reading


def obstruction(
    view: Floats, settings: AlarmSettings, state: FogState, filled: ArrayLike = False
) -> FogState | None:
    """Why the thumbnail `view` gives no reading, if it does not. `state` is the camera's present one."""
    grey = luma(view)
    if np.percentile(grey, 75) < settings.dark * (LEAVING if state == "dark" else 1):
        return "dark"
    # What fills a mask or a region has seams, which are no edges of the scene.
    edge = _sharpest_edge(np.where(filled, np.nan, grey)[0, 0, _ROWS])
    if edge < FAINTEST_EDGE * (LEAVING if state == "covered" else 1):
        return "covered"
    # By its infrared lamp, a camera's night is bright, but has no colour.
    return "dark" if is_grey(view) and not settings.monochrome else None


def _sharpest_edge(grey: Floats) -> float:
    """Scaled so that noise keeps its size. It is infinite if NaN leaves too little to judge by."""
    steps = np.abs(np.concatenate([np.diff(grey, _ORDER, axis).ravel() for axis in (0, 1)]))
    if np.isfinite(steps).mean() < _LEAST_SHARE:
        return math.inf
    return float(np.nanmax(steps) / math.sqrt(math.comb(2 * _ORDER, _ORDER)))
