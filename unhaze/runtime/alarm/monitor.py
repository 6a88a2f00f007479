"""Looks at every camera a few times a second, from a thread of its own, and passes on what it finds."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from unhaze.runtime.alarm.receiver import Receiver, Report
from unhaze.runtime.alarm.states import HeldState
from unhaze.runtime.alarm.visibility import assess
from unhaze.runtime.config.alarm import AlarmPlan, AlarmSettings, MqttJob, WebhookJob
from unhaze.runtime.status.fog import FogRecord, FogStep
from unhaze.runtime.status.statistics import FOG_LEVELS, FogState
from unhaze.runtime.status.stream import StreamStatus

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
STOP_SECONDS = 0.3
_NO_READING = {
    "dark": "it is night, or the lens is covered",
    "covered": "the picture is blank or a blur; check the lens",
    "offline": "no frames are coming",
    "disabled": "the camera is disabled",
    "unknown": "the camera is starting, regions hide it all, or the network returns NaN",
}


class Monitor:
    """Runs for the length of a `with` block. It asks for the plan and the cameras anew at each look."""

    def __init__(
        self,
        plan: Callable[[], AlarmPlan],
        statuses: Iterable[StreamStatus],
        history_of: Callable[[str], Sequence[FogStep]] = lambda _: (),
    ) -> None:
        self._plan, self._statuses, self._history_of = plan, statuses, history_of
        self._watches: dict[StreamStatus, _Watch] = {}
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

    def _run(self) -> None:
        while not self._stopped.wait(LOOK_SECONDS):
            self._look()

    def _look(self) -> None:
        plan, now, reports = self._plan(), time.monotonic(), []
        # After a suspend or a stall, one look must not stand for all the time that was missed.
        seconds, self._looked = min(now - self._looked, 4 * LOOK_SECONDS), now
        earlier, self._watches = self._watches, {}
        for status in self._statuses:
            if status.is_file or status.name not in plan.cameras:
                status.fog = None
            else:
                watch = earlier.get(status) or _Watch(status, self._history_of(status.name))
                self._watches[status] = watch
                reports.append(watch.look(plan.cameras[status.name], seconds))
        self._tell([job for job in (plan.mqtt, plan.webhook) if job], reports)

    def _tell(self, jobs: list[MqttJob | WebhookJob], reports: list[Report]) -> None:
        _stop([receiver for job, receiver in self._receivers if job not in jobs])
        self._receivers = [(job, receiver) for job, receiver in self._receivers if job in jobs]
        for _, receiver in self._receivers:
            receiver.tell(reports)
        for job in jobs:
            if all(job != running for running, _ in self._receivers):
                self._receivers.append((job, _start(job, reports)))


class _Watch:
    def __init__(self, status: StreamStatus, history: Sequence[FogStep]) -> None:
        self._status = status
        self._record = status.fog = FogRecord(history)
        self._held = HeldState()

    def look(self, settings: AlarmSettings, seconds: float) -> Report:
        name, previous = self._status.name, self._held.state
        seen, reading = _see(self._status, settings, previous)
        self._held.add(seen, seconds, settings.hold)
        state = self._held.state
        if state != previous:
            detail = f"reading {reading}" if state in FOG_LEVELS else f"no reading: {_NO_READING[state]}"
            level = logging.WARNING if state in ("fog", "dense", "covered") else logging.INFO
            log.log(level, "%s: fog state is %s (%s)", name, state, detail)
        self._record.add(state, reading, time.monotonic())
        return Report(name, state, previous, reading)


def _see(status: StreamStatus, settings: AlarmSettings, state: FogState) -> tuple[FogState, float | None]:
    """What this moment alone suggests, and the reading if it has one."""
    if status.state == "disabled":
        return "disabled", None
    if status.state in ("connecting", "live") and not status.latest:
        return "unknown", None
    if not status.has_frames:
        return "offline", None
    return assess(status.dehazer, settings, state)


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
