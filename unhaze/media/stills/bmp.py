"""BMP."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from unhaze.media.stills import pillow
from unhaze.media.stills.still import DPI, Still


def read(stored: bytes, path: Path) -> Iterator[Still]:
    return pillow.frames(pillow.opened(stored, "BMP"), path, "BMP")


def holds(still: Still, part: str) -> bool:
    return part == DPI


def write(pages: Iterable[Still], file: BinaryIO) -> None:
    (still,) = pages
    file.write(pillow.save(pillow.to_image(still, alpha=False), "BMP", dpi=still.tags.dpi))
