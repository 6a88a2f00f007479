"""A few bytes that stay with a file: an extended attribute, which a rename carries along.

Memory cards and older network drives have no such attributes. There they go in a hidden file in the folder.
"""

import json
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from unhaze.base.files import reporting_write_errors
from unhaze.base.trees import real

_ATTRIBUTE, JOURNAL = "user.unhaze", ".unhaze_done"


def write_mark(file: Path, name: Path, mark: str) -> None:
    """`file` is `name`, or the draft that is about to become it."""
    try:
        os.setxattr(file, _ATTRIBUTE, mark.encode())
    except OSError:
        place = real(name)
        # The line break comes first, so that a line that a power cut left unfinished spoils no other.
        with reporting_write_errors(name), place.with_name(JOURNAL).open("ab", buffering=0) as journal:
            journal.write(f"\n{json.dumps([place.name, mark])}".encode())


def read_mark(file: Path) -> str | None:
    """It may be that of an earlier file of this name."""
    with suppress(OSError):
        return os.getxattr(file, _ATTRIBUTE).decode(errors="replace")
    with suppress(OSError):
        journal = real(file).with_name(JOURNAL)
        if journal.is_file():
            found = journal.stat()
            return _read_journal(journal, found.st_size, found.st_mtime_ns).get(real(file).name)
    return None


@lru_cache(maxsize=2)
def _read_journal(path: Path, *_version: int) -> dict[str, str]:
    marks = {}
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError, RecursionError):
            name, mark = json.loads(line)
            marks[name] = str(mark)
    return marks
