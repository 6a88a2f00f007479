"""Keeps the cameras that run in step with their jobs and controls, and disturbs no other."""

import gc
import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from unhaze.base.memory import release_freed_memory
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.dehaze.controls import Controls
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.live.camera import Camera
from unhaze.runtime.live.estimator import Estimator
from unhaze.runtime.live.outputs.recording import retaining
from unhaze.runtime.live.outputs.retention import report_other_files
from unhaze.runtime.live.session import Session
from unhaze.runtime.status.registry import Registry
from unhaze.runtime.status.stream import StreamStatus

log = logging.getLogger(__name__)


class Site:
    """For the length of a `with` block, runs each enabled camera of the registry."""

    def __init__(self, registry: Registry, jobs: Iterable[CameraJob], corrector: Corrector) -> None:
        self.jobs = {job.name: job for job in jobs}  # The registry's next change brings them into force.
        self.session = Session([], Estimator(corrector))
        self._registry = registry
        self._running: dict[
            str, tuple[CameraJob, Camera]
        ] = {}  # each with its job as `connection_settings` gave it
        self._recorded: set[Path] = set()
        self._retained: set[Path] = set()  # the recordings that have a limit, also those of disabled cameras
        self._retention_of_disabled = ExitStack()
        self._followed: dict[str, CameraJob] | None = None  # `jobs` at the last change

    @property
    def running(self) -> list[CameraJob]:
        with self._registry.changing:
            return [job for job, camera in self._running.values() if camera.status.state != "failed"]

    def __enter__(self) -> "Site":
        with ExitStack() as stack:
            # A collection stops every camera. This spares it the libraries' objects, which are most.
            gc.freeze()
            stack.callback(gc.unfreeze)
            stack.enter_context(self.session)
            stack.enter_context(self._retention_of_disabled)
            stack.enter_context(self._registry.subscribed(self._follow))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait(self, stop: threading.Event, run_file: Callable[[CameraJob, StreamStatus], None]) -> None:
        """As `Session.wait`."""
        self.session.wait(stop, run_file, self._is_over)

    def _is_over(self) -> bool:
        if not self._registry.changing.acquire(blocking=False):
            return False
        try:
            # One that would have run for ever may yet be enabled, or put right.
            may_return = any(
                status.state == "failed" or not (job.controls.enabled or job.max_frames)
                for job, status in self._cameras()
            )
            return not may_return and self.session.has_ended()
        finally:
            self._registry.changing.release()

    def _cameras(self) -> list[tuple[CameraJob, StreamStatus]]:
        return [
            (replace(self.jobs[status.name], controls=status.controls), status)
            for status in self._registry
            if not status.is_file
        ]

    def _follow(self) -> None:
        cameras = self._cameras()
        wanted = {job.name: connection_settings(job) for job, _ in cameras if job.controls.enabled}
        leaving = [
            name
            for name, (job, camera) in self._running.items()
            if job != wanted.get(name)
            or (camera.status.state == "failed" and self.jobs is not self._followed)
        ]
        # First, since a device or an output may pass from one camera to another.
        self.session.remove([self._running.pop(name)[1] for name in leaving])
        for name in leaving:
            if name in wanted or name not in self.jobs:
                log.info(
                    "%s: %s", name, "starts again with its new settings" if name in wanted else "removed"
                )
        retained = {path for job, _ in cameras if job.has_retention for path in job.files}
        if retained != self._retained:
            self._retained = retained
            report_other_files(sorted(retained))
        self._retention_of_disabled.close()
        self._retention_of_disabled.enter_context(
            retaining([job for job, _ in cameras if not job.controls.enabled])
        )
        coming = []
        for job, status in cameras:
            status.source, status.piped = job.source.label, job.piped
            status.dehazer.pace(job.every)
            if not job.controls.enabled and status.state != "disabled":
                log.info("%s (%s): disabled", job.name, job.source)
                status.start_over("disabled")
            elif job.controls.enabled and job.name not in self._running:
                coming.append(self._camera(job, status))
                self._running[job.name] = wanted[job.name], coming[-1]
            elif job.controls.enabled:
                for sink in self._running[job.name][1].sinks:
                    sink.output.follow(job)
        if leaving:
            release_freed_memory()  # Their codecs are held in cycles.
        self._followed = self.jobs
        self.session.add(coming)

    def _camera(self, job: CameraJob, status: StreamStatus) -> Camera:
        status.start_over("connecting")
        status.timeout = job.timeout
        if self._recorded.intersection(job.files):
            job = replace(job, overwrite=False)  # What is there is this run's own.
        self._recorded.update(job.files)
        camera, configured = Camera(job, status), self.jobs[job.name].controls
        # Only the config that the run began with may end it. What the page set would do so at every start.
        from_the_page = (job.controls.enabled, job.controls.size) != (configured.enabled, configured.size)
        camera.fails_alone = self._followed is not None or from_the_page
        return camera


def connection_settings(job: CameraJob) -> CameraJob:
    """A job without what a camera can change as it runs. Its share of the disk changes with each newcomer."""
    controls = Controls(size=job.controls.size)
    return replace(job, controls=controls, every=None, max_disk=1 if job.max_disk else None)
