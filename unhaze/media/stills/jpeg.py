"""JPEG. The segments that Pillow does not write itself are copied from one JPEG to the next."""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from unhaze.base.errors import InputError
from unhaze.media.stills import pillow
from unhaze.media.stills.still import COMMENT, DPI, EXIF, EXIF_PREFIX, PROFILE, TEXT, XMP, Still

_SEGMENT_BYTES = 65_533
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
# Written afresh, or true only of the original's bytes.
_NOT_COPIED = {
    "APP0": (b"JFIF", b"JFXX"),
    "APP1": (EXIF_PREFIX, _XMP_PREFIX),
    "APP2": (b"ICC_PROFILE", b"MPF", b"urn:iso:std:iso:ts:21496"),
    "APP14": (b"Adobe",),
}
_NAMES = {"APP1": "extended XMP", "APP13": "IPTC tags"}
_MP_ENTRIES = 0xB002
_MARKER, _SCAN, _END = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]"), b"\xff\xda", b"\xff\xd9"
_MOST_SCANS = 500  # Each takes a few bytes to store and a pass over the picture to decode. Ten are usual.


def read(stored: bytes, path: Path) -> Iterator[Still]:
    image = cast(JpegImageFile, pillow.opened(stored, "JPEG"))
    start = _first_scan(stored)
    end = stored.find(_END, start)
    if stored.count(_SCAN, start, end) > _MOST_SCANS:
        raise InputError(f"{path}: is past the limit of {_MOST_SCANS} progressive scans; save it again")
    own = [(name, data) for name, data in image.applist if not data.startswith(_NOT_COPIED.get(name, ()))]
    comment = "\n".join(_text(data) for name, data in own if name == "COM")
    parts = {_NAMES.get(name, "maker's own data"): None for name, _ in own if name != "COM"}
    more = {
        "own": own,
        "own_parts": tuple(parts),
        "unread": _appended(image, stored[end + 2 :] if end > 0 else b""),
    }
    text = {COMMENT: comment} if comment else {}
    is_open_ended = end < 0 and not image.info.get("progressive")
    still = _decode_open_ended(stored, path) if is_open_ended else pillow.decode(image, path, "JPEG")
    still = pillow.tagged(still, image.info, text=text, **more)
    has_dpi = image.info.get("jfif_unit") in (1, 2) or pillow.exif_has_dpi(still)  # or else Pillow guesses
    yield still if has_dpi else replace(still, tags=replace(still.tags, dpi=None))


def holds(still: Still, part: str) -> bool:
    tags = still.tags
    return {
        EXIF: len(EXIF_PREFIX + tags.exif) <= _SEGMENT_BYTES,
        XMP: len(_XMP_PREFIX + tags.xmp) <= _SEGMENT_BYTES,
        PROFILE: bool(still.profile_for(grey=still.grey)),
        DPI: max(tags.dpi or [0]) < 1 << 16,
        TEXT: True,
    }.get(part, False)


def write(pages: Iterable[Still], file: BinaryIO) -> None:
    (still,) = pages
    tags, comment = still.tags, still.tags.comment.encode()
    pieces = [("COM", comment[at : at + _SEGMENT_BYTES]) for at in range(0, len(comment), _SEGMENT_BYTES)]
    encoded = pillow.save(
        pillow.to_image(still, alpha=False),
        "JPEG",
        quality=95,
        subsampling=0,
        exif=EXIF_PREFIX + tags.exif if tags.exif and holds(still, EXIF) else None,
        xmp=tags.xmp if holds(still, XMP) else None,
        icc_profile=still.profile_for(grey=still.grey),
        dpi=tags.dpi if holds(still, DPI) else None,
        extra=b"".join(_segment(*segment) for segment in still.own_tags("JPEG") or pieces),
    )
    file.write(encoded)


def _segment(name: str, data: bytes) -> bytes:
    marker = 0xFFFE if name == "COM" else 0xFFE0 + int(name.removeprefix("APP"))
    return struct.pack(">HH", marker, len(data) + 2) + data


def _text(comment: bytes) -> str:
    """A comment names no encoding."""
    try:
        return comment.decode().rstrip("\0")
    except UnicodeDecodeError:
        return comment.decode("latin-1").rstrip("\0")


def _first_scan(stored: bytes) -> int:
    """The segments before it may hold thumbnails, with scans and ends of their own."""
    at = 2
    while (marker := _MARKER.search(stored, at)) and marker[0] != _SCAN:
        at = marker.end() + int.from_bytes(stored[marker.end() : marker.end() + 2], "big")
    return marker.start() if marker else len(stored)


def _decode_open_ended(stored: bytes, path: Path) -> Still:
    """Some cameras leave out the mark of the end. The picture is whole if what comes next changes nothing."""
    one, other = (
        pillow.decode(pillow.opened(stored.rstrip(b"\0") + filler * 64, "JPEG"), path, "JPEG")
        for filler in (b"\0", b"\xb6")
    )
    if not np.array_equal(one.frame.planes[0], other.frame.planes[0]):
        raise ValueError("its end is missing")
    return one


def _appended(image: JpegImageFile, rest: bytes) -> tuple[str, ...]:
    """What a phone has put after the picture. A camera's preview is no loss."""
    if "mp" not in image.info:
        return pillow.trailer(rest)
    others = getattr(image, "mpinfo", {}).get(_MP_ENTRIES, [])[1:]
    previews = others and all("Thumbnail" in entry["Attribute"]["MPType"] for entry in others)
    return () if previews else ("gain map, depth map or second view",)
