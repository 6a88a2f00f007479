"""What is to be done to each file, and the threads of this machine that do it with one model."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from unhaze.base.closing import Closing
from unhaze.base.errors import UnhazeError
from unhaze.base.info import Mode
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Frame
from unhaze.picture.maps import Maps
from unhaze.picture.steps import Settings
from unhaze.runtime.archive.listing import Task
from unhaze.runtime.dehaze.correctors import Corrector, Subject
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.files.results import Skip
from unhaze.runtime.status.statistics import StreamReport


@dataclass(frozen=True)
class Outcome:
    error: UnhazeError | None = None
    interrupted: bool = False
    skipped: Skip | None = None
    # Of a video.
    report: StreamReport | None = None
    backend: str | None = None


@dataclass(frozen=True)
class Work:
    """It can be sent to another machine. `dehaze` gives a bad file's error back, and does not raise it."""

    dehaze: Callable[[Task, Corrector, threading.Event], Outcome]
    model: str | None
    backend: str
    mode: Mode | None


class Workers(Closing):
    """`count` threads at a time may call `do`. An error that it raises ends the whole run."""

    count: int

    @abstractmethod
    def do(self, task: Task, stop: threading.Event) -> Outcome: ...


class LocalWorkers(Workers):
    def __init__(self, work: Work, count: int, threads: int | None = None) -> None:
        self.count, self._dehaze = count, work.dehaze
        corrector = open_corrector(work.model, work.backend, mode=work.mode, threads=threads)
        # ONNX Runtime's CPU sessions, and our operators in them, keep nothing from one run to the next.
        backend = corrector.backend
        reentrant = backend.name == "onnxruntime" and not backend.on_gpu and corrector.mode == "guided"
        self._corrector = corrector if reentrant else _TakingTurns(corrector)

    def do(self, task: Task, stop: threading.Event) -> Outcome:
        return self._dehaze(task, self._corrector, stop)

    def close(self) -> None:
        self._corrector.close()


class _TakingTurns(Corrector):
    """Any number of threads may ask it to estimate."""

    def __init__(self, corrector: Corrector) -> None:
        super().__init__(corrector.backend)
        self.mode, self._corrector, self._turn = corrector.mode, corrector, threading.Lock()

    @property
    def settings(self) -> Settings:
        return self._corrector.settings

    def estimate(self, subjects: Sequence[Subject]) -> list[Maps]:
        with self._turn:
            return self._corrector.estimate(subjects)

    def prefetch(self, frame: Frame) -> None:
        self._corrector.prefetch(frame)

    def apply(
        self, maps: Maps, frame: Frame, strength: float = 1.0, filter: NoiseFilter | None = None
    ) -> Frame:
        return self._corrector.apply(maps, frame, strength, filter)

    def close(self) -> None:
        self._corrector.close()
