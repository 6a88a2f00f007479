"""PNG. Pillow cannot write 16-bit colour, so the tags are put in as chunks afterwards."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from PIL.PngImagePlugin import PngImageFile, PngInfo, putchunk

from unhaze.base.info import Size
from unhaze.media.stills import pillow
from unhaze.media.stills.still import ANIMATION, OVERVIEWS, PAGES, PROFILE, Still, colour_codes
from unhaze.picture.frames.frame import check_size

_SIGNATURE_BYTES, _HEADER_BYTES = 8, 33
_XMP_KEY, _EXIF_KEY = "XML:com.adobe.xmp", "Raw profile type exif"
# Optional chunks that are written afresh, or are true only of the original's pixels.
_NOT_COPIED = b"iCCP eXIf tEXt zTXt iTXt tRNS bKGD hIST sBIT sPLT acTL fcTL fdAT iDOT".split()
_INCH = 0.0254  # metres


def read(image: PngImageFile, path: Path) -> Iterator[Still]:
    check_size(Size(*image.size), path)
    stored, deep = path.read_bytes(), ";16" in str(image.tile)
    own = {name: data for name, data in _chunks(stored) if name[:1].islower() and name not in _NOT_COPIED}
    text = {key: value for key, value in image.text.items() if key not in (_XMP_KEY, _EXIF_KEY)}
    if _EXIF_KEY in image.text:  # as ImageMagick stores it: three lines of heading, then hex
        image.info.setdefault("exif", bytes.fromhex("".join(image.text[_EXIF_KEY].split("\n")[3:])))
    usual_gamma = abs(image.info.get("gamma", 1 / 2.2) - 1 / 2.2) < 0.01
    usual_red = abs(image.info.get("chromaticity", [0.64] * 3)[2] - 0.64) < 0.01
    described = image.info.get("icc_profile") or own.keys() & {b"sRGB", b"cICP"}
    tags = {
        "text": text,
        "colour_codes": colour_codes(*own[b"cICP"][:2]) if b"cICP" in own else None,
        "own": own,
        "own_parts": () if described or (usual_gamma and usual_red) else ("gamma and primaries",),
    }
    if not deep:
        yield from pillow.frames(image, path, "PNG", **tags)
        return
    still = pillow.tagged(
        pillow.from_pixels(pillow.decode_deep(stored), "PNG", grey=pillow.is_grey(image)), image.info, **tags
    )
    yield replace(still, tags=replace(still.tags, unread=(ANIMATION,) if image.is_animated else ()))


def holds(still: Still, part: str) -> bool:
    return bool(_profile(still)) if part == PROFILE else part not in (PAGES, OVERVIEWS)


def encode(pages: Iterable[Still]) -> bytes:
    stills = list(pages)
    bare = pillow.encode_deep(stills[0], ".png") if stills[0].deep else pillow.save_frames(stills, "PNG")
    tags = io.BytesIO()
    for name, data in _tag_chunks(stills[0]):
        putchunk(tags, name, data)
    return bare[:_HEADER_BYTES] + tags.getvalue() + bare[_HEADER_BYTES:]


def _profile(still: Still) -> bytes:
    return still.profile_for(grey=pillow.is_grey_when_deep(still))


def _tag_chunks(still: Still) -> list[tuple[bytes, bytes]]:
    tags, profile, text = still.tags, _profile(still), PngInfo()
    chunks = {
        b"iCCP": profile and b"ICC Profile\0\0" + zlib.compress(profile),
        b"cICP": tags.colour_codes and bytes([*tags.colour_codes, 0, 1]),  # RGB, in full range
        b"pHYs": tags.dpi and struct.pack(">IIB", *(round(side / _INCH) for side in tags.dpi), 1),
        b"eXIf": tags.exif,
    }
    chunks = (still.own_tags("PNG") or {}) | {name: data for name, data in chunks.items() if data}
    for key, value in tags.text.items():
        text.add_text(key, value)
    if tags.xmp:
        text.add_itxt(_XMP_KEY, tags.xmp)
    return [*chunks.items(), *((name, data) for name, data, _ in text.chunks)]


def _chunks(stored: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, name = _SIGNATURE_BYTES, b""
    while at + 8 <= len(stored) and name != b"IEND":
        length, name = struct.unpack_from(">I4s", stored, at)
        yield name, stored[at + 8 : at + 8 + length]
        at += 12 + length
