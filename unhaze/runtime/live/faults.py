"""Failures that are expected to pass, put in words that never quote a URL."""

import errno

import av

from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.io.tls import Untrusted, certificate_problem
from unhaze.runtime.status.statistics import State

RETRY_SECONDS = 0.5
# A relay gives the same answer for a wrong path as for a camera that has not come up yet.
PATH_RETRY_SECONDS = 2.5
REFUSED_RETRY_SECONDS = 15.0
# Cameras lock an account after a handful of failed logins in half an hour.
LOGIN_RETRY_SECONDS = (30.0, 120.0, 480.0, 1800.0)


class Fault(Exception):
    """A camera or an output cannot be used for now."""

    def __init__(self, reason: str, state: State = "offline", retry_after: float = RETRY_SECONDS) -> None:
        super().__init__(reason)
        self.state = state
        self.retry_after = retry_after

    @property
    def notice(self) -> str:
        slowly = self.state in ("wrong login", "wrong path", "untrusted")
        return f"{self} (retrying{' slowly' if slowly else ''})"


class Silence(Fault):
    """The camera is connected, and sends nothing."""


class NoAnswer(Fault):
    """An attempt to connect ran out of time."""


class Retries:
    """How long to wait after each fault of one camera or output."""

    _failed_logins = 0

    def after(self, fault: Fault) -> float:
        if fault.state != "wrong login":
            return fault.retry_after
        self._failed_logins += 1
        return LOGIN_RETRY_SECONDS[: self._failed_logins][-1]

    def reset(self) -> None:
        self._failed_logins = 0


def silence() -> Fault:
    return Silence("it has gone silent", retry_after=0.1)


def wrong_login() -> Fault:
    return Fault("wrong user name or password; check both", "wrong login")


def explain(error: av.FFmpegError | OSError, endpoint: Endpoint) -> Fault:
    """The library's own message is of no use here, since it holds the URL with its password."""
    if isinstance(error, (av.HTTPUnauthorizedError, av.HTTPForbiddenError)):
        return Fault(endpoint.login_advice, "wrong login")
    if isinstance(error, Untrusted):
        return Fault(str(error), "untrusted", REFUSED_RETRY_SECONDS)
    if error.errno == errno.EIO and (problem := certificate_problem(endpoint)):
        return Fault(problem, "untrusted", REFUSED_RETRY_SECONDS)
    hung_up = error.errno in (errno.EIO, errno.ECONNRESET, errno.EPIPE) or isinstance(error, av.UnknownError)
    if hung_up and endpoint.hang_up_advice:
        return Fault(endpoint.hang_up_advice)
    if isinstance(error, av.HTTPNotFoundError):
        return Fault("no stream was found at that path; check the URL", "wrong path", PATH_RETRY_SECONDS)
    if isinstance(error, av.HTTPBadRequestError):
        return Fault("the server does not know that path; check the URL", "wrong path", REFUSED_RETRY_SECONDS)
    if isinstance(error, (av.ExitError, TimeoutError)):
        return silence()
    if isinstance(error, av.EOFError):
        return Fault("it closed the connection")
    if isinstance(error, av.InvalidDataError):  # It is also FFmpeg's word for an RTSP answer that never came.
        return Fault("it hung up, or what it sent is not video; if that lasts, check the URL's port and path")
    if error.errno == errno.EPROTONOSUPPORT:
        return Fault("it refuses this transport; try the other --transport")
    return Fault(str(error.strerror))
