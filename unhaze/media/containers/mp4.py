"""The boxes of MP4, MOV and HEIC, for what FFmpeg neither checks nor writes."""

import io
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

_NAME = re.compile(rb"[ -~\xa9]{3}")
# Within a track, the way to the boxes that say what its samples are.
_PARENTS = (b"mdia", b"minf", b"stbl")
_DESCRIBING = (b"hdlr", b"stsd")
Description = dict[tuple[bytes, bytes], bytes]  # the contents of those boxes, by their parent and their kind


class Box(NamedTuple):
    kind: bytes
    start: int
    body: int  # where its contents start
    end: int


def read_descriptions(path: Path) -> dict[int, Description]:
    """By each track's ID."""
    with path.open("rb") as file:
        _, index = find_index(file)
    return {_id(body): dict(_describing(body, kind)) for kind, body in children(index) if kind == b"trak"}


def amend(
    path: Path, tags: Mapping[str, str], descriptions: Mapping[int, Description], languages: Mapping[int, str]
) -> None:
    """Add tags as QuickTime keys, where a phone has them, and describe tracks by their IDs.

    The index must be the file's last box, so that no sample moves.
    """
    if not (tags or descriptions or languages):
        return
    with path.open("r+b") as file:
        start, index = find_index(file)
        parts = []
        for kind, body in children(index):
            if kind == b"trak":
                parts.append(
                    _described(kind, body, descriptions.get(_id(body), {}), languages.get(_id(body), ""))
                )
            else:
                parts.append(box(kind, body))
        file.seek(start)
        file.write(box(b"moov", *parts, _keys(tags) if tags else b""))
        file.truncate()


def _id(track: bytes) -> int:
    header = dict(children(track)).get(b"tkhd", b"")
    return int.from_bytes(header[20:24] if header[:1] == b"\1" else header[12:16], "big")


def _describing(body: bytes, parent: bytes) -> Iterator[tuple[tuple[bytes, bytes], bytes]]:
    for kind, inner in children(body):
        if kind in _PARENTS and parent == (b"trak", *_PARENTS)[_PARENTS.index(kind)]:
            yield from _describing(inner, kind)
        elif kind in _DESCRIBING:
            yield (parent, kind), inner


def _described(parent: bytes, body: bytes, description: Description, language: str) -> bytes:
    parts = []
    for kind, inner in children(body):
        if kind in _PARENTS:
            parts.append(_described(kind, inner, description, language))
        elif kind == b"mdhd" and re.fullmatch("[a-z]{3}", language):
            # In a MOV the muxer knows only the old Macintosh languages, by one spelling of each.
            code = sum(
                ord(letter) - 0x60 << shift for letter, shift in zip(language, (10, 5, 0), strict=True)
            )
            parts.append(box(kind, inner[:-4], code.to_bytes(2, "big"), inner[-2:]))
        else:
            parts.append(box(kind, description.get((parent, kind), inner)))
    return box(parent, *parts)


def _keys(tags: Mapping[str, str]) -> bytes:
    names = (box(b"mdta", name.encode()) for name in tags)
    utf8 = struct.pack(">II", 1, 0)
    values = (
        box(number.to_bytes(4, "big"), box(b"data", utf8, value.encode()))
        for number, value in enumerate(tags.values(), 1)
    )
    return box(
        b"meta",
        box(b"hdlr", bytes(8), b"mdta", bytes(14)),
        box(b"keys", struct.pack(">II", 0, len(tags)), *names),
        box(b"ilst", *values),
    )


def box(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack(">I4s", 8 + len(body), kind) + body


def children(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    return ((kind, data[body:end]) for kind, _, body, end in walk(io.BytesIO(data)))


def find_index(file: BinaryIO) -> tuple[int, bytes]:
    """Where it starts, and its contents."""
    for kind, start, body, end in walk(file):
        if kind == b"moov":
            file.seek(body)
            return start, file.read(end - body)
    return file.seek(0, io.SEEK_END), b""


def walk(file: BinaryIO) -> Iterator[Box]:
    """The outermost boxes, up to the first that is not whole or has no name."""
    start, limit = 0, file.seek(0, io.SEEK_END)
    while start + 8 <= limit:
        file.seek(start)
        size, kind = struct.unpack(">I4s", file.read(8))
        if size == 1:
            size = int.from_bytes(file.read(8), "big")
        end = start + size if size else limit
        if not (file.tell() <= end <= limit and _NAME.match(kind)):
            return
        yield Box(kind, start, file.tell(), end)
        start = end
