"""Counting the frames of a video track that a file should have given, and did not."""

import math
from collections import deque
from pathlib import Path

import av

from unhaze.media.containers import matroska, mp4
from unhaze.media.reading.bitstream import RawStream, has_wiped_sector

# Formats that are searched for their next whole packet, with no error, when one is not where it should be.
_RESYNCING = ("matroska,webm", "flv")
# Bytes between two packets that are more than a container's own headers.
_HOLE = 200
# A transport stream is made of 188-byte packets, called cells here to tell them from FFmpeg's packets.
# Its tables take a few of them now and then.
_CELL, _LONGER_CELLS, _TABLES = 188, (192, 204), 5 * 188
CELLS = (_CELL, *_LONGER_CELLS)


class LossCounter:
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
        return self._raw.pictures_expected > self._pictures

    def short_of(self, seconds: float) -> int:
        return max(0, round(seconds * self._rate) - self._pictures)

    def lost(self, *, at_end: bool, stated_seconds: float = 0) -> int:
        """For a track that is known to be damaged. Without an index it is reckoned from the frame rate."""
        skipped = max(0, round((self._shown - self._first) * self._rate) + 1 - self._pictures)
        if not at_end:
            return skipped
        unseen = max(self._packets, self._listed()) - self._hidden - self._pictures
        if "mp4" in self._format and self._video.frames >= self._packets:
            return max(0, unseen)
        tail = round((stated_seconds - self._shown) * self._rate) - 1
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


def is_malformed(path: Path, video: av.VideoStream) -> bool:
    """Whether the file's outermost sizes do not add up, which FFmpeg quietly takes for its end."""
    with path.open("rb") as file:
        if file.read(8)[4:] == b"ftyp":  # An MP4 in fragments has no index to check its frames against.
            return not (video.frames or mp4.is_whole(file))
        return matroska.is_malformed(file)
