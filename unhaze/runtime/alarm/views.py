"""Learns what a fixed camera sees in clear air, and reads fog as what is missing from that."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from unhaze.picture.frames.frame import Floats
from unhaze.runtime.alarm.edges import CELLS, DISTINCT, SIZE, Comparison, Edges, from_log, presence
from unhaze.runtime.status.fog import Evidence

# These times count only while there is a picture to read, so 12 hours are about a day.
HOUR = 3600.0
LEARNING_SECONDS = 12 * HOUR
# A view that the network has always read as dense fog may be just that, until it has outlasted any fog.
LEAST_THIN_SECONDS, LONGEST_FOG_SECONDS = 1 * HOUR, 100 * HOUR
MEMORY_SECONDS = 168 * HOUR
# A lens is blamed once near and far edges alike have kept under this share of their contrast for so long.
DIMMED, DIRTY_SECONDS = 0.5, 2 * HOUR
# But for no less than this share. Where all of a view is equally far, thick fog dims it alike too.
DIRTIEST = 0.25

# A lit night, another preset or a lorry before the lens is a view of its own, and spoils no other.
MOST_VIEWS = 3
# The least likeness of a picture to its view. It is lower by what is missing, since fog leaves less to go by.
SAME_VIEW, SAME_VIEW_IN_FOG = 0.35, 0.2
# The least likeness of a fixed camera's picture to the one before it.
STEADY = 0.5
STEADYING = 0.3  # each look's share in that likeness, so that a single jump is no movement
# A picture in which more of a view's edges have gone black is that place by night, which is another view.
MOST_DARKENED = 0.25
# A cell without edges may be in fog, so it teaches little, unless less than this is missing elsewhere.
BLANK_WEIGHT, CLEAR_BELOW = 0.0003, 0.1


@dataclass(eq=False)
class View:
    """A weighted mean of pictures, to which each cell gives most when its edges show best."""

    # As `to_log` gives it. Single precision would round a step of the mean away.
    picture: Floats = field(default_factory=lambda: np.zeros(SIZE[::-1]))
    weights: Floats = field(default_factory=lambda: np.zeros(CELLS[::-1]))  # in seconds
    seconds: float = 0.0
    thin_seconds: float = 0.0  # those that the network did not read as dense fog
    dimmed_seconds: float = 0.0  # for which all edges have been weak alike
    is_dirty: bool = False

    @property
    def progress(self) -> float:
        """It is learnt at 1."""
        needed = LEARNING_SECONDS if self.thin_seconds >= LEAST_THIN_SECONDS else LONGEST_FOG_SECONDS
        return min(1.0, self.seconds / needed)

    @property
    def is_learnt(self) -> bool:
        return self.progress == 1

    def learn(self, picture: Floats, weights: Floats, seconds: float) -> None:
        added = np.maximum(weights, BLANK_WEIGHT) * seconds
        self.weights = np.minimum(self.weights + added, MEMORY_SECONDS)
        share = cv2.resize(np.minimum(added / self.weights, 1), SIZE)
        self.picture = self.picture + share * (picture - self.picture)
        self.seconds += seconds

    def judge_lens(self, near: float, far: float, seconds: float) -> None:
        """`near` and `far` are transmissions. Fog takes far more from the second."""
        if near >= DIMMED:
            self.dimmed_seconds = max(0.0, self.dimmed_seconds - 12 * seconds)
        elif far > 0.6 * near:
            self.dimmed_seconds = min(DIRTY_SECONDS, self.dimmed_seconds + seconds)
        self.is_dirty = self.dimmed_seconds > 0 if self.is_dirty else self.dimmed_seconds == DIRTY_SECONDS


class Finding(NamedTuple):
    reading: float | None = None  # None: no learnt view fits the picture
    is_dirty: bool = False
    progress: float = 0.0
    is_moving: bool = False
    evidence: Evidence | None = None


class Learner:
    """One camera's views, the latest seen first."""

    def __init__(self, views: list[View] | None = None) -> None:
        self.views = views or []
        self._last: Edges | None = None
        self._steadiness = 1.0

    def look(self, now: Edges, seconds: float, *, seems_dense: bool) -> Finding:
        """`seconds` have passed since the last look. `seems_dense` is what the network says."""
        step = Comparison(self._last, now) if self._last else None
        self._last = now
        if step:
            self._steadiness += STEADYING * (step.likeness - self._steadiness)
        view, comparison = self._recognise(now)
        if self._steadiness < STEADY:
            # A car's dashboard fits its view anywhere, so its stops in traffic must not add up to a day.
            view.seconds = view.seconds if view.is_learnt else max(0.0, view.seconds - seconds)
            return Finding(is_moving=True)
        reading, lens, near = None, 1.0, 1.0
        if comparison and view.is_learnt:
            near = comparison.transmission_at(0.8)
            view.judge_lens(near, comparison.transmission_at(0.2), seconds)
            lens = max(near, DIRTIEST) if view.is_dirty else 1.0
            reading = comparison.missing(lens)

        if step and step.likeness >= STEADY and seconds > 0 and near >= DIMMED:
            # Noise and traffic differ between two pictures, so they are no edges here.
            weights = presence(step.shared.clip(0), DISTINCT) ** 2
            if reading is not None:
                weights = np.maximum(weights, 1 - reading / CLEAR_BELOW)
            view.learn((comparison.now if comparison else now).log, weights, seconds)
            view.thin_seconds += 0 if seems_dense else seconds
            self._keep(view)

        evidence = None
        if comparison:
            lost = comparison.loss(lens) * comparison.weights
            evidence = Evidence(from_log(view.picture), from_log(comparison.now.log), lost)
        return Finding(reading, view.is_dirty, view.progress, evidence=evidence)

    def _recognise(self, now: Edges) -> tuple[View, Comparison | None]:
        """The view that the picture shows, or a new one."""
        pairs = ((v, Comparison(now, Edges(v.picture.astype(np.float32), now.shown))) for v in self.views)
        fitting = [(view, comparison) for view, comparison in pairs if _fits(comparison)]
        if not fitting:
            return View(), None
        # A view that was learnt by night or in fog fits a clear day too, but has fewer edges to miss.
        return max(fitting, key=lambda pair: (pair[0].progress, pair[1].weights.sum()))

    def _keep(self, view: View) -> None:
        others = [other for other in self.views if other is not view]
        if len(others) >= MOST_VIEWS:  # The least learnt goes, and of equals the longest unseen.
            others.remove(min(reversed(others), key=lambda other: other.progress))
        self.views = [view, *others]


def _fits(comparison: Comparison) -> bool:
    least = max(SAME_VIEW - comparison.missing(), SAME_VIEW_IN_FOG)
    return comparison.likeness >= least and comparison.darkened <= MOST_DARKENED
