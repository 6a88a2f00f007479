"""One camera's alarm, from its pictures to its state. It has no clock, so a recording can drive it too."""

import cv2
import numpy as np

from unhaze.picture.frames.frame import Floats, Frame
from unhaze.picture.frames.regions import Regions, mask_of
from unhaze.runtime.alarm.edges import SIZE, Edges, grey_of, to_log
from unhaze.runtime.alarm.landmarks import Sightings, overruled
from unhaze.runtime.alarm.states import FIRST_SECONDS, HeldState, level_of
from unhaze.runtime.alarm.views import Finding, Learner
from unhaze.runtime.alarm.visibility import assess
from unhaze.runtime.config.alarm import AlarmSettings
from unhaze.runtime.dehaze.controls import Controls
from unhaze.runtime.dehaze.stream import StreamDehazer
from unhaze.runtime.status.fog import Grounds
from unhaze.runtime.status.statistics import ALARMS, FogState

# Fog is slow, so a frame is studied only this often.
STUDY_SECONDS = 2.0
# What the shipped networks read in dense fog. A user's thresholds may have been moved to quieten a camera.
_DENSE = AlarmSettings().dense
# A region's contents leak this far into the edges around it, in pixels of `SIZE`.
_MARGIN = np.ones((13, 13), np.uint8)


class Watch:
    def __init__(self, learner: Learner | None = None, first_seconds: float = FIRST_SECONDS) -> None:
        self.learner = learner or Learner()
        self.reading: float | None = None  # None while the picture tells nothing about fog
        self._held = HeldState(first_seconds)
        self._finding, self._sightings = Finding(), Sightings()
        self._studied: tuple[Frame, tuple[object, ...]] | None = None  # the frame, and the conditions then
        self._unstudied_seconds = 0.0

    @property
    def state(self) -> FogState:
        return self._held.state

    @property
    def grounds(self) -> Grounds:
        finding = self._finding
        return Grounds(
            method="network" if finding.reading is None else "learnt view",
            learnt=finding.progress,
            moving=finding.is_moving,
            visibility=self._sightings.visibility,
            landmarks_seen=tuple(self._sightings.seen),
            evidence=None if self.reading is None else finding.evidence,
        )

    def relearn(self) -> None:
        self.learner, self._finding, self._studied = Learner(), Finding(), None

    def miss(self, why: FogState, settings: AlarmSettings, seconds: float) -> None:
        """`seconds` have passed without a picture that can be read."""
        self.reading, self._sightings, self._studied, self._unstudied_seconds = None, Sightings(), None, 0.0
        self._held.add(why, seconds, settings.hold)

    def look(
        self,
        frame: Frame,
        dehazer: StreamDehazer,
        controls: Controls,
        settings: AlarmSettings,
        seconds: float,
    ) -> None:
        """`frame` is the latest that `dehazer` was given, and `seconds` have passed since the last look."""
        # Lamps may give a night a level, but it is still the dark that must be left by a margin.
        seen, haze = assess(dehazer, settings, "dark" if self._sightings.is_night else self.state)
        if haze is None and seen != "dark":
            self.miss(seen, settings, seconds)
            return
        self._unstudied_seconds += seconds
        conditions = controls.regions, controls.landmarks, haze is None
        last, before = self._studied or (None, None)
        if conditions != before or (frame is not last and self._unstudied_seconds >= STUDY_SECONDS):
            self._study(frame, haze, controls, settings.hold)
            self._studied, self._unstudied_seconds = (frame, conditions), 0.0

        self.reading = haze
        if haze is not None and self._finding.reading is not None:
            self.reading = round(self._finding.reading, 3)
            seen = level_of(self.reading, settings, self.state)
            if self._finding.is_dirty and seen not in ALARMS:
                seen = "dirty"
        self._held.add(overruled(seen, self._sightings.visibility), seconds, settings.hold)

    def _study(self, frame: Frame, haze: float | None, controls: Controls, hold: float) -> None:
        seconds, is_night = self._unstudied_seconds, haze is None
        if (controls.landmarks, is_night) != (self._sightings.landmarks, self._sightings.is_night):
            self._sightings = Sightings(controls.landmarks, is_night=is_night)
        if controls.landmarks:
            self._sightings.look(frame, seconds, hold)
        if haze is not None:
            edges = Edges(to_log(grey_of(frame)), _outside(controls.regions))
            self._finding = self.learner.look(edges, seconds, seems_dense=haze >= _DENSE)


def _outside(regions: Regions) -> Floats:
    mask = mask_of(regions, Frame((np.zeros((SIZE.height, SIZE.width, 3), np.uint8),)))
    return 1 - cv2.dilate(mask, _MARGIN).astype(np.float32)
