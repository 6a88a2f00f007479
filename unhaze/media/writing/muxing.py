"""A camera's packets in one output's container, with a sound track that has no holes."""

import math
import time
from collections import deque
from typing import Any

import av

from unhaze.media.containers import MPEG_CLOCK
from unhaze.media.sound import aac
from unhaze.media.sound.aac import TICKS, Sound
from unhaze.media.writing.packets import Packet, stream_for, wrapped

_SECOND = MPEG_CLOCK.denominator
# Sound that is this far behind the picture has stopped. Players and recorders would wait for it.
_PATIENCE = 2 * _SECOND
_TOLERANCE = _SECOND // 25
# FFmpeg sends a packet of sound when it has been given two more.
_HELD = 3 * TICKS


class Muxer:
    """Wraps packets in a container, from a keyframe on, with that keyframe at time zero.

    Browsers play sound without regard to its gaps, so those up to `longest_silence` are filled.
    """

    # Enough for a camera to restart. Filling more would keep the first frames after it waiting.
    longest_silence = 120 * _SECOND

    def __init__(
        self,
        target: Any,
        form: str,
        keyframe: Packet,
        options: dict[str, str],
        tags: dict[str, str],
    ) -> None:
        self.shape = keyframe.shape
        self.sound_end = math.ceil(keyframe.pts / TICKS) * TICKS
        self._origin = keyframe.pts
        self._quiet = False  # whether the sound has stopped
        # FFmpeg would hold the picture for 10 s while it waits for sound. Now it holds the latest packet.
        options = options | {"max_interleave_delta": "1"}
        self._container = av.open(target, "w", format=form, container_options=options)
        self._container.metadata.update(tags)
        self._video = stream_for(self._container, keyframe)
        self._sound: av.AudioStream | None = None
        if keyframe.channels:
            self._sound = self._container.add_stream("aac", aac.RATE, layout=aac.LAYOUTS[keyframe.channels])
            self._silence = aac.silent_packet(keyframe.channels)

    def write_header(self) -> None:
        self._container.start_encoding()

    def write(self, item: Packet | Sound) -> None:
        if isinstance(item, Packet):
            self._write_picture(item)
        elif self._sound:
            self._quiet = False
            if item.pts >= self.sound_end:
                self._fill_until(item.pts)
                self._write_sound(item.data)

    def close(self) -> None:
        self._container.close()

    def _write_picture(self, packet: Packet) -> None:
        moved = packet._replace(pts=packet.pts - self._origin)
        self._quiet |= packet.pts - self.sound_end > _PATIENCE
        if self._sound and self._quiet:
            self._fill_until(packet.pts + TICKS)
        self._container.mux(wrapped(moved, self._video, packet.duration))

    def _fill_until(self, pts: int) -> None:
        if pts - self.sound_end > self.longest_silence:
            self.sound_end = (pts - 1) // TICKS * TICKS
        while self.sound_end < pts:
            self._write_sound(self._silence)

    def _write_sound(self, data: bytes) -> None:
        assert self._sound
        packet = av.Packet(data)
        packet.stream, packet.time_base = self._sound, MPEG_CLOCK
        packet.pts = packet.dts = self.sound_end - self._origin
        packet.duration, packet.is_keyframe = TICKS, True
        self._container.mux(packet)
        self.sound_end += TICKS


class StreamMuxer(Muxer):
    """For a server, in real time.

    MediaMTX aligns tracks by the packet of each that came soonest for its timestamp. So sound that leads its
    picture is held back, and sound that trails is represented by a moment of silence that comes on time.
    """

    longest_silence = 3 * _SECOND  # A larger burst could overflow a viewer's queue.

    def __init__(
        self, target: Any, form: str, keyframe: Packet, options: dict[str, str], tags: dict[str, str]
    ) -> None:
        # With a delay, FFmpeg gathers sound before it sends it.
        super().__init__(target, form, keyframe, options | {"max_delay": "0"}, tags)
        self._early: deque[Sound] = deque()
        # The least by which each track's timestamps have been behind the clock.
        self._picture_lag = self._sound_lag = math.inf

    def write(self, item: Packet | Sound) -> None:
        now = time.monotonic() * _SECOND
        if isinstance(item, Sound):
            self._early.append(item)
        while self._early and now - self._early[0].pts + _HELD > self._picture_lag:
            super().write(self._early.popleft())
        if isinstance(item, Packet):
            self._picture_lag = min(self._picture_lag, now - item.pts)
            # FLV refuses whatever is earlier than its first packet, so that must be the keyframe.
            if first := item.pts == self._origin:
                super().write(item)
            if self._sound and self._sound_lag > now - item.pts + _TOLERANCE:
                self._fill_until(item.pts + _HELD)
            if not first:
                super().write(item)
            if self._sound and self._container.format.name == "rtsp":
                # FFmpeg then holds this empty packet, which RTP does not send, in place of the frame.
                empty = Packet(item.codec, b"", item.pts - self._origin + 1, keyframe=False)
                self._container.mux(wrapped(empty, self._video, 0))
        self._sound_lag = min(self._sound_lag, now - self.sound_end + _HELD)
