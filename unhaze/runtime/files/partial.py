"""Saving what there is of a video that could not be finished, under a name that says so."""

import filecmp
import itertools
import os
import resource
import time
from collections.abc import Container
from pathlib import Path

from unhaze.base.errors import DiskFull, InputError
from unhaze.base.files import publish
from unhaze.media.reading.clips import open_clip

_INDEX_BYTES_A_PACKET = 40
_MOST_BYTES_QUEUED = 8 << 20
# With this much room to spare, the disk is asked once a second. A network drive is slow to answer.
_AMPLE_BYTES = 1 << 30


class DiskSpace:
    """Ends a file while its index still fits, since an MP4 without one does not play."""

    def __init__(self, draft: Path, name: Path) -> None:
        self._draft, self._name = draft, name
        self._size = self._largest_step = self._packets = 0
        self._full = False  # It stays so for what is already queued.
        self._ample_until = 0.0

    def check(self) -> None:
        """Call before each frame or packet is written."""
        self._packets += 1
        if (now := time.monotonic()) < self._ample_until:
            return
        size = self._draft.stat().st_size
        if size == self._size and not self._full:
            return
        self._size, self._largest_step = size, max(self._largest_step, size - self._size)
        # Sound waits in the muxer for the pictures that the encoder still holds.
        queued = min(size // 8, _MOST_BYTES_QUEUED)
        needed = 2048 + 2 * self._largest_step + queued + _INDEX_BYTES_A_PACKET * self._packets
        spare = self._free() - needed
        self._full = self._full or spare < 0
        if self._full:
            raise DiskFull(f"{self._name}: cannot be written (the disk is full); free some space")
        self._ample_until = now + (spare > _AMPLE_BYTES)

    def _free(self) -> float:
        disk, (limit, _) = os.statvfs(self._draft), resource.getrlimit(resource.RLIMIT_FSIZE)
        free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
        return min(
            free if disk.f_blocks else float("inf"),  # Some network drives give no figures.
            float("inf") if limit == resource.RLIM_INFINITY else limit - self._size,
        )


def frames_in(draft: Path) -> int:
    """How many frames a file holds whose writing failed."""
    try:
        with open_clip(draft) as clip:
            return clip.contents().frames
    except InputError:
        return 0


def keep_partial(draft: Path, output: Path, reserved: Container[Path]) -> Path:
    """Name it NAME.partial.mp4, with a number if that is taken. A second try's equal result is kept once."""
    folder = draft.parent if output.is_symlink() else output.parent
    marks = itertools.chain(["partial"], (f"partial-{number}" for number in itertools.count(2)))
    for path in (folder / f"{output.stem}.{mark}{output.suffix}" for mark in marks):
        if path in reserved:
            continue
        if not os.path.lexists(path):
            publish(draft, path)
            break
        if path.is_file() and filecmp.cmp(draft, path, shallow=False):
            break
    return path
