"""MediaMTX as a supervised child: the RTSP server behind `--serve`."""

import base64
import hashlib
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from unhaze.base.closing import Closing
from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.threads import POLL_SECONDS
from unhaze.runtime.config.jobs import MAX_TIMEOUT
from unhaze.runtime.config.serving import PUBLISHER_LOGIN, from_here
from unhaze.runtime.config.urls import Address
from unhaze.runtime.live import mediamtx_child
from unhaze.runtime.live.children import reap, spawn

log = logging.getLogger(__name__)

ADVICE = (
    "run `conda install -c conda-forge mediamtx`, "
    "or put the program from the releases of bluenviron/mediamtx on GitHub in /usr/local/bin"
)
START_SECONDS = 20.0
RESTART_SECONDS = 0.5


def find() -> str | None:
    """A service's PATH lacks the environment that it runs from, where conda installs it."""
    return shutil.which("mediamtx") or shutil.which("mediamtx", path=Path(sys.executable).parent)


class MediaMtx(Closing):
    """Listens once it is made, and is started again whenever it ends. `login` is a viewer's."""

    def __init__(self, address: Address, login: str | None) -> None:
        if not (program := find()):
            raise InputError.about("{--serve} needs MediaMTX, which is not installed; {how}", how=ADVICE)
        _check_free(address)
        self._program, self._address = program, address
        self._config = json.dumps(_settings(address, login)).encode()
        self._closed, self._listening = threading.Event(), threading.Event()
        self._child: subprocess.Popen[bytes] | None = None
        self._cause = f"it did not listen within {START_SECONDS:g} s"
        self._lock = threading.Lock()
        # The child is killed when the thread that started it ends, so one thread starts them all.
        self._thread = threading.Thread(target=self._supervise, name="MediaMTX", daemon=True)
        self._thread.start()
        deadline = time.monotonic() + START_SECONDS
        while not self._is_listening():
            if not self._thread.is_alive() or time.monotonic() > deadline:
                self.close()
                raise UnhazeError(f"{program} did not start ({self._cause}); for a recent one, {ADVICE}")
            time.sleep(POLL_SECONDS)
        self._listening.set()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            if self._child:
                self._child.kill()
        self._thread.join()

    def _is_listening(self) -> bool:
        with suppress(OSError), socket.create_connection(from_here(self._address), 1):
            return True
        return False

    def _supervise(self) -> None:
        reported = None
        while True:
            started = time.monotonic()
            try:
                cause = self._run()
            except OSError as error:
                cause = str(error.strerror)
            if self._closed.is_set():
                return
            if not self._listening.is_set():
                self._cause = cause
                return
            if cause != reported or time.monotonic() - started > START_SECONDS:
                log.warning("MediaMTX has ended (%s), and is started again", reported := cause)
            self._closed.wait(RESTART_SECONDS)

    def _run(self) -> str:
        """Returns why it ended."""
        # The file has no name, so nobody else can read it and nothing is left after SIGKILL.
        with tempfile.TemporaryFile(buffering=0) as config, self._lock:
            if self._closed.is_set():
                return "it was closed"
            config.write(self._config)
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "pass_fds": [config.fileno()]}
            child = self._child = spawn(mediamtx_child.__name__, bufsize=0, **streams)
            assert child.stdin and child.stdout
            child.stdin.write(os.fsencode(f"{self._program}\n/dev/fd/{config.fileno()}\n"))
        said = b""
        while block := child.stdout.read(4096):
            said = (said + block)[-4096:]
        reap(child, patience=1)
        if child.returncode < 0:
            return f"signal {-child.returncode}"
        last_line = said.decode(errors="replace").strip().rpartition("\n")[2]
        return last_line.split("ERR", 1)[-1].strip(": ") or f"status {child.returncode}"


def _check_free(address: Address) -> None:
    try:
        family, _, _, _, place = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        socket.create_server(place, family=family).close()
    except UnicodeError:
        raise InputError(f"serve on {address}: is not a host's name; choose another address") from None
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise InputError(f"serve on {address}: {reason}; choose another port or address") from None


def _settings(address: Address, login: str | None) -> dict[str, Any]:
    viewer = _user(login, "read")
    if address.host == "0.0.0.0":  # Go then listens on IPv6 too, where a firewall may be open.
        viewer["ips"] = ["0.0.0.0/0"]
    return {
        "logLevel": "error",
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "rtspAddress": str(address),
        "rtspTransports": ["tcp"],  # UDP would take two more ports.
        "readTimeout": f"{MAX_TIMEOUT}s",  # A camera that has gone is withdrawn by its own output.
        "authInternalUsers": [_user(PUBLISHER_LOGIN, "publish"), viewer],
        "paths": {"all_others": {}},  # so that a camera can be added while it runs
    }


def _user(login: str | None, action: str) -> dict[str, Any]:
    """As hashes, since MediaMTX takes few characters in the clear, and the name `any` as everyone."""
    name, password = map(_hashed, login.split(":")) if login else ("any", "")
    return {"user": name, "pass": password, "permissions": [{"action": action}]}


def _hashed(text: str) -> str:
    return "sha256:" + base64.b64encode(hashlib.sha256(os.fsencode(text)).digest()).decode()
