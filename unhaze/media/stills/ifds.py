"""The directories of tags that TIFF and EXIF are made of, through tifftools, which keeps each tag's type."""

import io
import math
import struct
from contextlib import suppress
from typing import Any

import tifftools
from tifftools import Datatype

# As tifftools has them: a directory, and its entries by number.
Directory = dict[str, Any]
Entries = dict[int, Any]

MALFORMED = (tifftools.TifftoolsError, struct.error, LookupError, TypeError, ValueError, RecursionError)
# Where each strip or tile lies, and how long it is.
PIECES = {273: 279, 324: 325}


class _Bounded(io.BytesIO):
    """tifftools would follow a loop of directories for ever."""

    seeks_left = math.inf

    def seek(self, *where: int) -> int:
        self.seeks_left -= 1
        if self.seeks_left < 0:
            raise ValueError("its directories form a loop")
        return super().seek(*where)


def parse(stored: bytes) -> list[Directory]:
    file = _Bounded(stored)
    file.seeks_left = min(len(stored), 500_000)
    directories = tifftools.read_tiff(file)["ifds"]
    file.seeks_left = math.inf
    return directories


def parse_whole(stored: bytes) -> list[Directory]:
    """tifftools passes over pages and pixels that lie past the end. This raises ValueError."""
    with suppress(*MALFORMED):
        directories = parse(stored)
        last = directories[-1]
        count, size, pointer = (8, 20, 8) if last["bigtiff"] else (2, 12, 4)
        following = last["offset"] + count + size * last["tagcount"]
        ends = (
            start + length
            for directory in directories
            for starts, lengths in PIECES.items()
            for start, length in zip(values(directory, starts), values(directory, lengths), strict=True)
        )
        if max(ends) <= len(stored) and not any(stored[following : following + pointer]):
            return directories
    raise ValueError("a page or its tags cannot be read")


def pack(directories: list[Directory]) -> bytes:
    """A file of these directories, with the pixels that they point to."""
    tifftools.write_tiff(directories, file := io.BytesIO())
    stored = bytearray(file.getvalue())
    _retype_pointers(stored, parse(file.getvalue()))
    return bytes(stored)


def can_pack(entries: Entries) -> bool:
    with suppress(*MALFORMED):
        return bool(pack([{"tags": entries}]))
    return False


def values(directory: Directory, tag: int) -> list[Any]:
    return directory["tags"][tag]["data"] if tag in directory["tags"] else []


def entry(data: Any, datatype: Any = Datatype.SHORT) -> dict[str, Any]:
    return {"datatype": datatype, "data": data}


def bytes_of(entry: Any) -> bytes:
    data = entry["data"] if entry else b""
    return data.encode() if isinstance(data, str) else bytes(data)


def _retype_pointers(stored: bytearray, directories: list[Directory]) -> None:
    """tifftools gives the pointers to EXIF and GPS tags the type IFD, where EXIF has LONG."""
    for directory in directories:
        for found in directory["tags"].values():
            if found["datatype"] == Datatype.IFD:
                order = ">H" if directory["bigEndian"] else "<H"
                struct.pack_into(order, stored, found["datapos"] - 6, Datatype.LONG.value)
                _retype_pointers(stored, [inner for chain in found["ifds"] for inner in chain])
