"""PNG. Pillow cannot write 16-bit colour, so the tags are put in as chunks afterwards."""

import itertools
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from PIL.PngImagePlugin import PngInfo, putchunk

from unhaze.base.info import Size
from unhaze.media.stills import pillow
from unhaze.media.stills.still import ANIMATION, OVERVIEWS, PAGES, PROFILE, Still, colour_codes
from unhaze.picture.frames.frame import check_size

_SIGNATURE_BYTES, _HEADER_BYTES = 8, 33
_XMP_KEY, _EXIF_KEY = "XML:com.adobe.xmp", "Raw profile type exif"
# Optional chunks that are written afresh, or are true only of the original's pixels.
_NOT_COPIED = b"iCCP eXIf tEXt zTXt iTXt tRNS bKGD hIST sBIT sPLT acTL fcTL fdAT iDOT".split()
_OF_THE_PIXELS = (b"tRNS", b"acTL", b"fcTL", b"fdAT")
_INCH = 0.0254  # metres
_MOST_TAG_BYTES = 64 << 20  # once inflated


class _Chunk(NamedTuple):
    name: bytes
    data: Any  # a view of the file's bytes, as is `whole`
    whole: memoryview


def read(stored: bytes, path: Path) -> Iterator[Still]:
    chunks = list(_chunks(stored))
    # Pillow refuses a picture over a tag that is large or flawed, or whose keyword it uses itself.
    bare = [chunk.whole for chunk in chunks if chunk.name[:1].isupper() or chunk.name in _OF_THE_PIXELS]
    pixels = b"".join([stored[:_SIGNATURE_BYTES], *bare])
    image = pillow.opened(pixels, "PNG")
    check_size(Size(*image.size), path)
    info, text, flawed = _parse_tags(chunks)
    image.info.update(info)
    own = [(name, data) for name, data, _ in chunks if name[:1].islower() and name not in _NOT_COPIED]
    described = "icc_profile" in info or any(name in (b"sRGB", b"cICP") for name, _ in own)
    usual = abs(info.get("gamma", 1 / 2.2) - 1 / 2.2) < 0.01 and abs(info.get("red", 0.64) - 0.64) < 0.01
    private = any(name[1:2].islower() for name, _ in own)
    end = _SIGNATURE_BYTES + sum(len(chunk.whole) for chunk in chunks)
    tags: dict[str, Any] = {
        "text": text,
        "colour_codes": info.get("colour_codes"),
        "own": [(name, bytes(data)) for name, data in own],
        "own_parts": ("gamma and primaries",) * (not (described or usual)) + ("maker's own data",) * private,
        "unread": ("malformed tags",) * flawed + pillow.trailer(stored[end:]),
    }
    if ";16" not in str(image.tile):
        yield from pillow.frames(image, path, "PNG", **tags)
        return
    tags["unread"] += (ANIMATION,) * getattr(image, "is_animated", False)
    deep = pillow.from_pixels(pillow.decode_deep(pixels), "PNG", grey=pillow.is_grey(image))
    yield pillow.tagged(deep, info, **tags)


def holds(still: Still, part: str) -> bool:
    return bool(_profile(still)) if part == PROFILE else part not in (PAGES, OVERVIEWS)


