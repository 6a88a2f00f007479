"""`--serve`: who may watch, and the path at which each camera is published to our own server."""

import hashlib
import os
import re
import secrets
import unicodedata
from dataclasses import replace

from unhaze.base.errors import InputError
from unhaze.runtime.config.endpoints import Served
from unhaze.runtime.config.jobs import CameraJob, Job
from unhaze.runtime.config.urls import Address

LOGIN_VARIABLE = "UNHAZE_SERVE_LOGIN"
MIN_PASSWORD_LENGTH = 8
# Only this process may publish. Its login lasts through reloads, so that an unchanged camera's job is equal.
PUBLISHER_LOGIN = f"unhaze:{secrets.token_hex(16)}"
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def served(jobs: list[Job], address: Address, login: str | None) -> list[Job]:
    """The jobs, with one more output for each camera."""
    _check_login(address, login)
    if not address.port:
        raise InputError("serve: a recorder needs a port that stays the same; name one, such as 8554")
    names: dict[str, str] = {}
    for name in (job.name for job in jobs if isinstance(job, CameraJob)):
        if (other := names.setdefault(path_of(name), name)) != name:
            raise InputError(f"{other!r} and {name!r} would both be served as {path_of(name)}; rename one")
    if not names:
        advice = "add {--loop} to play it as a camera"
        raise InputError.about(
            "{file}: is a file, and only cameras are served; " + advice, file=jobs[0].source
        )
    return [
        replace(job, outputs=(*job.outputs, _output(address, job.name)))
        if isinstance(job, CameraJob)
        else job
        for job in jobs
    ]


def from_here(address: Address) -> Address:
    """Where this machine reaches a server that listens on `address`."""
    return address._replace(host=_LOOPBACK_OF.get(address.host, address.host))


def path_of(name: str) -> str:
    """MediaMTX takes few characters. A path depends on its own name alone, so no other camera changes it."""
    spaceless = name.replace(" ", "_")
    if re.fullmatch(r"[\w.-]+", spaceless, re.ASCII) and spaceless.strip("."):
        return spaceless
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    words = "_".join(re.findall(r"[\w-]+", unaccented, re.ASCII)) or "camera"
    return f"{words}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:6]}"


def _output(address: Address, name: str) -> Served:
    path = path_of(name)
    target = f"rtsp://{PUBLISHER_LOGIN}@{from_here(address)}/{path}"
    return Served(target, f"rtsp://{address}/{path}", name)


def _check_login(address: Address, login: str | None) -> None:
    advice = f"set {LOGIN_VARIABLE} to a user name, a colon and a password"
    if login is None and not address.is_loopback:
        raise InputError(
            f"serve on {address.host}: other machines could reach it, so it needs a login; {advice}"
        )
    if login is not None and not re.fullmatch(rf"[^:]+:[^:]{{{MIN_PASSWORD_LENGTH},}}", login):
        raise InputError(
            f"serve: the login needs a password of {MIN_PASSWORD_LENGTH} or more characters "
            f"with no colon in it; {advice}"
        )
