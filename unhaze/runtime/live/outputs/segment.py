"""One file of a recording, which plays however the process ends."""

import errno
import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO

from unhaze.base.threads import in_background
from unhaze.media.containers import container_for
from unhaze.media.sound.aac import Sound
from unhaze.media.writing.muxing import Muxer
from unhaze.media.writing.packets import Packet

SYNC_SECONDS = 1.0
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# Where deleting frees nothing, as under a snapshot, one write must not cost the whole archive.
_TRIES_FOR_ROOM = 2


class _Pieces(list[bytes]):
    """Collects a muxer's output, so that only whole pieces reach the disk."""

    def write(self, data: bytes) -> None:
        self.append(data)


class SegmentFile:
    """`make_room` is asked for bytes when the disk is full, and says whether it freed any."""

    def __init__(
        self, path: Path, file: BinaryIO, keyframe: Packet, mark: str, make_room: Callable[[int], bool]
    ) -> None:
        self.path, self.keyframe = path, keyframe
        self.size = 0
        self.held = 0  # frames that it took and that are not yet on disk
        self.written = time.monotonic()  # when it last took a frame
        self._file, self._make_room = file, make_room
        self._pieces = _Pieces()
        self._syncing: Future[None] | None = None
        self._synced = time.monotonic()
        self._flushed = True
        self._frames = self._stored_pieces = 0
        self._kind = container_for(path, live=True)
        self._tags = {"comment": mark, "service_provider": mark}
        self._muxer: Muxer | None = None
        self._sound_end = keyframe.pts
        # Whether each packet is a frame, of those that are still held when a piece comes out. A fragment or a
        # cluster is written when the next begins, and FFmpeg holds one packet to interleave two tracks.
        self._latest: deque[bool] = deque(maxlen=bool(self._kind.live) + bool(keyframe.channels))

    def write(self, item: Packet | Sound) -> None:
        if self.keyframe.channels and item.pts - self._sound_end > Muxer.longest_silence:
            self.flush()  # In an MP4, the gap may be too long to lie inside a fragment.
        self._muxer = self._muxer or self._open_muxer()
        self._muxer.write(item)
        self._sound_end, self._flushed = self._muxer.sound_end, False
        self._latest.append(is_frame := isinstance(item, Packet))
        self.held = sum(self._latest) if self._store() else self.held + is_frame
        if is_frame:
            self._frames, self.written = self._frames + 1, time.monotonic()

    def sync_now_and_then(self) -> None:
        if self._syncing and self._syncing.done():
            synced, self._syncing = self._syncing, None
            synced.result()
        if not self._syncing and time.monotonic() - self._synced > SYNC_SECONDS:
            # A memory card can take seconds over this. Frames that waited for it would die with the process.
            descriptor = os.dup(self._file.fileno())
            self._syncing = in_background("syncing a recording", lambda: _sync_and_close(descriptor))
            self._synced = time.monotonic()

    def flush(self) -> None:
        """PyAV can end a fragment only by ending its muxer. Another then takes up where that left off."""
        if self._flushed:
            return
        if self._latest.maxlen:
            self._latest.clear()
            self._end_muxer()
            self._store()
            self.held = 0
        os.fsync(self._file.fileno())
        self._flushed = True

    def close(self, *, complete: bool = True) -> None:
        with self._file:
            try:
                if complete:
                    self.flush()
            finally:
                self._end_muxer()
                if self.held == self._frames:
                    self.path.unlink()  # It holds a header at most, and each retry would leave another.

    def _open_muxer(self) -> Muxer:
        options = {**(self._kind.live or {}), "flush_packets": "1"}
        if self._stored_pieces and "movflags" in options:
            options["movflags"] += "+frag_discont"
            options |= {"fragment_index": str(self._stored_pieces + 1), "avoid_negative_ts": "disabled"}
        if self._stored_pieces and self._kind.muxer == "mpegts":
            options["mpegts_flags"] = "initial_discontinuity"
        muxer = Muxer(self._pieces, self._kind.muxer, self.keyframe, options, self._tags)
        if self._stored_pieces:
            muxer.sound_end = self._sound_end
            muxer.write_header()
            self._pieces.clear()
        return muxer

    def _end_muxer(self) -> None:
        muxer, self._muxer = self._muxer, None
        if muxer:
            muxer.close()

    def _store(self) -> bool:
        data = memoryview(b"".join(self._pieces))
        self._stored_pieces += len(self._pieces)
        self._pieces.clear()
        done = tries = 0
        while done < len(data):
            try:
                done += self._file.write(data[done:])
            except OSError as error:
                tries += 1
                if not (
                    error.errno in NO_ROOM and tries <= _TRIES_FOR_ROOM and self._make_room(len(data) - done)
                ):
                    self._file.truncate(self.size)
                    raise
        self.size += done
        return done > 0


def _sync_and_close(descriptor: int) -> None:
    with os.fdopen(descriptor, "wb"):
        os.fsync(descriptor)
