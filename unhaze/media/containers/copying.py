"""Carrying subtitles, data tracks, thumbnails and attachments into the file that is written."""

import math
from collections import deque
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
from av.bitstream import BitStreamFilterContext
from av.container import OutputContainer
from av.stream import Disposition, Stream

from unhaze.media.containers import PICTURES, TEXT_SUBTITLES, Container

_MILLISECOND = Fraction(1, 1000)


class CopiedTrack:
    """Takes the packets in `waiting` as they are."""

    def __init__(self, container: OutputContainer, stream: Stream, waiting: deque[av.Packet]) -> None:
        self.stream = stream
        self._container, self._waiting = container, waiting
        self._last_dts = -math.inf

    def write_until(self, time: float) -> None:
        while self._waiting and (self._waiting[0].pts or 0) * self._waiting[0].time_base < time:
            packet = self._waiting.popleft()
            # Muxers refuse a time that goes back, which a damaged recording can have.
            if packet.dts is not None:
                packet.dts = packet.pts = self._last_dts = max(packet.dts, self._last_dts + 1)  # type: ignore[assignment]
            self._write(packet)

    def flush(self) -> None:
        """After the last packet."""

    def _write(self, packet: av.Packet) -> None:
        packet.stream = self.stream
        self._container.mux(packet)


class _Cues(CopiedTrack):
    """Packets that come now and then. One that starts before the clip would move every other track."""

    _last_tick = -1

    def _write(self, packet: av.Packet) -> None:
        start, length = packet.pts or 0, packet.duration or 0
        if start < 0 < length and start + length <= 0:
            return  # trimmed off an MP4
        # The muxer's clock may be coarser, and two cues may start together.
        scale = packet.time_base / (self.stream.time_base or packet.time_base)
        self._last_tick = max(round(start * scale), self._last_tick + 1)
        packet.pts = packet.dts = self._last_tick
        packet.duration = round(max(0, length + min(start, 0)) * scale)
        packet.time_base /= scale
        super()._write(packet)


class _ConvertedText(_Cues):
    def __init__(
        self, container: OutputContainer, source: Any, waiting: deque[av.Packet], codec: str
    ) -> None:
        stream: Any = container.add_stream(codec, time_base=_MILLISECOND)
        stream.time_base = _MILLISECOND
        self._decoder, self._encoder = source.codec_context, stream.codec_context
        self._decoder.open(strict=False)
        self._encoder.subtitle_header = self._decoder.subtitle_header
        super().__init__(container, stream, waiting)

    def _write(self, packet: av.Packet) -> None:
        try:
            cue = self._decoder.decode2(packet)
        except av.InvalidDataError:
            # Cameras write their degree signs in Latin-1.
            cue = self._decode_as_latin1(packet)
        if cue and any(line.dialogue for line in cue):
            converted = self._encoder.encode_subtitle(cue)
            converted.pts, converted.duration = packet.pts, packet.duration
            converted.time_base, converted.is_keyframe = packet.time_base, True
            super()._write(converted)

    def _decode_as_latin1(self, packet: av.Packet) -> Any:
        data = bytes(packet)
        if self._decoder.name == "mov_text":
            text = data[2 : 2 + int.from_bytes(data[:2], "big")].decode("latin-1").encode()[:65535]
            data = len(text).to_bytes(2, "big") + text
        else:
            data = data.decode("latin-1").encode()
        with suppress(av.InvalidDataError):
            return self._decoder.decode2(av.Packet(data))


def codec_of(stream: Stream) -> str:
    """FFmpeg's name for it, or nothing if FFmpeg does not know it."""
    if stream.codec_context is not None:
        return stream.codec_context.codec.canonical_name
    return getattr(stream, "name", None) or ""


def holds(kind: Container, source: Stream, *, described: bool) -> bool:
    """Whether `copy_track` can put it there. `described`: `mp4.amend` can give a data track its type."""
    codec, alike = codec_of(source), kind.muxer in source.container.format.name.split(",")
    if source.type == "attachment":
        return kind.muxer == "matroska"
    if source.type == "video":
        return codec in PICTURES and kind.muxer in (
            ("mp4", "matroska")
            if source.disposition & Disposition.attached_pic
            else ("mp4", "mov", "matroska")
        )
    if source.type == "subtitle" and codec:
        return codec in kind.subtitles or (codec in TEXT_SUBTITLES and kind.text is not None)
    if kind.muxer == "mpegts":
        return source.type == "data" or (alike and source.type == "subtitle")  # teletext has no decoder here
    if source.type == "data" and kind.muxer in ("mp4", "mov"):
        return described or (kind.muxer, codec) == ("mp4", "bin_data")
    return False


def copy_track(
    container: OutputContainer, source: Stream, waiting: deque[av.Packet], kind: Container
) -> CopiedTrack:
    """A track for a source that the container `holds`. A thumbnail's one packet must be waiting."""
    codec = codec_of(source)
    if source.type == "video" and kind.muxer == "matroska" and source.disposition & Disposition.attached_pic:
        suffix, mimetype = PICTURES[codec]
        data = bytes(waiting.popleft()) if waiting else b""
        return CopiedTrack(container, container.add_attachment(f"cover{suffix}", mimetype, data), waiting)
    if source.type == "subtitle" and codec and codec not in kind.subtitles:
        assert kind.text
        return _ConvertedText(container, source, waiting, kind.text)
    stream: Stream
    if source.type == "data" and kind.muxer == "mov":
        stream = container.add_stream_from_template(source)
    elif source.type == "data":
        stream = container.add_data_stream(codec if codec and kind.muxer == "mpegts" else "bin_data")
    elif source.type == "subtitle" and not codec:
        # PyAV copies no subtitles that it cannot decode, but a filter overwrites any stream's parameters.
        like = next(video for video in source.container.streams.video if video.codec_context is not None)
        stream = container.add_stream_from_template(like, opaque=True)
        BitStreamFilterContext("null", source, stream)
    else:
        stream = container.add_stream_from_template(source, opaque=True)
    if source.time_base:
        stream.time_base = source.time_base
    return _Cues(container, stream, waiting)
