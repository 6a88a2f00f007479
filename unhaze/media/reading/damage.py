"""Counting the frames of a video track that a file should have given, and did not."""

import io
import math
from collections import deque
from pathlib import Path
from typing import BinaryIO

import av

from unhaze.media.reading.bitstream import RawStream, has_wiped_sector

# Formats that are searched for their next whole packet, with no error, when one is not where it should be.
_RESYNCING = ("matroska,webm", "flv")
# Bytes between two packets that are more than a container's own headers.
_HOLE = 200
# A transport stream is made of cells, and its tables take a few of them now and then.
_CELL, _LONGER_CELLS, _TABLES = 188, (192, 204), 5 * 188
CELLS = (_CELL, *_LONGER_CELLS)
_SEGMENT, _CLUSTER = b"\x18S\x80g", b"\x1fC\xb6u"  # Matroska's


class Tally:
    """Sees every packet of the file in order, and the time of each picture that the track gave.

    A pause alone is no loss, since a frame rate may vary. It is one where the file's bytes were passed over.
    """

    def __init__(self, video: av.VideoStream, rate: float, path: Path | None = None) -> None:
        # FFmpeg's guess for interlaced video can be the rate of its fields.
        self._video, self._rate, self._path = video, min(rate, float(video.average_rate or rate)), path
        self._format, self._file_size = video.container.format.name, video.container.size or 0  # type: ignore[attr-defined]
        self._packets = self._hidden = self._pictures = 0
        self._position = self._next_byte = 0  # of the packet that lies furthest in the file, and after it
        self._picture_byte = 0
        self._holes: deque[float] = deque(maxlen=64)  # the time of the last packet before each
        self._corrupt_at = -math.inf  # the number of the last packet that was marked so
        self._read = self._first = self._shown = 0.0  # times: of the last packet, and of pictures
        self._broken = False
        self._has_units = video.name in ("h264", "hevc")
        self._raw = RawStream(self._format)

    def add_packet(self, packet: av.Packet) -> None:
        if self._format in _RESYNCING:
            self._look_for_hole(packet)
        elif self._format == "mpegts":
            self._follow_cells(packet)
        if packet.stream_index == self._video.index:
            self._packets += 1
            self._hidden += packet.is_discard
            if self._has_units:
                self._look_inside(packet)
            if (ticks := packet.pts if packet.dts is None else packet.dts) is not None:
                self._read = float(ticks * packet.time_base)

    def add_picture(self, time: float) -> None:
        if not self._pictures:
            self._first = self._shown = time
        elif (time - self._shown) * self._rate > 1.5:
            self._broken |= any(abs(hole - self._shown) < 1 for hole in self._holes)
        self._pictures += 1
        self._shown = max(self._shown, time)  # After damage, a decoder can give an old picture late.

    def is_damaged(self, *, at_end: bool) -> bool:
        return self._broken or (at_end and (self._listed() > self._packets or self._ends_within_a_cell()))

    def lacks_pictures(self) -> bool:
        """Once every packet has been decoded."""
        return self._raw.due > self._pictures

    def short_of(self, seconds: float) -> int:
        return max(0, round(seconds * self._rate) - self._pictures)

    def lost(self, *, at_end: bool, promised_seconds: float = 0) -> int:
        """For a track that is known to be damaged. Without an index it is reckoned from the frame rate."""
        skipped = max(0, round((self._shown - self._first) * self._rate) + 1 - self._pictures)
        if not at_end:
            return skipped
        unseen = max(self._packets, self._listed()) - self._hidden - self._pictures
        if "mp4" in self._format and self._video.frames >= self._packets:
            return max(0, unseen)
        tail = round((promised_seconds - self._shown) * self._rate) - 1
        return max(0, unseen, skipped + max(0, tail))

    def _look_inside(self, packet: av.Packet) -> None:
        self._broken |= has_wiped_sector(data := bytes(packet))
        if self._format in ("h264", "hevc"):
            self._raw.add(data, keyframe=packet.is_keyframe)
            self._broken |= self._raw.has_gap

    def _look_for_hole(self, packet: av.Packet) -> None:
        # Packets that are laced together all have the position of the first.
        if packet.pos and packet.pos != self._position:
            if self._next_byte and packet.pos - self._next_byte > _HOLE:
                self._holes.append(self._read)
            self._position = self._next_byte = packet.pos
        self._next_byte += packet.size + sum(side.data_size for side in packet.iter_sidedata())

    def _follow_cells(self, packet: av.Packet) -> None:
        """Lost cells may get a packet marked as corrupt. So does a joint, but a keyframe follows that."""
        if packet.is_corrupt:
            self._corrupt_at = self._packets
        is_ours = packet.stream_index == self._video.index
        if is_ours and self._packets and (packet.dts or 0) * packet.time_base - self._read > 1.5 / self._rate:
            marked = self._packets - self._corrupt_at < 4 and not packet.is_keyframe
            self._broken |= marked or self._lost_sync(packet.pos or 0)
        if is_ours:
            self._picture_byte = packet.pos or self._picture_byte
        if (packet.pos or 0) > self._position:
            self._position = self._next_byte = packet.pos or 0
        self._next_byte += packet.size * 21 // 20

    def _lost_sync(self, end: int) -> bool:
        """Whether the bytes since the last picture hold a cell that does not start as one."""
        if not self._path or not 0 < end - self._picture_byte < 1 << 26:
            return False
        with self._path.open("rb") as file:
            file.seek(self._picture_byte)
            data = file.read(end - self._picture_byte)
        # Blu-ray puts four bytes before each.
        starts = (data[offset::cell] for cell in CELLS for offset in (0, 4))
        return all(start.strip(b"G") for start in starts)

    def _ends_within_a_cell(self) -> bool:
        size = self._file_size
        uneven = (size - self._position) % _CELL and all(size % cell for cell in _LONGER_CELLS)
        return self._format == "mpegts" and bool(uneven) and 0 < size < self._next_byte + _TABLES

    def _listed(self) -> int:
        entries = self._video.index_entries
        return sum(entry.size > 0 for entry in entries) if len(entries) > self._packets else 0


