"""A camera's fog, now and over the last day."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from unhaze.base.documents import Section
from unhaze.picture.frames.frame import Floats
from unhaze.runtime.status.statistics import FOG_LEVELS, FogState

STEP_SECONDS = 300
STEPS = 24 * 3600 // STEP_SECONDS

Method = Literal["network", "learnt view"]


class Visibility(Section):
    """In metres."""

    min: int  # the farthest landmark that is seen, or 0
    max: int | None  # the nearest one beyond it that is lost, if any


class Evidence(NamedTuple):
    """Grey pictures from 0 to 1, and how much of an edge each of their cells has lost."""

    learnt: Floats
    present: Floats
    lost: Floats


class Grounds(NamedTuple):
    """What a camera's state rests on, besides its reading."""

    method: Method = "network"
    learnt: float = 0.0  # how far the present view is, from 0 to 1
    moving: bool = False
    visibility: Visibility | None = None
    landmarks_seen: tuple[bool | None, ...] = ()  # None: it cannot be told in this light
    evidence: Evidence | None = None


class FogStep(Section):
    time: int  # its start, in Unix seconds
    fog: FogState  # its thickest state
    haze: float | None  # its mean reading


@dataclass
class _Step:
    number: int
    state: FogState
    total: float = 0.0
    readings: int = 0


class FogRecord:
    """Times are monotonic, since a device without a battery sets its clock only once it is running."""

    def __init__(self, earlier: Sequence[FogStep] = ()) -> None:
        """`earlier` is the history of the run before."""
        self._earlier = earlier
        self.state: FogState = "unknown"
        self.reading: float | None = None  # None while the picture tells nothing about fog
        self.grounds = Grounds()
        self.relearn = threading.Event()  # Set it, and the alarm forgets the camera's views.
        self._lock = threading.Lock()
        self._steps: deque[_Step] = deque(maxlen=STEPS)

    def add(self, state: FogState, reading: float | None, now: float) -> None:
        self.state, self.reading = state, reading
        with self._lock:
            if not self._steps or self._steps[-1].number != now // STEP_SECONDS:
                self._steps.append(_Step(int(now // STEP_SECONDS), state))
            step = self._steps[-1]
            step.state = max(state, step.state, key=_thickness)
            if reading is not None:
                step.total += reading
                step.readings += 1

    def history(self) -> list[FogStep]:
        """Oldest first."""
        offset = time.time() - time.monotonic()
        with self._lock:
            own = [
                FogStep(
                    time=round(step.number * STEP_SECONDS + offset),
                    fog=step.state,
                    haze=round(step.total / step.readings, 3) if step.readings else None,
                )
                for step in self._steps
            ]
        steps = [step for step in self._earlier if not own or step.time < own[0].time + STEP_SECONDS / 2]
        if own and steps and steps[-1].time > own[0].time - STEP_SECONDS / 2:  # The restart fell within it.
            own[0] = max(own[0], steps.pop(), key=lambda step: _thickness(step.fog))
        steps += own
        return [step for step in steps if steps[-1].time - step.time < (STEPS - 0.5) * STEP_SECONDS]


def _thickness(state: FogState) -> int:
    return FOG_LEVELS.index(state) if state in FOG_LEVELS else -1
