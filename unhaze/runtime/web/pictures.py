"""The pictures that viewers fetch. They are made on demand, once for any number of viewers."""

import math
import time
from typing import NamedTuple

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Frame, Plane, resize, shrink, to_bgr
from unhaze.picture.frames.hdr import as_displayed, is_hdr
from unhaze.runtime.status.fog import Evidence
from unhaze.runtime.status.stream import StreamStatus

# The longest side, and the most pictures a second, of the usual view and of the full-size one.
MAX_SIDE, MAX_RATE = 960, 10
FULL_SIDE, FULL_RATE = 3840, 4
JPEG_QUALITY = 80
_LOST = np.array([0.2, 0.55, 1], np.float32)  # orange, as BGR


class Picture(NamedTuple):
    """A frame before and after, side by side, so that the halves never differ in time."""

    jpeg: bytes
    frame_number: int
    taken: float  # when the frame left the pipeline
    made: float

    @property
    def age(self) -> float:
        return time.monotonic() - self.taken


class Snapshots:
    """For one thread only."""

    def __init__(self, status: StreamStatus) -> None:
        self._status = status
        self._pictures: dict[bool, Picture] = {}

    def latest(self, full: bool) -> Picture | None:
        status, now, last = self._status, time.monotonic(), self._pictures.get(full)
        # In this order, a frame that comes meanwhile is taken for older than it is, and never for newer.
        number, age, frames = status.meter["frames_out"], status.meter.idle_seconds(), status.latest
        if status.state == "disabled":
            self._pictures.clear()
        elif frames and age < math.inf:
            side, rate = (FULL_SIDE, FULL_RATE) if full else (MAX_SIDE, MAX_RATE)
            if not last or (number != last.frame_number and now - last.made > 0.8 / rate):
                pair = np.hstack([_within(frame, side) for frame in frames])
                self._pictures[full] = Picture(_jpeg(pair), number, now - age, now)
        return self._pictures.get(full)


def draw_evidence(evidence: Evidence) -> bytes:
    """The learnt view beside the present one, which is tinted where it has lost its edges."""
    learnt, present = (np.dstack([grey] * 3) for grey in (evidence.learnt, evidence.present))
    tint = 0.4 * cv2.resize(evidence.lost, present.shape[1::-1])[..., None]
    return _jpeg(cv2.convertScaleAbs(np.hstack([learnt, present + tint * (_LOST - present)]), alpha=255))


def _jpeg(bgr: Plane) -> bytes:
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()


def _within(frame: Frame, longest_side: int) -> Plane:
    shape = float(frame.size.width * frame.pixel_aspect), frame.size.height
    scale = min(1, longest_side / max(shape))
    size = Size(*(max(1, round(side * scale)) for side in shape))
    if frame.deep or is_hdr(frame):
        return cv2.convertScaleAbs(as_displayed(shrink(frame, size), frame)[..., ::-1], alpha=255)
    return to_bgr(frame.with_planes(resize(frame.planes[0], size), *frame.planes[1:]))
