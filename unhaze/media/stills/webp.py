"""WebP, still or animated."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from unhaze.media.stills import pillow
from unhaze.media.stills.still import ALPHA, ANIMATION, DPI, EXIF, PROFILE, TIMING, XMP, Still

_EXTENDED_HEADER, _NO_BLEND = 18, b"\2"  # the bytes of a VP8X chunk; a frame's flags


def read(stored: bytes, path: Path) -> Iterator[Still]:
    unread = pillow.trailer(stored[8 + int.from_bytes(stored[4:8], "little") :])
    return pillow.frames(pillow.opened(stored, "WEBP"), path, "WEBP", unread=unread)


def holds(still: Still, part: str) -> bool:
    if part == PROFILE:
        return bool(still.profile_for(grey=False))
    return pillow.exif_has_dpi(still) if part == DPI else part in (ALPHA, ANIMATION, TIMING, EXIF, XMP)


def write(pages: Iterable[Still], file: BinaryIO) -> None:
    """Pillow would hold all of an animation's frames, so it codes each alone, and they are joined here."""
    pages = iter(pages)
    first = next(pages)
    tags, profile = first.tags, first.profile_for(grey=False)
    if first.sequence != ANIMATION:
        file.write(_encoded(first, exif=tags.exif, xmp=tags.xmp, icc_profile=profile))
        return
    has = {0x20: profile, 0x10: first.alpha is not None, 0x08: tags.exif, 0x04: tags.xmp, 0x02: True}
    size = b"".join((side - 1).to_bytes(3, "little") for side in first.frame.size)
    file.write(b"RIFF\0\0\0\0WEBP" + _chunk(b"VP8X", struct.pack("<I", sum(filter(has.get, has))) + size))
    file.write(_chunk(b"ICCP", profile) + _chunk(b"ANIM", struct.pack("<IH", 0, min(first.loops, 65535))))
    for still in chain([first], pages):
        coded, duration = _encoded(still), min(round(still.milliseconds), (1 << 24) - 1)
        picture = coded[12 + _EXTENDED_HEADER * (coded[12:16] == b"VP8X") :]
        file.write(_chunk(b"ANMF", bytes(6) + size + duration.to_bytes(3, "little") + _NO_BLEND + picture))
    file.write(_chunk(b"EXIF", tags.exif) + _chunk(b"XMP ", tags.xmp))
    length = file.tell() - 8
    file.seek(4)
    file.write(struct.pack("<I", length))


def _encoded(still: Still, **tags: bytes) -> bytes:
    return pillow.save(pillow.to_image(still), "WEBP", quality=95, **tags)


def _chunk(name: bytes, data: bytes) -> bytes:
    """Nothing for no data."""
    return data and name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)
