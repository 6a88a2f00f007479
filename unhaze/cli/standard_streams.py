"""The command's stderr, through which every message passes, and streams that a launcher left closed."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TextIO

from unhaze.base.redaction import masks_for, redact


class Messages:
    """Stands in for stderr. It masks secrets in logs, warnings and tracebacks alike, and never fails."""

    def __init__(self, stream: TextIO, arguments: Sequence[str]) -> None:
        self._stream, self._masks = stream, masks_for(arguments)

    def write(self, text: str) -> int:
        shown = text
        for secret, mask in self._masks:
            shown = shown.replace(secret, mask)
        with suppress(OSError):  # A reader that has gone, or a full disk, is no reason to stop the work.
            self._stream.write(redact(shown))
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def reopen_closed() -> None:
    """Otherwise the next file to be opened would take a closed stream's number, and with it its messages."""
    # Writing to a closed stdout must still fail, since a result would be lost.
    for name, access in (("stdin", os.O_RDONLY), ("stdout", os.O_RDONLY), ("stderr", os.O_WRONLY)):
        if getattr(sys, name) is None:
            os.set_inheritable(descriptor := os.open(os.devnull, access), True)
            file = io.FileIO(descriptor, "r" if name == "stdin" else "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(file, errors="backslashreplace", write_through=True))
