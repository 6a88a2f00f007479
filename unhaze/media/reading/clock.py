"""Repairing timestamps, and playing them in real time."""

import math
import time

_DRIFT = 1.0  # seconds between a frame's timestamp and its arrival that are still plausible
_STEP = 0.002  # Matroska counts in milliseconds.


class CameraClock:
    """Keeps the spacing of a camera's timestamps while they are plausible, and re-anchors when they are not.

    It expects each frame when it arrives, so an outage stays a gap of its true length.
    """

    def __init__(self) -> None:
        self._origin: float | None = None
        self._offset = math.nan  # so the first timestamp is not plausible, and lands where it is expected
        self._last = -math.inf

    def place(self, timestamp: float, arrival: float) -> float:
        """Seconds since the first frame, always increasing."""
        self._origin = arrival if self._origin is None else self._origin
        placed, soonest, expected = timestamp + self._offset, self._last + _STEP, arrival - self._origin
        if placed < soonest or not abs(placed - expected) < _DRIFT:
            placed = max(expected, soonest)
            self._offset = placed - timestamp
        self._last = placed
        return placed


class Pacer:
    """Holds a recording to real time. A timestamp that is more than `slip` seconds off starts it afresh."""

    def __init__(self, slip: float = math.inf) -> None:
        self._slip, self._origin = slip, math.nan

    def wait_for(self, timestamp: float) -> None:
        early = self._origin + timestamp - time.monotonic()
        if abs(early) <= self._slip:
            time.sleep(max(early, 0))
        else:
            self._origin = time.monotonic() - timestamp
