"""Posts each change of state or of visibility, in order, and tries again until it is taken."""

import asyncio
import base64
import os
import string
import threading
from collections import Counter, deque
from datetime import datetime, timezone
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit

import aiohttp
from yarl import URL

from unhaze.runtime.alarm.receiver import Receiver, Report
from unhaze.runtime.config.alarm import WebhookJob
from unhaze.runtime.io.tls import client_context
from unhaze.runtime.status.fog import Visibility

TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = (1.0, 2.0, 5.0, 15.0, 30.0)
MOST_WAITING = 256


class Webhook(Receiver):
    def __init__(self, job: WebhookJob) -> None:
        super().__init__("webhook", job.endpoint)
        self._headers = dict(job.headers)
        if login := self._login():
            self._headers["Authorization"] = f"Basic {base64.b64encode(b':'.join(login)).decode()}"
        self._changed = threading.Condition()
        self._waiting: deque[dict[str, Any]] = deque()
        self._visibilities: dict[str, Visibility | None] = {}  # the last that each camera had

    def tell(self, reports: list[Report]) -> None:
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        with self._changed:
            self._waiting.extend(_message(report, now) for report in reports if self._is_news(report))
            self._visibilities = {r.camera: r.visibility or self._visibilities.get(r.camera) for r in reports}
            while len(self._waiting) > MOST_WAITING:
                # The busiest camera's oldest, so that it cannot push out another's only change.
                ((busiest, _),) = Counter(change["camera"] for change in self._waiting).most_common(1)
                self._waiting.remove(next(change for change in self._waiting if change["camera"] == busiest))
            self._changed.notify()

    def stop(self) -> None:
        super().stop()
        with self._changed:
            self._changed.notify()

    def _is_news(self, report: Report) -> bool:
        known = None, self._visibilities.get(report.camera)
        return report.fog != report.previous or report.visibility not in known

    def _run(self) -> None:
        while change := self._take():
            failures = 0
            while not self._deliver(change):
                failures += 1
                if self._stopped.wait(RETRY_SECONDS[:failures][-1]):
                    return

    def _take(self) -> dict[str, Any] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopped.is_set())
            return self._waiting.popleft() if self._waiting else None

    def _deliver(self, change: dict[str, Any]) -> bool:
        """False if it is worth another try."""
        try:
            status = asyncio.run(self._post(change))
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError, ValueError) as error:
            self._note(f"{self._explain(error.__cause__ or error)} (retrying)")
            return False
        # A receiver that is starting up says 404 as well. Any other refusal would hold up all later changes.
        if status in (404, 408, 429) or status >= 500:
            self._note(f"it answered {status} (retrying)")
            return False
        self._note(
            None if status < 300 else f"it refused a change with {status}; check the URL and the login"
        )
        return True

    async def _post(self, change: dict[str, Any]) -> int:
        # The path goes as it was typed, since it may be signed.
        path = urlunsplit(("", "", *urlsplit(self._endpoint.target)[2:]))
        url = URL(f"{URL(self._endpoint.label)}{quote(os.fsencode(path), string.punctuation)}", encoded=True)
        context = client_context(self._endpoint)
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as session,
            # A redirect would take the headers' secrets to a host that the user never named.
            session.post(
                url, json=change, headers=self._headers, ssl=context, allow_redirects=False
            ) as answer,
        ):
            return answer.status


def _message(report: Report, time: str) -> dict[str, Any]:
    message = {key: getattr(report, key) for key in ("camera", "fog", "previous", "haze", "method")}
    return message | {"visibility": report.visibility and report.visibility.model_dump(), "time": time}
