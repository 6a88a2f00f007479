"""BMP."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import ImageFile

from unhaze.media.stills import pillow
from unhaze.media.stills.still import DPI, Still


def read(image: ImageFile.ImageFile, path: Path) -> Iterator[Still]:
    return pillow.frames(image, path, "BMP")


def holds(still: Still, part: str) -> bool:
    return part == DPI


def encode(pages: Iterable[Still]) -> bytes:
    (still,) = pages
    return pillow.save(pillow.to_image(still, alpha=False), "BMP", dpi=still.tags.dpi)
