"""WebP, still or animated."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import ImageFile

from unhaze.media.stills import pillow
from unhaze.media.stills.still import ALPHA, ANIMATION, DPI, EXIF, PROFILE, XMP, Still


def read(image: ImageFile.ImageFile, path: Path) -> Iterator[Still]:
    return pillow.frames(image, path, "WEBP")


def holds(still: Still, part: str) -> bool:
    if part == PROFILE:
        return bool(still.profile_for(grey=False))
    return pillow.exif_has_dpi(still) if part == DPI else part in (ALPHA, ANIMATION, EXIF, XMP)


def encode(pages: Iterable[Still]) -> bytes:
    stills = list(pages)
    tags, profile = stills[0].tags, stills[0].profile_for(grey=False)
    return pillow.save_frames(stills, "WEBP", quality=95, exif=tags.exif, xmp=tags.xmp, icc_profile=profile)
