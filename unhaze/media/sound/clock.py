"""Putting a camera's sound on the clock of its picture."""

import math
import statistics
from collections import deque

_APART = 1.5  # seconds between sound and picture that arrive together, past which their clocks are unrelated
_WINDOW = 10.0  # seconds in which some packet of each comes without being held up
_SLACK = 0.04  # seconds of drift that may be only the network's


class SoundClock:
    """For one connection.

    Their timestamps say how they belong together. But a camera's two clocks may be unrelated, or drift apart,
    which shows in how much later than its timestamp each arrives.
    """

    def __init__(self) -> None:
        self._picture = (0.0, 0.0)  # the latest one's place, and its arrival, less its timestamp
        self._correction = 0.0
        self._unrelated = False
        self._window_end = -math.inf
        self._least_sound = self._least_picture = math.inf  # lateness in this window
        self._skews: deque[float] = deque(maxlen=3)  # their difference in the last windows
        self._usual_skew: float | None = None

    def see(self, timestamp: float, arrival: float, placed: float) -> None:
        """Note where a picture was placed."""
        self._picture = placed - timestamp, arrival - timestamp
        self._least_picture = min(self._least_picture, arrival - timestamp)

    def place(self, timestamp: float, arrival: float) -> float:
        offset, picture_lateness = self._picture
        skew = arrival - timestamp - picture_lateness
        error = abs(skew - self._correction)
        # When the network stalls, the first packet to come only seems to be on another clock.
        if error > _APART or (self._unrelated and abs(skew) < error):
            self._unrelated = abs(skew) > _APART
            self._correction = skew if self._unrelated else 0.0
            self._skews.clear()
            self._begin_window(arrival)
        elif arrival > self._window_end:
            self._take_up_drift(self._least_sound - self._least_picture)
            self._begin_window(arrival)
        self._least_sound = min(self._least_sound, arrival - timestamp)
        return timestamp + self._correction + offset

    def _begin_window(self, now: float) -> None:
        self._window_end, self._least_sound, self._least_picture = now + _WINDOW, math.inf, math.inf

    def _take_up_drift(self, skew: float) -> None:
        if math.isfinite(skew):
            self._skews.append(skew)
        if len(self._skews) == self._skews.maxlen:
            skew = statistics.median(self._skews)
            if self._usual_skew is None:
                self._usual_skew = 0.0 if self._correction else skew
            if abs(skew - self._usual_skew - self._correction) > _SLACK:
                self._correction = skew - self._usual_skew
