"""Tells whether a run's footage is still what it began with. Runs store this, so it must never change."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

# A file of up to 16 MB is read whole, and a larger one at this many places.
_BLOCK_BYTES, _BLOCKS = 1 << 18, 64


def fingerprint(*groups: Iterable[Path]) -> str:
    """Of the names and contents of each group's files. A copy of them has the same."""
    digest = hashlib.sha256()
    for files in groups:
        digest.update(hashlib.sha256(b"".join(sorted(map(_of_file, set(files))))).digest())
    return digest.hexdigest()


def _of_file(path: Path) -> bytes:
    size = path.stat().st_size
    digest = hashlib.sha256(b"%s/%d/" % (os.fsencode(path.name), size))
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            digest.update(file.read(_BLOCK_BYTES))
    return digest.digest()
