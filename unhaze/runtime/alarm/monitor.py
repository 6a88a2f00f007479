"""Looks at every camera a few times a second, from a thread of its own, and passes on what it finds."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path

from unhaze.runtime.alarm.receiver import Receiver, Report
from unhaze.runtime.alarm.view_file import read_views, write_views
from unhaze.runtime.alarm.views import Learner
from unhaze.runtime.alarm.watch import Watch
from unhaze.runtime.config.alarm import AlarmPlan, AlarmSettings, MqttJob, WebhookJob
from unhaze.runtime.status.fog import FogRecord, FogStep
from unhaze.runtime.status.statistics import ALARMS, FogState
from unhaze.runtime.status.stream import StreamStatus

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
STOP_SECONDS = 0.3
# The learnt views are stored after so long with a reading, which spares a memory card, and at a stop.
SAVE_SECONDS, LEAST_SAVED_SECONDS = 3600.0, 10.0
_CAUSES = {
    "dirty": "near and far have lost their contrast alike for hours; clean the lens",
    "dark": "no reading: it is night, or the lens is covered",
    "covered": "no reading: the picture is blank or a blur; check the lens",
    "offline": "no reading: no frames are coming",
    "disabled": "no reading: the camera is disabled",
    "unknown": "no reading: the camera is starting, regions hide it all, or the network returns NaN",
}


class Monitor:
    """Runs for the length of a `with` block. It asks for the plan and the cameras anew at each look."""

    def __init__(
        self,
        plan: Callable[[], AlarmPlan],
        statuses: Iterable[StreamStatus],
        history_of: Callable[[str], Sequence[FogStep]] = lambda _: (),
        views_path_of: Callable[[str], Path | None] = lambda _: None,
    ) -> None:
        self._plan, self._statuses, self._history_of = plan, statuses, history_of
        self._views_path_of = views_path_of
        self._cameras: dict[StreamStatus, _Camera] = {}
        self._receivers: list[tuple[MqttJob | WebhookJob, Receiver]] = []
        self._looked = time.monotonic()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fog alarm", daemon=True)

    def __enter__(self) -> "Monitor":
        self._look()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()
        _stop([receiver for _, receiver in self._receivers])
        for camera in self._cameras.values():
            camera.close()

    def _run(self) -> None:
        while not self._stopped.wait(LOOK_SECONDS):
            self._look()

    def _look(self) -> None:
        plan, now, reports = self._plan(), time.monotonic(), []
        # After a suspend or a stall, one look must not stand for all the time that was missed.
        seconds, self._looked = min(now - self._looked, 4 * LOOK_SECONDS), now
        earlier, self._cameras = self._cameras, {}
        for status in self._statuses:
            if status.is_file or status.name not in plan.cameras:
                status.fog = None
            else:
                camera = self._cameras[status] = earlier.get(status) or self._camera(status)
                reports.append(camera.look(plan.cameras[status.name], seconds))
        for status in earlier.keys() - self._cameras.keys():
            earlier[status].close()
        self._tell([job for job in (plan.mqtt, plan.webhook) if job], reports)

    def _camera(self, status: StreamStatus) -> "_Camera":
        return _Camera(status, self._history_of(status.name), self._views_path_of(status.name))

    def _tell(self, jobs: list[MqttJob | WebhookJob], reports: list[Report]) -> None:
        _stop([receiver for job, receiver in self._receivers if job not in jobs])
        self._receivers = [(job, receiver) for job, receiver in self._receivers if job in jobs]
        for _, receiver in self._receivers:
            receiver.tell(reports)
        for job in jobs:
            if all(job != running for running, _ in self._receivers):
                self._receivers.append((job, _start(job, reports)))


class _Camera:
    """Joins a running camera to its `Watch`, and keeps what that learns at `path`."""

    def __init__(self, status: StreamStatus, history: Sequence[FogStep], path: Path | None) -> None:
        self._status, self._path = status, path
        self._record = status.fog = FogRecord(history)
        self._watch = Watch(Learner(read_views(path) if path else []))
        self._unsaved_seconds = 0.0
        self._saver = ThreadPoolExecutor(1, "saving a view")  # so that a slow disk holds up no alarm

    def look(self, settings: AlarmSettings, seconds: float) -> Report:
        status, watch, record = self._status, self._watch, self._record
        previous, latest = watch.state, status.latest
        if record.relearn.is_set():
            record.relearn.clear()
            log.info("%s: learns its view again", status.name)
            watch.relearn()
            self._save()
        if latest and status.has_frames:
            watch.look(latest[0], status.dehazer, status.controls, settings, seconds)
        else:
            watch.miss(_why_no_picture(status), settings, seconds)
        self._unsaved_seconds += 0 if watch.reading is None else seconds
        if self._unsaved_seconds >= SAVE_SECONDS:
            self._save()

        state, grounds = watch.state, watch.grounds
        if state != previous:
            detail = _CAUSES.get(
                state, "by its lamps" if watch.reading is None else f"reading {watch.reading}"
            )
            level = logging.WARNING if state in (*ALARMS, "dirty", "covered") else logging.INFO
            log.log(level, "%s: fog state is %s (%s)", status.name, state, detail)
        record.grounds = grounds
        record.add(state, watch.reading, time.monotonic())
        has_landmarks = bool(status.controls.landmarks)
        return Report(
            status.name, state, previous, watch.reading, grounds.method, grounds.visibility, has_landmarks
        )

    def close(self) -> None:
        if self._record.relearn.is_set():
            self._watch.relearn()
            self._save()
        elif self._unsaved_seconds >= LEAST_SAVED_SECONDS:
            self._save()
        self._saver.shutdown()

    def _save(self) -> None:
        self._unsaved_seconds = 0.0
        if self._path:
            self._saver.submit(write_views, self._path, list(map(copy, self._watch.learner.views)))


def _why_no_picture(status: StreamStatus) -> FogState:
    if status.state == "disabled":
        return "disabled"
    return "unknown" if status.state in ("connecting", "live") and not status.latest else "offline"


def _start(job: MqttJob | WebhookJob, reports: list[Report]) -> Receiver:
    """Their libraries are slow to import, so only those who use them do."""
    receiver: Receiver
    if isinstance(job, MqttJob):
        from unhaze.runtime.alarm.mqtt import Mqtt

        receiver = Mqtt(job)
    else:
        from unhaze.runtime.alarm.webhook import Webhook

        receiver = Webhook(job)
    # One that a reload brings has heard nothing yet.
    receiver.tell([report._replace(previous="unknown") for report in reports])
    receiver.thread.start()
    return receiver


def _stop(receivers: list[Receiver]) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    for receiver in receivers:
        receiver.stop()
    for receiver in receivers:
        receiver.thread.join(deadline - time.monotonic())
