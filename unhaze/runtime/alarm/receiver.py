"""What the webhook and MQTT share: a thread of their own, so that nothing else ever waits for them."""

import logging
import os
import socket
import ssl
import threading
from abc import ABC, abstractmethod
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.io.tls import certificate_problem
from unhaze.runtime.status.fog import Method, Visibility
from unhaze.runtime.status.statistics import FogState

log = logging.getLogger(__name__)


class Report(NamedTuple):
    """One look at one camera."""

    camera: str
    fog: FogState
    previous: FogState  # at the look before
    haze: float | None
    method: Method = "network"
    visibility: Visibility | None = None
    has_landmarks: bool = False


class Receiver(ABC):
    def __init__(self, kind: str, endpoint: Endpoint) -> None:
        self.thread = threading.Thread(target=self._run, name=kind, daemon=True)
        self._endpoint = endpoint
        self._stopped = threading.Event()
        self._problem: str | None = ""  # empty until the first try

    @abstractmethod
    def tell(self, reports: list[Report]) -> None:
        """Take a report of each camera that there is now. It returns at once."""

    def stop(self) -> None:
        """The thread sends what it can without another retry, and ends."""
        self._stopped.set()

    @abstractmethod
    def _run(self) -> None: ...

    def _login(self) -> tuple[bytes, bytes] | None:
        url = urlsplit(self._endpoint.target)
        if url.username is None:
            return None
        return unquote_to_bytes(url.username), unquote_to_bytes(url.password or "")

    def _note(self, problem: str | None) -> None:
        """Log each change between a problem and working."""
        if problem != self._problem and not self._stopped.is_set():
            level = logging.WARNING if problem else logging.INFO
            log.log(level, "%s (%s): %s", self.thread.name, self._endpoint, problem or "working")
        self._problem = problem

    def _explain(self, error: BaseException) -> str:
        """A library's own message may quote the URL, with its key."""
        if isinstance(error, ssl.SSLError):
            return certificate_problem(self._endpoint) or "TLS failed; check the URL's scheme and port"
        if isinstance(error, (socket.gaierror, UnicodeError)):
            return "its name was not found"
        if isinstance(error, OSError) and error.errno:
            return os.strerror(error.errno)
        return "it gave no usable answer"
