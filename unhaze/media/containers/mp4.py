"""The boxes of MP4, MOV and HEIC, for what FFmpeg neither checks nor writes."""

import io
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

# Within a track, the way to the boxes that say what its samples are.
_PARENTS = (b"mdia", b"minf", b"stbl")
_DESCRIBING = (b"hdlr", b"stsd")
Description = dict[tuple[bytes, bytes], bytes]  # the contents of those boxes, by their parent and their kind


def is_whole(file: BinaryIO, last: bytes | None = None) -> bool:
    """Whether its outermost boxes follow each other up to its end, or up to a whole box of that kind."""
    end = 0
    for kind, _, _, end in _walk(file):  # noqa: B007
        if kind == last or not kind.isalnum():
            return kind == last
    return end == file.seek(0, io.SEEK_END)


def read_descriptions(path: Path) -> dict[int, Description]:
    """By each track's ID."""
    with path.open("rb") as file:
        _, index = _find_index(file)
    return {_id(body): dict(_describing(body, kind)) for kind, body in _boxes(index) if kind == b"trak"}


def amend(
    path: Path, tags: Mapping[str, str], descriptions: Mapping[int, Description], languages: Mapping[int, str]
) -> None:
    """Add tags as QuickTime keys, where a phone has them, and describe tracks by their IDs.

    The index must be the file's last box, so that no sample moves.
    """
    if not (tags or descriptions or languages):
        return
    with path.open("r+b") as file:
        start, index = _find_index(file)
        parts = []
        for kind, body in _boxes(index):
            if kind == b"trak":
                parts.append(
                    _described(kind, body, descriptions.get(_id(body), {}), languages.get(_id(body), ""))
                )
            else:
                parts.append(_box(kind, body))
        file.seek(start)
        file.write(_box(b"moov", *parts, _keys(tags) if tags else b""))
        file.truncate()


def _id(track: bytes) -> int:
    header = dict(_boxes(track)).get(b"tkhd", b"")
    return int.from_bytes(header[20:24] if header[:1] == b"\1" else header[12:16], "big")


def _describing(body: bytes, parent: bytes) -> Iterator[tuple[tuple[bytes, bytes], bytes]]:
    for kind, inner in _boxes(body):
        if kind in _PARENTS and parent == (b"trak", *_PARENTS)[_PARENTS.index(kind)]:
            yield from _describing(inner, kind)
        elif kind in _DESCRIBING:
            yield (parent, kind), inner


def _described(parent: bytes, body: bytes, description: Description, language: str) -> bytes:
    children = []
    for kind, inner in _boxes(body):
        if kind in _PARENTS:
            children.append(_described(kind, inner, description, language))
        elif kind == b"mdhd" and re.fullmatch("[a-z]{3}", language):
            # In a MOV the muxer knows only the old Macintosh languages, by one spelling of each.
            code = sum(
                ord(letter) - 0x60 << shift for letter, shift in zip(language, (10, 5, 0), strict=True)
            )
            children.append(_box(kind, inner[:-4], code.to_bytes(2, "big"), inner[-2:]))
        else:
            children.append(_box(kind, description.get((parent, kind), inner)))
    return _box(parent, *children)


def _keys(tags: Mapping[str, str]) -> bytes:
    names = (_box(b"mdta", name.encode()) for name in tags)
    utf8 = struct.pack(">II", 1, 0)
    values = (
        _box(number.to_bytes(4, "big"), _box(b"data", utf8, value.encode()))
        for number, value in enumerate(tags.values(), 1)
    )
    return _box(
        b"meta",
        _box(b"hdlr", bytes(8), b"mdta", bytes(14)),
        _box(b"keys", struct.pack(">II", 0, len(tags)), *names),
        _box(b"ilst", *values),
    )


def _box(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack(">I4s", 8 + len(body), kind) + body


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    return ((kind, data[body:end]) for kind, _, body, end in _walk(io.BytesIO(data)))


def _find_index(file: BinaryIO) -> tuple[int, bytes]:
    """Where it starts, and its contents."""
    for kind, start, body, end in _walk(file):
        if kind == b"moov":
            file.seek(body)
            return start, file.read(end - body)
    return file.seek(0, io.SEEK_END), b""


def _walk(file: BinaryIO) -> Iterator[tuple[bytes, int, int, int]]:
    """Each box's kind, its start, its contents' start and its end, up to the first that is not whole."""
    start, limit = 0, file.seek(0, io.SEEK_END)
    while start + 8 <= limit:
        file.seek(start)
        size, kind = struct.unpack(">I4s", file.read(8))
        if size == 1:
            size = int.from_bytes(file.read(8), "big")
        end = start + size if size else limit
        if not file.tell() <= end <= limit:
            return
        yield kind, start, file.tell(), end
        start = end
