"""A file's video from an encoder that is not FFmpeg's, such as a Jetson's, which only GStreamer reaches."""

from collections import deque
from contextlib import closing
from fractions import Fraction
from typing import Protocol

from av.container import OutputContainer

from unhaze.base.errors import InputError, UnhazeError
from unhaze.media.containers import MPEG_CLOCK
from unhaze.media.writing.packets import WIDTH_MULTIPLE, Deliver, Packet, aligned, stream_for, wrapped
from unhaze.picture.frames.frame import Frame


class Encoder(Protocol):
    """It delivers a packet for each frame, in order, from any thread. `close` waits for the last."""

    def write(self, frame: Frame) -> None: ...
    def close(self) -> None: ...


class OpenEncoder(Protocol):
    def __call__(self, first: Frame, rate: Fraction, *, deliver: Deliver) -> Encoder: ...


class ExternalEncoder:
    """Stands in for a `VideoEncoder`. Each packet gets its frame's own time."""

    def __init__(self, container: OutputContainer, first: Frame, rate: Fraction, start: OpenEncoder) -> None:
        if first.deep or aligned(first, WIDTH_MULTIPLE) is not first:
            raise InputError(
                f"a gst: encoder takes 8 bits, a width that is a multiple of {WIDTH_MULTIPLE} and an even "
                f"height, so it would change this video of {first.size}; use `--codec h264` or `--codec hevc`"
            )
        self.left_out = {} if first.alpha is None else {"the alpha channel": "a .webm"}
        self._container, self._duration = container, round(1 / rate / MPEG_CLOCK)
        self._packets: deque[Packet] = deque()
        self._times: deque[int] = deque()
        self._last_pts = -(2**62)
        # The container's header needs a keyframe before the encoder may give one, so a probe makes that.
        with closing(start(first, rate, deliver=self._packets.append)) as probe:
            probe.write(first)
        if not self._packets:
            raise InputError("the gst: encoder gave nothing for a frame; try it with gst-launch-1.0")
        self.stream = stream_for(container, self._packets[0])
        self._packets.clear()
        self._encoder: Encoder | None = start(first, rate, deliver=self._packets.append)

    def has_no_time_for(self, frame: Frame) -> bool:
        return False

    def write(self, frame: Frame | None) -> None:
        """None ends the stream."""
        if frame is None:
            self.close()
        elif self._encoder:
            self._last_pts = max(round(frame.time / MPEG_CLOCK), self._last_pts + 1)
            self._times.append(self._last_pts)
            self._encoder.write(frame)
        while self._packets and self._times:
            packet = self._packets.popleft()._replace(pts=self._times.popleft())
            self._container.mux(wrapped(packet, self.stream, self._duration))
        if frame is None and (self._times or self._packets):
            raise UnhazeError(
                "the gst: encoder did not give a packet for each frame; stop it changing the rate"
            )

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder:
            encoder.close()
