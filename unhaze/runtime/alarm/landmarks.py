"""Visibility in metres, from which of a camera's landmarks can be seen."""

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Floats, Frame
from unhaze.runtime.alarm.edges import BLACK, grey_of
from unhaze.runtime.dehaze.controls import Landmark, Landmarks
from unhaze.runtime.status.fog import Visibility
from unhaze.runtime.status.statistics import FogState

SIZE = Size(512, 384)
REACH = 8  # pixels of `SIZE` on each side of a landmark
# Meteorological visibility is the distance at which a dark thing's contrast falls to 5%.
LEAST_CONTRAST = 0.05
# From 0 to 1: a step that noise does not make, and how far a lamp outshines the glow around it.
LEAST_STEP, LEAST_LAMP = 0.02, 0.1
FOG_METRES, DENSE_METRES = 1000, 200
_STEP_RESPONSE = 0.48  # from peak to peak, of the difference of these two blurs to a step of 1


class Sightings:
    """Whether each landmark is seen. That changes only once the pictures have said so for the hold time."""

    def __init__(self, landmarks: Landmarks = (), *, is_night: bool = False) -> None:
        self.landmarks, self.is_night = landmarks, is_night
        self.seen: list[bool | None] = [None] * len(landmarks)  # None: it cannot be told in this light
        self._doubts = [0.0] * len(landmarks)  # seconds

    def look(self, frame: Frame, seconds: float, hold: float) -> None:
        grey = grey_of(frame, SIZE)
        # Fog's own billows and a lamp's glow are soft, and what stands in fog is sharp.
        surround = cv2.GaussianBlur(grey, (0, 0), 3)
        detail = (cv2.GaussianBlur(grey, (0, 0), 1) - surround) / _STEP_RESPONSE
        for index, landmark in enumerate(self.landmarks):
            seen, held = _is_seen(landmark, detail, surround, self.is_night), self.seen[index]
            self._doubts[index] = max(0.0, self._doubts[index] + (-seconds if seen == held else seconds))
            if seen != held and (held is None or self._doubts[index] >= hold):
                self.seen[index], self._doubts[index] = seen, 0.0

    @property
    def visibility(self) -> Visibility | None:
        pairs = list(zip((landmark.metres for landmark in self.landmarks), self.seen, strict=True))
        farthest = max((metres for metres, seen in pairs if seen), default=0)
        # One that is lost in front of one that is seen is hidden by something else.
        lost = min((metres for metres, seen in pairs if seen is False and metres > farthest), default=None)
        # A night without a single lamp may as well be a power cut.
        return Visibility(min=farthest, max=lost) if farthest or (lost and not self.is_night) else None


def overruled(state: FogState, visibility: Visibility | None) -> FogState:
    """Where the landmarks settle whether there is fog, they do. Otherwise `state` stands."""
    if not visibility:
        return state
    if visibility.max and visibility.max <= FOG_METRES:
        may_be_dense = state == "dense" and visibility.min < DENSE_METRES
        return "dense" if may_be_dense or visibility.max <= DENSE_METRES else "fog"
    if visibility.min >= FOG_METRES and state != "dirty":
        return "clear" if state in ("clear", "dark") else "haze"
    return state


def _is_seen(landmark: Landmark, detail: Floats, surround: Floats, is_night: bool) -> bool | None:
    x, y = (round(share * (side - 1)) for share, side in zip(landmark.at, SIZE, strict=True))
    around = np.s_[max(0, y - REACH) : y + REACH + 1, max(0, x - REACH) : x + REACH + 1]
    step, brightest = float(np.ptp(detail[around])), float(surround[around].max())
    if is_night:
        return step >= LEAST_LAMP if landmark.lamp else None
    if step >= max(LEAST_STEP, LEAST_CONTRAST * brightest):
        return True
    return None if landmark.lamp or brightest < BLACK else False  # By day, a lamp may be off.