class MatroskaSizes:
    """Follows a stream that cannot be read again from one element to the next. It ignores other formats."""

    def __init__(self) -> None:
        self._head = b""  # of the next element, as far as it has come
        self._left = 0  # bytes of the present one
        self._lost = False

    @property
    def within_an_element(self) -> bool:
        return not self._lost and bool(self._left or self._head)

    def add(self, data: bytes) -> None:
        if self._lost:
            return
        file, place, size = io.BytesIO(self._head + data), self._left, len(self._head) + len(data)
        while place < size:
            name, start, length = _element(file, place)
            if not name or start > size:
                self._lost = size - place >= 12
                break
            place = start if name in (_SEGMENT, _CLUSTER) else start + (length or 0)
        self._left, self._head = max(0, place - size), file.getvalue()[place:]


def is_malformed(path: Path, video: av.VideoStream) -> bool:
    """Whether the file's outermost sizes do not add up, which FFmpeg quietly takes for its end."""
    with path.open("rb") as file:
        head, size = file.read(256), path.stat().st_size
        if head.startswith(b"\x1aE\xdf\xa3") and (start := head.find(_SEGMENT) + 4) > 3:
            _, start, length = _element(file, start - 4)  # Matroska's segment
            end = size if length is None else start + length
            return end > size or not _elements_fill(file, start, end)
        return head[4:8] == b"ftyp" and not video.frames and not _boxes_fill(file, size)


def _element(file: BinaryIO, place: int) -> tuple[bytes, int, int | None]:
    """A Matroska element's ID (empty if there is none), start and length (None if it was recorded live)."""
    file.seek(place)
    head = file.read(12).ljust(12, b"\0")
    name = 9 - head[0].bit_length()
    if name > 4 or not head[name]:
        return b"", place, None
    width = 9 - head[name].bit_length()
    length = int.from_bytes(head[name : name + width], "big") & (unknown := 128**width - 1)
    return head[:name], place + name + width, None if length == unknown else length


def _elements_fill(file: BinaryIO, place: int, end: int, *, in_cluster: bool = False) -> bool:
    """The last cluster is looked into, since no later packet shows a hole in it."""
    last = None
    while place < end:
        name, start, length = _element(file, place)
        if not name:
            return False
        place = start + (length or 0)
        last = (start, place) if name == _CLUSTER and not in_cluster else last
    return place == end and (last is None or _elements_fill(file, *last, in_cluster=True))


def _boxes_fill(file: BinaryIO, size: int) -> bool:
    """Of an MP4 in fragments, which has no index to hold its frames against."""
    place = 0
    while place < size:
        file.seek(place)
        head = file.read(16)
        length = int.from_bytes(head[:4], "big") or size - place
        if length == 1:
            length = int.from_bytes(head[8:], "big")
        if length < 8 or not head[4:8].isalnum():
            return False
        place += length
    return place == size
