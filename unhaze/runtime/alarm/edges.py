"""A picture's edges, and how much of another picture's edges it still has."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Floats, Frame, shrink
from unhaze.picture.frames.hdr import as_displayed

SIZE, CELLS = Size(256, 192), Size(16, 12)
# Contrasts, as the root mean square in a cell: the least that can be seen, and one that noise never reaches.
FAINT, DISTINCT = 0.002, 0.016
# An edge starts to go missing under `FAINT`, or under this share of its usual contrast. A milder loss may be
# only another light, and to count it would make the reading depend on the weather during the learning.
LEAST_KEPT = 0.1
# Under this brightness, from 0 to 1, an edge is lost to the dark and not to fog.
BLACK = 0.08
# How far wind and heat may turn a fixed camera, in pixels of `SIZE`.
SWAY = 4

_FLARE = 0.05  # added to the brightness, so that noise in the shadows is no contrast
_TINY = 1e-12


def grey_of(frame: Frame, size: Size = SIZE) -> Floats:
    """From 0 to 1, (height, width)."""
    return cv2.cvtColor(as_displayed(shrink(frame, size), frame).astype(np.float32), cv2.COLOR_RGB2GRAY)


def to_log(grey: Floats) -> Floats:
    """Differences of this are contrasts, which neither the exposure nor a shadow changes."""
    return np.log(grey + np.float32(_FLARE))


def from_log(log: Floats) -> Floats:
    return np.exp(log) - np.float32(_FLARE)


def presence(energy: Floats, contrast: float = FAINT) -> Floats:
    """From 0 in a blank cell to 1 in one whose edges are well above `contrast`."""
    return energy / (energy + contrast**2)


@dataclass(frozen=True, eq=False)
class Edges:
    log: Floats  # the picture, as `to_log` gives it
    shown: Floats  # 0 in the camera's regions, and otherwise 1

    @cached_property
    def band(self) -> Floats:
        """A difference of Gaussians."""
        return (cv2.GaussianBlur(self.log, (0, 0), 1) - cv2.GaussianBlur(self.log, (0, 0), 3)) * self.shown

    @cached_property
    def energy(self) -> Floats:
        return _by_cell(self.band**2) + _TINY

    @cached_property
    def brightness(self) -> Floats:
        return from_log(_by_cell(self.log))

    def aligned_with(self, other: "Edges") -> "Edges":
        scores = cv2.matchTemplate(self.band, other.band[SWAY:-SWAY, SWAY:-SWAY], cv2.TM_CCORR)
        x, y = cv2.minMaxLoc(scores)[3]
        if scores[y, x] <= scores[SWAY, SWAY]:
            return self
        return Edges(np.pad(self.log, SWAY, "edge")[y : y + SIZE.height, x : x + SIZE.width], other.shown)


class Comparison:
    """The picture `now` against `reference`, cell by cell."""

    def __init__(self, now: Edges, reference: Edges) -> None:
        self.now = now = now.aligned_with(reference)
        self.shared = _by_cell(now.band * reference.band)  # the energy that both have, without their noise
        both = presence(np.minimum(now.energy, reference.energy), DISTINCT)
        # From about 0 for two different views to 1 for the same, whatever its contrast.
        self.likeness = _mean(self.shared / np.sqrt(now.energy * reference.energy), both)

        usual = presence(reference.energy)
        gone_dark = (now.brightness < BLACK) & (reference.brightness > 2 * BLACK)
        self.darkened = _mean(gone_dark, usual)
        self.weights = usual * (now.brightness >= BLACK)
        # The share of its contrast that each cell keeps. What hides a cell behind edges of its own is no fog.
        hidden = now.energy / (reference.energy + DISTINCT**2)
        self.transmission = np.maximum(self.shared / reference.energy, hidden).clip(0, 1)
        self._needed = (FAINT / np.sqrt(reference.energy)).clip(LEAST_KEPT, 1)

    def loss(self, lens: float = 1.0) -> Floats:
        """Of each cell, from 0 to 1, behind a lens that passes this share of all contrast."""
        return 1 - (self.transmission / (self._needed * lens)).clip(0, 1)

    def missing(self, lens: float = 1.0) -> float:
        """The share of the reference's edges that is lost as fog would lose it."""
        loss, above = self.loss(lens), self.weights.sum(axis=1, keepdims=True).cumsum(axis=0)
        upper = self.weights * (above - self.weights.sum(axis=1, keepdims=True) < above[-1] / 2)
        # Fog takes the far edges first, which are the upper ones. Snow or a lorry on the road leaves those.
        return min(_mean(loss, self.weights), 2 * _mean(loss, upper))

    def transmission_at(self, share: float) -> float:
        """What the edges keep, at this quantile. Low ones are far, and high ones near."""
        order = np.argsort(self.transmission, axis=None)
        below = self.weights.ravel()[order].cumsum()
        return float(self.transmission.ravel()[order][np.searchsorted(below, share * below[-1])])


def _by_cell(picture: Floats) -> Floats:
    return cv2.resize(picture, CELLS, interpolation=cv2.INTER_AREA)


def _mean(values: Floats, weights: Floats) -> float:
    return float((values * weights).sum() / (weights.sum() + _TINY))
