"""What every kind of output offers, and the thread that feeds one, so that its faults stay its own."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from unhaze.base.threads import Busy
from unhaze.media.sound.aac import Sound
from unhaze.media.writing.packets import Packet
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.live.faults import Fault, Retries
from unhaze.runtime.live.queues import KeyframeQueue
from unhaze.runtime.status.statistics import OutputReport

log = logging.getLogger(__name__)

STALL_SECONDS = 4.0
# After this long without a frame, an output stores those that it still holds.
IDLE_SECONDS = 1.1


class RawFrame(NamedTuple):
    frame: Frame
    rate: Fraction
    keyframe: bool = True  # It depends on no other.


class Output(ABC):
    """It opens at its first write. Its sink gives it a thread, so it may block."""

    encoded = True  # whether it takes each `Packet` and `Sound`, or each `RawFrame`
    is_recording = False  # whether each frame that it misses makes the run fail
    backlog_seconds = 2.0  # how far it may fall behind before it misses frames
    # How long writes must succeed after a fault. A full disk takes a header now and then.
    recovery_seconds = 1.5
    lost = 0  # frames that `write` took, and that could not be stored after all

    def __init__(self, endpoint: Endpoint, job: CameraJob) -> None:
        self.endpoint = endpoint

    def follow(self, job: CameraJob) -> None:  # noqa: B027
        """From any thread: its job has changed, in what needs no new connection."""

    @classmethod  # noqa: B027
    def check(cls, endpoint: Endpoint) -> None:
        """Refuse, before the model is loaded, what can never work."""

    def prepare(self) -> None:  # noqa: B027
        """Do what is slow and needs no frame, while the camera connects. If it fails, `write` tries again."""

    @abstractmethod
    def write(self, item: Any, /) -> None:
        """Store or send a frame, or raise Fault. It starts, and resumes after any gap, on a keyframe."""

    def write_sound(self, sound: Sound) -> None:  # noqa: B027
        """The same for sound, which may come a little before or after its picture."""

    def flush(self) -> None:  # noqa: B027
        """Store what it holds back, or raise Fault. More may follow, and not from a keyframe.

        It is called again and again for as long as no frame comes, also before the first.
        """

    def close(self) -> None:  # noqa: B027
        """Complete what was written."""

    def withdraw(self) -> None:  # noqa: B027
        """Once all that stop together are closed: the others may no longer take its room on the disk."""


class Sink:
    """Feeds an output. While it is behind or failing, frames are dropped up to a later keyframe."""

    def __init__(self, camera: str, output: Output) -> None:
        self.output = output
        self._name = f"{camera}: output {output.endpoint}"
        backlog = output.backlog_seconds
        self._queue = KeyframeQueue[Packet | RawFrame | Sound](
            self._count_dropped, lambda item: not isinstance(item, Sound), skip_age=backlog, max_age=backlog
        )
        self._lock = threading.Lock()
        self._busy = Busy()
        self._retries = Retries()
        self._fault: Fault | None = None
        self._working_since: float | None = None
        self._written = self._dropped = 0
        self.offered = 0

    def put(self, item: Packet | RawFrame) -> None:
        """Never waits."""
        if self._busy.seconds > STALL_SECONDS:
            self._note(Fault("it has stalled"))
        self.offered += 1
        self._queue.put(item, keyframe=item.keyframe)

    def put_sound(self, sound: Sound) -> None:
        self._queue.put(sound, keyframe=False)

    def finish(self) -> None:
        """Have `run` write what is queued, close the output and end."""
        self._queue.close()

    def report(self) -> OutputReport:
        return OutputReport(
            output=self.output.endpoint.label,
            state="failing" if self._fault else "writing" if self._written else "waiting",
            frames_written=self._written - self.output.lost,
            frames_dropped=self._dropped + self.output.lost,
        )

    def run(self) -> None:
        with closing(self.output):
            with suppress(Fault):
                self.output.prepare()
            flushed = time.monotonic()  # or given a frame
            while True:
                if self._queue.is_idle_for(flushed + IDLE_SECONDS - time.monotonic()):
                    self._try(self.output.flush)
                    flushed = time.monotonic()
                elif not (entry := self._queue.get()):
                    return
                elif isinstance(item := entry[1], Sound):
                    self._try(partial(self.output.write_sound, item))
                else:
                    self._write(item)
                    flushed = time.monotonic()

    def _try(self, task: Callable[[], None]) -> bool:
        try:
            with self._busy:
                task()
        except Fault as fault:
            self._queue.skip(self._retries.after(fault))
            self._note(fault)
            return False
        return True

    def _write(self, item: Packet | RawFrame) -> None:
        if not self._try(lambda: self.output.write(item)):
            self._count_dropped(1)
            return
        now = time.monotonic()
        with self._lock:
            self._written += 1
            self._working_since = self._working_since or now
            if self._fault and now - self._working_since > self.output.recovery_seconds:
                log.info("%s works again", self._name)
                self._fault = None
                self._retries.reset()

    def _count_dropped(self, count: int) -> None:
        with self._lock:
            self._dropped += count

    def _note(self, fault: Fault) -> None:
        with self._lock:
            if self._fault is None or self._fault.state != fault.state:
                log.warning("%s: %s", self._name, fault.notice)
            self._fault, self._working_since = fault, None
