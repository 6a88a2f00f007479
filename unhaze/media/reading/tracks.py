"""A clip's video tracks, and the choice of which of a file's streams are such."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from unhaze.media.containers import PICTURES
from unhaze.media.reading.damage import LossCounter
from unhaze.media.reading.decoding import Decoder
from unhaze.picture.frames.frame import Frame


class VideoTrack:
    """A progressive track at a constant rate. Ask a file's for its rate and clock only after a frame."""

    stream: av.VideoStream | None = None
    left_out: Collection[str] = ()  # what its pictures had and its frames do not

    def __init__(self, rate: Fraction) -> None:
        self._rate = rate

    @property
    def fields(self) -> bool:
        """Whether it is interlaced, and each field gives a frame."""
        return False

    @property
    def rate(self) -> Fraction:
        return self._rate

    @property
    def time_base(self) -> Fraction:
        return 1 / self._rate


class FileTrack(VideoTrack):
    stream: av.VideoStream
    left_out: dict[str, None]

    def __init__(self, stream: av.VideoStream, file_size: int, path: Path | None) -> None:
        self.stream, self.decoder = stream, Decoder(stream)
        self.losses = LossCounter(stream, float(self.decoder.rate), path)
        self.decoder.on_picture = self.losses.add_picture
        self.left_out = self.decoder.converter.left_out
        self._index, self._file_size = stream.index, file_size
        self.listed = stream.frames  # pictures, as the file claims
        # These formats give each part of a picture a length, so half a picture is only an error.
        self._all_or_nothing = "mp4" in stream.container.format.name and stream.name in ("h264", "hevc")

    @property
    def fields(self) -> bool:
        return self.decoder.converter.for_file and self.decoder.converter.interlaced

    @property
    def rate(self) -> Fraction:
        return self.decoder.field_rate if self.fields else self.decoder.rate

    @property
    def time_base(self) -> Fraction:
        """A clock that counts frames gets a tick for each field, since interlacing may start at any frame."""
        tick = self.decoder.time_base
        return tick / 2 if tick * self.decoder.rate > Fraction(1, 8) else tick

    def note_undecodable(self) -> None:
        if count := self.losses.undecodable(interlaced=self.decoder.converter.interlaced):
            self.left_out[f"the frames ({count}) that depend on pictures from before a cut or a join"] = None

    def decode(self, packet: av.Packet | None) -> list[Frame]:
        """None gives the frames that are held back."""
        if packet is None:
            frames = self.decoder.flush()
        elif (
            self._all_or_nothing and packet.is_corrupt and (packet.pos or 0) + packet.size >= self._file_size
        ):
            # The error would come with the last good frames, and PyAV 17 would drop those.
            frames = []
        else:
            frames = self.decoder.decode(packet)
        return [replace(frame, track=self._index) for frame in frames] if self._index else frames


def moving_pictures(container: InputContainer) -> list[av.VideoStream]:
    """The video streams that are not known to be thumbnails, with those that may be last."""
    videos = [video for video in container.streams.video if not video.disposition & Disposition.attached_pic]
    return sorted(videos, key=lambda video: (not can_decode(video), may_be_thumbnail(video)))


def main_sound(container: InputContainer) -> av.AudioStream | None:
    """Of the tracks that can be decoded, the default one, or else the first."""
    known = (sound for sound in container.streams.audio if sound.codec_context is not None)
    return min(known, key=lambda sound: not sound.disposition & Disposition.default, default=None)


def can_decode(video: av.VideoStream) -> bool:
    return video.codec_context is not None and video.width > 0


def may_be_thumbnail(video: av.VideoStream) -> bool:
    return video.codec_context is not None and video.codec_context.name in PICTURES and video.frames <= 1


def is_content(stream: Stream) -> bool:
    """False for a track that holds nothing, or only the chapters or the timecode, which are written anew."""
    if stream.type == "audio":  # Cameras declare tracks that they never send.
        return stream.codec_context is None or stream.codec_context.sample_rate > 0  # type: ignore[attr-defined]
    if stream.type == "data":
        return stream.discard != Discard.all and "timecode" not in stream.metadata
    return True
