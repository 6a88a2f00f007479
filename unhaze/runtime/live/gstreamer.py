"""GStreamer pipelines, which reach a Jetson's CSI cameras and hardware codecs where FFmpeg cannot."""

import ctypes
import json
import os
import socket
import subprocess
from contextlib import suppress

from unhaze.base.errors import InputError
from unhaze.base.redaction import redact, secrets_in
from unhaze.media.writing.packets import WIDTH_MULTIPLE
from unhaze.runtime.live import gstreamer_child
from unhaze.runtime.live.children import reap, spawn
from unhaze.runtime.live.faults import Fault, silence, wrong_login

# A CSI camera takes seconds to give its first frame, and GStreamer's first run indexes its plugins.
START_SECONDS = 15.0
BLOCK_BYTES = 1 << 18
_RAW = (
    f"videoconvert ! videoscale ! video/x-raw,format=I420,width=[8,16384,{WIDTH_MULTIPLE}],height=[2,16384,2]"
)
_FROM_US = f"fdsrc fd={{fd}} blocksize={BLOCK_BYTES} ! matroskademux ! videoconvert ! "
_TO_US = " ! matroskamux streamable=true ! fdsink fd={fd} sync=false"
_AROUND = {"source": ("", f" ! {_RAW}{_TO_US}"), "output": (_FROM_US, ""), "encoder": (_FROM_US, _TO_US)}


def check_installed() -> None:
    try:
        ctypes.CDLL(gstreamer_child.LIBRARY)
    except OSError:
        raise InputError(
            "a gst: pipeline needs GStreamer, which is not installed; "
            "run `sudo apt install gstreamer1.0-plugins-base gstreamer1.0-plugins-good`"
        ) from None


class Pipeline:
    """A user's elements in a child process, read and written as a file of Matroska."""

    def __init__(self, role: str, elements: str, timeout: float | None, *, starts: bool = True) -> None:
        before, after = _AROUND[role]
        self._secrets = secrets_in(elements)
        self._timeout = timeout
        self._silent = False
        self.broken = False  # whether it takes no more writes
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(timeout and max(timeout, START_SECONDS))
        with theirs:
            fd = theirs.fileno()
            self._child = spawn(
                gstreamer_child.__name__, pass_fds=[fd], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        description = before.format(fd=fd) + elements + after.format(fd=fd)
        assert self._child.stdin
        self._child.stdin.write(json.dumps([description, starts]).encode() + b"\n")
        self._child.stdin.flush()

    @classmethod
    def source(cls, elements: str, timeout: float) -> "Pipeline":
        return cls("source", elements, timeout)

    @classmethod
    def output(cls, elements: str) -> "Pipeline":
        return cls("output", elements, START_SECONDS)

    @classmethod
    def encoder(cls, elements: str) -> "Pipeline":
        return cls("encoder", elements, None)

    @classmethod
    def unstarted(cls, role: str, elements: str) -> "Pipeline":
        """One that ends once it is built, and so opens no camera and no file."""
        return cls(role, elements, None, starts=False)

    def read(self, size: int) -> bytes:
        """Ends the file instead of raising, since this is called from inside FFmpeg."""
        try:
            data = b"" if self._silent else self._socket.recv(size)
        except OSError as error:
            self._silent = isinstance(error, TimeoutError)
            return b""
        self._socket.settimeout(self._timeout)
        return data

    def write(self, data: bytes) -> None:
        try:
            if not self.broken:
                self._socket.sendall(data)
        except OSError as error:
            self.broken, self._silent = True, isinstance(error, TimeoutError)

    def finish(self) -> None:
        """End the input, and give the pipeline, which may still be starting, time to end by itself."""
        with suppress(OSError, subprocess.TimeoutExpired):
            self._socket.shutdown(socket.SHUT_WR)
            self._child.wait(0 if self.broken else START_SECONDS)

    def abort(self) -> None:
        """Free a thread that is waiting in `read` or `write`."""
        self.broken = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def failure(self) -> Fault | InputError:
        """Why `read` or `write` gave out."""
        if self._silent:
            return silence()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(2)
        assert self._child.stdout
        os.set_blocking(self._child.stdout.fileno(), False)
        said = (self._child.stdout.read() or b"").decode(errors="replace")
        reason = redact(" ".join(said.split()), self._secrets).rstrip(".")
        if self._child.returncode == gstreamer_child.BAD_PIPELINE:
            return InputError(f"GStreamer cannot build the pipeline ({reason}); try it with gst-launch-1.0")
        if reason in ("Unauthorized", "Not authorized to access resource"):
            return wrong_login()
        return Fault(reason or "the pipeline ended", retry_after=1.0)

    @property
    def has_played_out(self) -> bool:
        """After `failure`: whether it was only the end of a file."""
        return self._child.returncode == gstreamer_child.PLAYED_OUT

    def close(self) -> None:
        self._socket.close()
        reap(self._child, patience=2)
