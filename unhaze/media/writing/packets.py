"""A camera is encoded once, into packets that each of its outputs wraps in a container of its own."""

import io
import statistics
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import av
from av.container import OutputContainer

from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.media.containers import MPEG_CLOCK
from unhaze.media.writing.encoding import EncoderSettings, VideoEncoder, find_encoder
from unhaze.picture.frames.fitting import fitted
from unhaze.picture.frames.frame import Frame

CODECS = ("h264", "hevc")
# GStreamer pads rows to 4 bytes and Matroska does not say so; with such widths there is no padding.
WIDTH_MULTIPLE = 8
KEYFRAME_SECONDS = 1.0
_LONGEST_GOP = 300  # frames, where time decides
_RATE_WINDOW = 16  # frames


class Packet(NamedTuple):
    """One H.264 or H.265 frame in Annex B form. Keyframes carry the parameter sets; nothing is reordered."""

    codec: str
    data: bytes
    pts: int  # in MPEG_CLOCK
    keyframe: bool
    size: Size | None = None  # of the frames that its encoder was opened for
    channels: int = 0  # of the sound that goes with it
    duration: int = MPEG_CLOCK.denominator // 30  # a guess, until the next frame is known

    @property
    def shape(self) -> tuple[Size | None, int]:
        """What a container's header fixes. At a keyframe of another shape, an output starts afresh."""
        return self.size, self.channels

    @classmethod
    def of(cls, packet: av.Packet, codec: str) -> "Packet":
        assert packet.pts is not None and packet.time_base
        pts = round(packet.pts * packet.time_base / MPEG_CLOCK)
        return cls(codec, bytes(packet), pts, packet.is_keyframe)


Deliver = Callable[[Packet], None]


def bitstream_of(codec: str | None) -> str:
    """Which of `CODECS` an encoder makes."""
    name = find_encoder(codec or "h264").canonical_name
    if name not in CODECS:
        raise InputError.about(
            "{--codec} {name}: live outputs carry H.264 or H.265; use h264 or hevc", name=codec
        )
    return name


def aligned(frame: Frame, multiple: int) -> Frame:
    """The frame with an even height and a width that is a multiple of `multiple`."""
    width, height = frame.size
    size = Size(max(multiple, width // multiple * multiple), max(2, height // 2 * 2))
    return fitted(frame, size, frame.pixel_aspect)


class PacketEncoder:
    """Encodes without delay, at the size of `first`, to which later frames are fitted."""

    def __init__(self, first: Frame, rate: Fraction, settings: EncoderSettings, deliver: Deliver) -> None:
        self._first = aligned(first, 2)  # An odd size would need 4:4:4, which recorders do not play.
        self._settings = settings
        self._deliver = deliver
        self._bitstream = bitstream_of(settings.codec)
        self._times: list[float] = []
        self._keyframe_time = self._last_time = first.time
        self._open(rate)

    def write(self, frame: Frame) -> None:
        self._follow_rate(frame.time)
        # Outputs start and resume at a keyframe. One follows any outage; --gop decides the rest, or time.
        since = self._last_time if self._settings.gop else self._keyframe_time
        if keyframe := frame.time - since > KEYFRAME_SECONDS - 0.01:
            self._keyframe_time = frame.time
        self._last_time = frame.time
        self._send(self._encoder.encode(frame, keyframe=keyframe))

    def close(self) -> None:
        self._send(self._encoder.encode(None))
        self._raw.close()  # It refers to itself, and would keep the encoder's memory until a collection.

    def _open(self, rate: Fraction) -> None:
        settings = replace(self._settings, gop=self._settings.gop or _LONGEST_GOP)
        # Nothing is muxed here: a raw container only makes the encoder repeat its headers at keyframes.
        self._raw = av.open(io.BytesIO(), "w", format=self._bitstream)
        self._rate = rate
        self._encoder = VideoEncoder(self._raw, self._first, rate, settings, low_delay=True)
        self.name = self._encoder.stream.codec_context.name

    def _follow_rate(self, time: float) -> None:
        """An encoder shares its bitrate among the frames that it was told to expect."""
        self._times.append(time)
        if len(self._times) < _RATE_WINDOW:
            return
        rate = 1 / statistics.median(later - earlier for earlier, later in pairwise(self._times))
        self._times.clear()
        if self._settings.bitrate and not 0.75 < rate / self._rate < 1.33 and 0.1 < rate <= 240:
            self.close()
            self._open(Fraction(rate).limit_denominator(100))

    def _send(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            self._deliver(Packet.of(packet, self._bitstream))


def stream_for(container: OutputContainer, keyframe: Packet) -> av.VideoStream:
    """The keyframe describes the stream fully, whichever encoder made it."""
    with av.open(io.BytesIO(keyframe.data), "r", format=keyframe.codec) as sample:
        stream = container.add_stream_from_template(sample.streams.video[0], opaque=True)
    stream.time_base = MPEG_CLOCK
    return stream


def wrapped(packet: Packet, stream: av.VideoStream, duration: int) -> av.Packet:
    """Containers use `duration` only for the last frame, which would otherwise never be shown."""
    result = av.Packet(packet.data)
    result.stream, result.time_base = stream, MPEG_CLOCK
    result.pts = result.dts = packet.pts
    result.duration, result.is_keyframe = duration, packet.keyframe
    return result
