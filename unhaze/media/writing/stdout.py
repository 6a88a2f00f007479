"""Writing a video to stdout, whose reader may be slow or may leave."""

import os
import select
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from unhaze.base.errors import UnhazeError
from unhaze.base.files import reporting_write_errors
from unhaze.base.threads import in_background
from unhaze.media.containers import Container

NAME = "stdout"
# Each packet goes out as soon as it is made. Raw video of 10 bits or in 4:4:4 is "unofficial".
_OPTIONS = {"flush_packets": "1", "cluster_size_limit": "1", "strict": "unofficial"}
# Once it is told to stop, a reader that takes this long over a packet is given up.
_PATIENCE_SECONDS = 1.0

_reserved: list[int] = []  # the descriptor that stdout has been moved to


class ReaderGone(UnhazeError):
    """A player was closed, or a program has read enough."""

    exit_status = 0


@contextmanager
def reserving_stdout() -> Iterator[None]:
    """Whatever is printed meanwhile, by any library, goes to stderr and not into the video."""
    _reserved.append(os.dup(1))
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(_reserved[-1], 1)
        os.close(_reserved.pop())


class Stdout:
    """A container on the reserved stdout. PyAV prints what `write` would raise, so `check` raises that."""

    def __init__(self, kind: Container, stop: threading.Event) -> None:
        self._descriptor, self._stop = _reserved[-1], stop
        self._failure: OSError | None = None
        file: Any = self
        self.container: OutputContainer = av.open(
            file, "w", kind.muxer, container_options=_OPTIONS, buffer_size=1 << 22
        )

    def write(self, data: bytes) -> int:
        if not self._failure:
            # Nothing can interrupt a write, so another thread waits in it.
            sending = in_background("writing to stdout", lambda: self._send(memoryview(data)))
            while wait([sending], _PATIENCE_SECONDS).not_done and not self._stop.is_set():
                pass
            self._failure = sending.result() if sending.done() else BrokenPipeError()
        return len(data)

    def check(self) -> None:
        if isinstance(self._failure, ConnectionError):
            raise ReaderGone(f"{NAME}: is no longer read")
        if self._failure:
            with reporting_write_errors(Path(NAME)):
                raise self._failure

    def _send(self, data: memoryview) -> OSError | None:
        try:
            while data:
                select.select([], [self._descriptor], [])  # A parent may have made it non-blocking.
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            return error
        return None
