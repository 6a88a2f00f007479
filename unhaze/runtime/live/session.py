"""All cameras' threads: starting them, noticing a fatal failure, and stopping in time."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

from unhaze.base.errors import Hang, InputError, UnhazeError
from unhaze.base.redaction import redact
from unhaze.base.threads import POLL_SECONDS
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.live.camera import Camera
from unhaze.runtime.live.estimator import Estimator
from unhaze.runtime.live.sources import SOURCES
from unhaze.runtime.status.stream import StreamStatus

STOP_SECONDS = 1.2
# Past this, a camera's outputs are completed without what its encoder still holds.
WORKER_STOP_SECONDS = 1.0
# A reader may be waiting for a camera, where nothing can interrupt it. It holds nothing of value.
READER_STOP_SECONDS = 0.4
# When the sources have ended by themselves there is no hurry, and a slow output may catch up.
DRAIN_SECONDS = 5.0
HANG_SECONDS = 30.0


class Session:
    """Runs cameras that share one corrector, for the length of a `with` block. They may come and go."""

    def __init__(self, cameras: list[Camera], estimator: Estimator | None = None) -> None:
        self._estimator = estimator or Estimator(cameras[0].status.dehazer.corrector)
        self._first = cameras
        self._failure: UnhazeError | None = None
        self._lock = threading.Lock()
        self._closed = False
        self._threads: dict[Camera, list[tuple[str, threading.Thread]]] = {}  # each with its role
        self._leaving: set[Camera] = set()  # removed, but with a thread that has yet to end
        self._losses: dict[str, str] = {}  # by recording

    def __enter__(self) -> "Session":
        self._network = self._start("the network", self._estimator.run)
        self.add(self._first)
        return self

    def __exit__(self, *_: object) -> None:
        started = time.monotonic()
        with self._lock:
            self._closed = True
        self._estimator.stop()
        self._stop(self._cameras(), WORKER_STOP_SECONDS, STOP_SECONDS)
        self._network.join(started + STOP_SECONDS - time.monotonic())

    def add(self, cameras: list[Camera]) -> None:
        with self._lock:
            for camera in () if self._closed else cameras:
                name, source = camera.job.name, SOURCES[type(camera.job.source)]
                reader = "closing reader" if source.needs_closing else "reader"
                start = partial(self._start, camera=camera)
                self._threads[camera] = [
                    *(("sink", start(f"an output of {name}", sink.run)) for sink in camera.sinks),
                    ("worker", start(f"dehazing {name}", partial(camera.run, self._estimator))),
                    *((reader, start(f"reading {name}", task)) for task in camera.feed.tasks()),
                ]

    def remove(self, cameras: list[Camera]) -> None:
        """Stop them, and wait for their outputs to be complete. The others carry on."""
        self._stop(cameras, DRAIN_SECONDS, 2 * DRAIN_SECONDS)
        with self._lock:
            self._leaving.update(cameras)
        self._forget_those_that_left()

    def has_ended(self) -> bool:
        """Whether every camera's source has."""
        return not self._alive(self._cameras(), "worker")

    def wait(
        self,
        stop: threading.Event,
        run_file: Callable[[CameraJob, StreamStatus], None] | None = None,
        is_over: Callable[[], bool] | None = None,
    ) -> None:
        """Return when `stop` is set or `is_over`, by default `has_ended`. Raise what a restart might cure.

        A URL that proves to be a file is given to `run_file`, on this thread.
        """

        def run_files() -> None:
            for camera in [camera for camera in self._cameras() if camera.feed.found_file]:
                assert run_file
                with self._lock:
                    self._threads.pop(camera, None)
                run_file(camera.job, camera.status)

        self._wait_until(is_over or self.has_ended, stop, meanwhile=run_files)
        run_files()
        self._estimator.stop()
        cameras = self._cameras()
        self._wait_until(lambda: not self._alive(cameras, "sink"), stop, time.monotonic() + DRAIN_SECONDS)
        # An exit in the middle of its run would crash.
        self._wait_until(lambda: not self._network.is_alive(), stop)
        if stop.is_set():
            return
        for camera in (camera for camera in cameras if camera not in self._leaving):
            for report in (sink.report() for sink in camera.sinks if not sink.output.is_recording):
                if report.state != "writing":
                    raise UnhazeError(
                        f"{report.output}: is incomplete, with {report.frames_written} frames written; "
                        "see the cause above"
                    )

    def check_recordings(self) -> None:
        """After the `with` block: raise if a frame that was dehazed did not reach its recording."""
        for camera in self._cameras():
            self._note_losses(camera)
        if self._losses:
            raise UnhazeError(f"{'; '.join(self._losses.values())}; check the disk's room and speed")

    def _note_losses(self, camera: Camera) -> None:
        for sink in (sink for sink in camera.sinks if sink.output.is_recording):
            report = sink.report()
            if lost := sink.offered - report.frames_written:
                counts = f"{report.frames_written} frames written and {lost} lost"
                self._losses[report.output] = f"{report.output}: is incomplete, with {counts}"

    def _cameras(self) -> list[Camera]:
        with self._lock:
            return list(self._threads)

    def _alive(self, cameras: list[Camera], *roles: str) -> list[threading.Thread]:
        threads = (pair for camera in cameras for pair in self._threads.get(camera, ()))
        return [thread for role, thread in threads if role in roles and thread.is_alive()]

    def _stop(self, cameras: list[Camera], worker_seconds: float, seconds: float) -> None:
        started = time.monotonic()
        for camera in cameras:
            camera.feed.stop()
        for thread in self._alive(cameras, "worker"):
            thread.join(started + worker_seconds - time.monotonic())
        for camera in cameras:
            camera.finish_outputs()
        for thread in self._alive(cameras, "sink", "closing reader"):
            thread.join(started + seconds - time.monotonic())
        for sink in (sink for camera in cameras for sink in camera.sinks):
            sink.output.withdraw()
        for thread in self._alive(cameras, "reader"):
            thread.join(started + READER_STOP_SECONDS - time.monotonic())

    def _forget_those_that_left(self) -> None:
        with self._lock:
            for camera in [c for c in self._leaving if not self._alive([c], "worker", "sink")]:
                self._note_losses(camera)
                self._leaving.remove(camera)
                self._threads.pop(camera, None)

    def _wait_until(
        self,
        condition: Callable[[], bool],
        stop: threading.Event,
        deadline: float = math.inf,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        while not (stop.is_set() or self._failure or condition()) and time.monotonic() < deadline:
            self._check_for_hangs()
            self._forget_those_that_left()
            meanwhile()
            time.sleep(POLL_SECONDS)
        if self._failure:
            raise self._failure

    def _check_for_hangs(self) -> None:
        """A GPU or a hardware encoder that has failed does not always say so."""
        watched = {f"dehazing or encoding {c.job.name}": c.busy for c in self._cameras()}
        if self._estimator.corrector.backend.on_gpu:  # On a CPU, a large network may honestly take minutes.
            watched["the GPU"] = self._estimator.busy
        for what, busy in watched.items():
            if busy.seconds > HANG_SECONDS:
                raise Hang(f"{what} has been stuck for {HANG_SECONDS:g} s; check `dmesg`, and restart")

    def _start(self, name: str, task: Callable[[], None], camera: Camera | None = None) -> threading.Thread:
        def guarded() -> None:
            try:
                task()
            except UnhazeError as error:
                if camera and camera.fails_alone and isinstance(error, InputError):
                    camera.give_up(error)
                else:
                    self._failure = self._failure or error
            except Exception as error:
                # Backends raise types of their own. Carrying on would mean a camera that is silently dead.
                cause = redact(f"{type(error).__name__}: {error}")
                self._failure = self._failure or UnhazeError(f"{name} failed ({cause}); restart to recover")

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread
