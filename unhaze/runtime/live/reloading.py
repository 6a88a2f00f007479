"""Bringing a config that was read again into force, all of it or none."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.redaction import redact
from unhaze.runtime.config.jobs import ANY_PORT, CameraJob, FileJob, Job, Plan, Reloads
from unhaze.runtime.config.roster import roster_path
from unhaze.runtime.io.checks import check_plan
from unhaze.runtime.live.camera import check_camera
from unhaze.runtime.live.preflight import preflight
from unhaze.runtime.live.site import Site, connection_settings
from unhaze.runtime.live.state_file import StateFile
from unhaze.runtime.status.fog import STEP_SECONDS, FogStep
from unhaze.runtime.status.registry import Registry
from unhaze.runtime.status.stream import StreamStatus

log = logging.getLogger(__name__)

_RELOADABLE = ("jobs", "alarm", "roster")
# Then ever less often, so a run that is killed early keeps most of its fog, and a long one spares the disk.
_FIRST_SAVE_SECONDS = 2.0


class Reloader:
    """Holds the plan that is in force, with what was set on the page on top of it."""

    def __init__(
        self, plan: Plan, registry: Registry, site: Site, status_of: Callable[[Job], StreamStatus]
    ) -> None:
        self.plan = self._first = plan
        self._registry, self._site, self._status_of = registry, site, status_of
        self._state_file = StateFile(plan)
        registry.keeps_controls = self._state_file.is_up_to_date
        self._apply(plan)

    @contextmanager
    def saving_state(self) -> Iterator[None]:
        """For the length of a `with` block, store each change of a control, and now and then the fog."""
        ended = threading.Event()

        def save_controls() -> None:
            cameras = (status for status in self._registry if not status.is_file)
            self._state_file.save_controls(
                (self._site.jobs[status.name], status.controls) for status in cameras
            )

        def save_fog() -> None:
            records = {status.name: record for status in self._registry if (record := status.fog)}
            self._state_file.save_fog(
                (job, records[name].history() if name in records else self._state_file.history_of(job))
                for name, job in self._site.jobs.items()
            )

        def save_fog_regularly() -> None:
            seconds = _FIRST_SAVE_SECONDS
            while not ended.wait(seconds):
                save_fog()
                seconds = min(2 * seconds, STEP_SECONDS)

        threading.Thread(target=save_fog_regularly, name="saving the fog", daemon=True).start()
        try:
            with self._registry.subscribed(save_controls):
                yield
        finally:
            ended.set()
            save_fog()

    def history_of(self, name: str) -> list[FogStep]:
        """A camera's fog as it was last stored."""
        return self._state_file.history_of(job) if (job := self._site.jobs.get(name)) else []

    def views_path_of(self, name: str) -> Path | None:
        return self._state_file.views_path_of(job) if (job := self._site.jobs.get(name)) else None

    @contextmanager
    def serving(self, requests: Reloads) -> Iterator[None]:
        """For the length of a `with` block, take each plan that is asked for. A file job may be running."""

        def serve() -> None:
            while make_plan := requests.get():
                self._reload(make_plan)

        threading.Thread(target=serve, name="reloading", daemon=True).start()
        try:
            yield
        finally:
            requests.put(None)

    def _reload(self, make_plan: Callable[[], Plan]) -> None:
        try:
            self._check(plan := make_plan())
        except Exception as error:  # Whatever is wrong with it, the cameras that run must go on.
            log.error("not reloaded, so all runs as before: %s", _cause(error))
            return
        try:
            with self._registry.changing:
                self._apply(plan)
        except Exception as error:  # The next reload may put it right, so this thread must live.
            log.error("reloaded only in part: %s", _cause(error))
        else:
            log.info("reloaded %s", plan.config)

    def _check(self, plan: Plan) -> None:
        if fixed := [
            {"token": "preview_token"}.get(field.name, field.name)
            for field in fields(Plan)
            if field.name not in _RELOADABLE and _setting(plan, field.name) != _setting(self.plan, field.name)
        ]:
            raise InputError(
                f"{plan.config}: {' and '.join(fixed)} cannot change while it runs; undo that, or restart"
            )
        if _piped(plan) != _piped(self.plan):
            raise InputError(
                f"{plan.config}: a camera on stdin or stdout cannot stop or start now; undo that, or restart"
            )
        if plan.roster.renumbers(self.plan.roster):
            raise InputError(
                f"{roster_path(plan.state, plan.config)}: could not be stored, so cameras without a name "
                "would be numbered anew; give each its `name`"
            )
        check_plan(plan)
        files = {status.name for status in self._registry if status.is_file}
        at_first = list(map(_as_written, self._first.jobs))
        for job in plan.jobs:
            if isinstance(job, CameraJob) and job.name not in files:
                check_camera(job)
            elif _as_written(job) not in at_first:
                raise InputError(
                    f"{job.name}: is a file, and files are taken only at the start; undo that, or restart"
                )
        cameras = (job for job in plan.jobs if isinstance(job, CameraJob) and job.controls.enabled)
        preflight(cameras, self._site.running)

    def _apply(self, plan: Plan) -> None:
        known = {status.name: status for status in self._registry}
        jobs = {job.name: job for job in plan.jobs if isinstance(job, CameraJob)}
        self._state_file.follow(plan)
        statuses = []
        for job in plan.jobs:
            status = known.pop(job.name, None)
            if isinstance(job, CameraJob) and not (status and status.is_file):
                status = status or self._status_of(job)
                self._state_file.report(job)
                status.controls = self._state_file.controls_for(job)
            statuses += [status] if status else []  # A file that was skipped has none.
        self.plan, self._site.jobs = plan, jobs
        self._registry.replace([*statuses, *(status for status in known.values() if status.is_file)])


def _cause(error: Exception) -> str:
    cause = error if isinstance(error, (UnhazeError, OSError)) else repr(error)
    return redact(" ".join(str(cause).splitlines()))


def _piped(plan: Plan) -> dict[str, tuple[CameraJob, bool]]:
    cameras = (job for job in plan.jobs if isinstance(job, CameraJob) and job.piped)
    return {job.name: (connection_settings(job), job.controls.enabled) for job in cameras}


def _setting(plan: Plan, name: str) -> object:
    """Cameras without outputs get a preview unasked, and that does not bar giving them one."""
    value = getattr(plan, name)
    return None if value == ANY_PORT else value


def _as_written(job: Job) -> Job:
    """Without what depends on whether its output exists by now."""
    return replace(job, overwrite=False) if isinstance(job, FileJob) else job
