"""JPEG. The segments that Pillow does not write itself are copied from one JPEG to the next."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from PIL.JpegImagePlugin import JpegImageFile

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


def read(image: JpegImageFile, path: Path) -> Iterator[Still]:
    own = [(name, data) for name, data in image.applist if not data.startswith(_NOT_COPIED.get(name, ()))]
    comment = "\n".join(_text(data) for name, data in own if name == "COM")
    parts = {_NAMES.get(name, "maker's own data"): None for name, _ in own if name != "COM"}
    more = {"own": own, "own_parts": tuple(parts), "unread": _appended(image)}
    text = {COMMENT: comment} if comment else {}
    still = pillow.tagged(pillow.decode(image, path, "JPEG"), image.info, text=text, **more)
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


def encode(pages: Iterable[Still]) -> bytes:
    (still,) = pages
    tags, comment = still.tags, still.tags.comment.encode()
    pieces = [("COM", comment[at : at + _SEGMENT_BYTES]) for at in range(0, len(comment), _SEGMENT_BYTES)]
    return pillow.save(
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


def _segment(name: str, data: bytes) -> bytes:
    marker = 0xFFFE if name == "COM" else 0xFFE0 + int(name.removeprefix("APP"))
    return struct.pack(">HH", marker, len(data) + 2) + data


def _text(comment: bytes) -> str:
    """A comment names no encoding."""
    try:
        return comment.decode().rstrip("\0")
    except UnicodeDecodeError:
        return comment.decode("latin-1").rstrip("\0")


def _appended(image: JpegImageFile) -> tuple[str, ...]:
    """What a phone has put after the picture. A camera's preview is no loss."""
    others = getattr(image, "mpinfo", {}).get(_MP_ENTRIES, [])[1:]
    previews = others and all("Thumbnail" in entry["Attribute"]["MPType"] for entry in others)
    xmp = image.info.get("xmp", b"")
    found = {
        "gain map, depth map or second view": "mp" in image.info and not previews,
        "motion clip": b'MotionPhoto="1"' in xmp or b'MicroVideo="1"' in xmp,
    }
    return tuple(part for part, present in found.items() if present)