def write(pages: Iterable[Still], file: BinaryIO) -> None:
    """Pillow would hold all of an animation's frames, so it codes each alone, and they are joined here."""
    pages = iter(pages)
    first = next(pages)
    coded = _encoded(first)
    file.write(coded[:_HEADER_BYTES])
    for name, data in _tag_chunks(first):
        putchunk(file, name, data)
    if first.sequence != ANIMATION:
        file.write(coded[_HEADER_BYTES:])
        return
    control, numbers, count = file.tell(), itertools.count(), 0
    putchunk(file, b"acTL", bytes(8))  # until the frames are counted
    for count, still in enumerate(itertools.chain([first], pages), 1):
        ticks = next((ticks for ticks in (1000, 100, 10) if still.milliseconds * ticks < 65_535_000), 1)
        delay = min(round(still.milliseconds * ticks / 1000), 65535), ticks
        putchunk(file, b"fcTL", struct.pack(">3I8x2H2x", next(numbers), *still.frame.size, *delay))
        parts = _chunks(coded if count == 1 else _encoded(still))
        data = b"".join(data for name, data, _ in parts if name == b"IDAT")
        putchunk(
            file, *((b"IDAT", data) if count == 1 else (b"fdAT", struct.pack(">I", next(numbers)), data))
        )
    putchunk(file, b"IEND")
    file.seek(control)
    putchunk(file, b"acTL", struct.pack(">II", count, first.loops))


def _encoded(still: Still) -> bytes:
    return pillow.encode_deep(still, ".png") if still.deep else pillow.save(pillow.to_image(still), "PNG")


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
    fresh = {name: data for name, data in chunks.items() if data}
    own = [(name, data) for name, data in still.own_tags("PNG") or () if name not in fresh]
    for key, value in tags.text.items():
        text.add_text(key, value)
    if tags.xmp:
        text.add_itxt(_XMP_KEY, tags.xmp)
    return [*own, *fresh.items(), *((name, data) for name, data, _ in text.chunks)]


def _chunks(stored: bytes) -> Iterator[_Chunk]:
    at, name, view = _SIGNATURE_BYTES, b"", memoryview(stored)
    while at + 8 <= len(stored) and name != b"IEND":
        length, name = struct.unpack_from(">I4s", stored, at)
        yield _Chunk(name, view[at + 8 : at + 8 + length], view[at : at + 12 + length])
        at += 12 + length


def _parse_tags(chunks: list[_Chunk]) -> tuple[dict[str, Any], dict[str, str], bool]:
    """The tags by Pillow's names, the text by its keywords, and whether any could not be read."""
    info: dict[str, Any] = {}
    text, flawed, room = {}, False, _MOST_TAG_BYTES

    def inflated(data: bytes) -> bytes:
        nonlocal room
        stream = zlib.decompressobj()
        data = stream.decompress(data, max(room, 1))
        room -= len(data)
        if not stream.eof:
            raise ValueError("it is cut off, or too large")
        return data

    for name, view, _ in (chunk for chunk in chunks if chunk.name not in (b"IDAT", b"fdAT")):
        key, _nul, value = (data := bytes(view)).partition(b"\0")
        try:
            if name in (b"tEXt", b"zTXt"):
                text[key.decode("latin-1")] = (value if name == b"tEXt" else inflated(value[1:])).decode(
                    "latin-1"
                )
            elif name == b"iTXt":
                words = value[2:].split(b"\0", 2)[2]  # after its language and its translated keyword
                text[key.decode("latin-1")] = (inflated(words) if value[0] else words).decode(
                    errors="replace"
                )
            elif name == b"iCCP":
                info["icc_profile"] = inflated(value[1:])
            elif name == b"eXIf":
                info["exif"] = data
            elif name == b"pHYs" and data[8] == 1:
                info["dpi"] = [side * _INCH for side in struct.unpack_from(">II", data)]
            elif name == b"cICP":
                info["colour_codes"] = colour_codes(data[0], data[1])
            elif name == b"gAMA":
                info["gamma"] = struct.unpack(">I", data)[0] / 100_000
            elif name == b"cHRM":
                info["red"] = struct.unpack(">8I", data)[2] / 100_000
            if _EXIF_KEY in text:  # as ImageMagick stores it: three lines of heading, then hex
                info.setdefault("exif", bytes.fromhex("".join(text.pop(_EXIF_KEY).split("\n")[3:])))
        except (ValueError, IndexError, struct.error, zlib.error):
            flawed = True
    return info | {"xmp": text.pop(_XMP_KEY, "").encode()}, text, flawed
