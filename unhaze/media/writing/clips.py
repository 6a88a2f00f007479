"""Writing a clip's frames, with all else that it holds, to a video file."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer
from av.stream import Disposition, Stream

from unhaze.base.errors import UnhazeError
from unhaze.base.files import reporting_write_errors
from unhaze.media.containers import CONTAINERS, PICTURES, Container, container_for, mp4
from unhaze.media.containers.copying import CopiedTrack, codec_of, copy_track, holds
from unhaze.media.containers.tags import at_double_rate, plain_tags, track_tags
from unhaze.media.reading.clips import Clip
from unhaze.media.sound.track import SoundTrack
from unhaze.media.writing.encoding import EncoderSettings, VideoEncoder
from unhaze.media.writing.external import ExternalEncoder, OpenEncoder
from unhaze.picture.frames.frame import Frame

log = logging.getLogger(__name__)


class ClipWriter:
    """Takes what `Clip.read` gives. All else waits for its picture, so that the file can end anywhere."""

    def __init__(
        self, container: OutputContainer, clip: Clip, kind: Container, settings: EncoderSettings | OpenEncoder
    ):
        self._container, self._clip, self._kind, self._settings = container, clip, kind, settings
        self._tags = plain_tags(clip.metadata)
        # All these are by the index of a stream in the clip.
        self._firsts: dict[int, Frame] = {}
        self._videos: dict[int, VideoEncoder | ExternalEncoder] = {}
        self._copies: dict[int, CopiedTrack] = {}
        self._waiting: dict[int, deque[av.Packet]] = defaultdict(deque)
        self._languages: dict[int, str] = {}
        self._refused: set[int] = set()
        self._left_out: dict[str, str] = {}  # each thing, and what would keep it
        self._end = 0.0

    def expect(self, first: Frame) -> None:
        """Of several video tracks, each one's first frame must be known before any is written."""
        self._firsts.setdefault(first.track, first)

    def write(self, item: Frame | av.Packet) -> None:
        if not isinstance(item, Frame):
            if item.stream_index in self._refused:
                self._refuse(item.stream)
            else:
                self._waiting[item.stream_index].append(item)
            return
        if not self._videos:
            self.expect(item)
            self._begin()
        track, video = self._clip.videos[item.track], self._videos[item.track]
        if track.fields and video.has_no_time_for(item):
            self._left_out["every second field of its interlaced part"] = "H.264 in a .mp4"
            return
        video.write(item)
        self._end = max(self._end, item.time + 1 / track.rate)
        for copy in self._copies.values():
            copy.write_until(self._end)

    def finish(self, *, whole: bool) -> None:
        """End the streams. Unless the whole clip was written, all else ends with the picture."""
        end = math.inf if whole else self._end
        for video in self._videos.values():
            video.write(None)
        for copy in self._copies.values():
            copy.write_until(end)
            copy.flush()
        # Muxers take chapters this late, too.
        chapters = [chapter.copy() for chapter in self._clip.chapters]
        for chapter in chapters:
            chapter["end"] = round(min(chapter["end"], end / (chapter["time_base"] or 1)))
        if self._kind.is_bare and chapters:
            self._leave_out("the chapters", lambda kind: not kind.is_bare)
        else:
            self._container.set_chapters(
                [chapter for chapter in chapters if chapter["start"] <= chapter["end"]]
            )

    def close(self) -> None:
        for video in self._videos.values():
            if isinstance(video, ExternalEncoder):
                video.close()

    def complete(self, draft: Path, name: Path) -> None:
        """Once the file is closed, add what its muxer could not, and say what is missing even so."""
        if not self._videos:
            return
        if self._kind.is_quicktime:
            tags = {key: value for key, value in self._tags.items() if key not in (self._kind.tags or ())}
            described = {
                i + 1: self._description(s) for i, s in self._clip.others.items() if s.type == "data"
            }
            languages = {index + 1: code for index, code in self._languages.items()}
            mp4.amend(draft, tags, described, languages)
        self.warn_of_losses(name)

    def warn_of_losses(self, name: object) -> None:
        for index, video in self._videos.items():
            self._left_out |= dict.fromkeys(self._clip.videos[index].left_out, "") | video.left_out
        if self._clip.has_late_tracks:
            self._left_out["a track that starts midway"] = ""
        for remedy in dict.fromkeys(self._left_out.values()):
            things = _listed([what for what, its in self._left_out.items() if its == remedy], "and")
            advice = (
                f"{remedy} would keep that" if remedy else "no output can hold that, so keep the original"
            )
            log.warning("%s: left out %s; %s", name, things, advice)

    def _begin(self) -> None:
        """Add the streams, in the clip's order."""
        clip, kind = self._clip, self._kind
        for index in sorted({*self._firsts, *clip.others}):
            source = clip.others[index] if index in clip.others else clip.videos[index].stream
            if (stream := self._add(index)) is not None and source is not None:
                self._label(stream, source)
        self._firsts.clear()
        if "timecode" in self._tags and any(track.fields for track in clip.videos.values()):
            self._tags["timecode"] = at_double_rate(self._tags["timecode"])
        self._container.metadata.update(self._tags)
        if kind.is_quicktime:
            self._container.container_options["use_stream_ids_as_track_ids"] = "1"
        elif kind.tags and (lost := [key for key in self._tags if key not in kind.tags]):
            self._leave_out(f"tags ({', '.join(lost)})", lambda kind: not kind.is_bare)

    def _add(self, index: int) -> Stream | None:
        container, kind = self._container, self._kind
        if first := self._firsts.get(index):
            track = self._clip.videos[index]
            self._videos[index] = open_encoder(container, first, track.rate, self._settings, track.time_base)
            return self._videos[index].stream
        source, waiting = self._clip.others[index], self._waiting[index]
        if isinstance(source, av.AudioStream) and source.codec_context is not None and kind.sound:
            self._copies[index] = SoundTrack(container, source, waiting, kind)
        elif holds(kind, source, described=bool(self._description(source))):
            self._copies[index] = copy_track(container, source, waiting, kind)
        else:
            # A track is missed only if it turns out to have something in it.
            self._refused.add(index)
            if self._waiting.pop(index) or source.type == "attachment":
                self._refuse(source)
            return None
        return self._copies[index].stream

    def _label(self, stream: Stream, source: Stream) -> None:
        """Give a track its tags and flags."""
        kind, tags, index = self._kind, track_tags(source.metadata), source.index
        if "timecode" in tags and index in self._videos and self._clip.videos[index].fields:
            tags["timecode"] = at_double_rate(tags["timecode"])
        stream.metadata.update(tags)
        if stream.type != "attachment":
            stream.disposition = source.disposition
        language = tags.get("language", "und")
        if kind.is_quicktime:
            stream.id = index + 1
            if language != "und":
                self._languages[index] = language
        elif kind.is_bare:
            if "timecode" in tags:
                self._tags.setdefault("timecode", tags["timecode"])
            lost = ["title"] * ("title" in tags and kind.muxer != "avi")
            lost += ["language"] * (language != "und" and (kind.muxer == "avi" or source.type == "video"))
            alike = [other for other in source.container.streams if other.type == source.type]
            lost += ["default flag"] * (Disposition.default in source.disposition and source is not alike[0])
            if lost:
                self._leave_out(f"the {' and '.join(lost)} of track {index}", lambda kind: not kind.is_bare)

    def _description(self, source: Stream) -> mp4.Description:
        return self._clip.descriptions().get(source.id, {}) if source.type == "data" else {}

    def _refuse(self, source: Stream) -> None:
        name = source.metadata.get("filename") or source.metadata.get("handler_name", "").strip()
        what = "thumbnail" if source.type == "video" and codec_of(source) in PICTURES else source.type
        details = ", ".join(dict.fromkeys(filter(None, (what, codec_of(source), name))))
        described = bool(self._description(source))
        is_sound = source.type == "audio" and source.codec_context is not None
        self._leave_out(
            f"track {source.index} ({details})",
            lambda kind: is_sound or holds(kind, source, described=described),
        )

    def _leave_out(self, what: str, keeps: Callable[[Container], bool]) -> None:
        if what not in self._left_out:
            suffixes = [suffix for suffix, kind in CONTAINERS.items() if suffix != ".m4v" and keeps(kind)]
            self._left_out[what] = f"a {_listed(suffixes, 'or')}" if suffixes else ""


def open_encoder(
    container: OutputContainer,
    first: Frame,
    rate: Fraction,
    how: EncoderSettings | OpenEncoder,
    time_base: Fraction,
) -> VideoEncoder | ExternalEncoder:
    if isinstance(how, EncoderSettings):
        return VideoEncoder(container, first, rate, how, time_base=time_base)
    return ExternalEncoder(container, first, rate, how)


def _listed(words: list[str], joint: str) -> str:
    return f" {joint} ".join(filter(None, (", ".join(words[:-1]), words[-1])))


@contextmanager
def open_writer(
    path: Path, draft: Path, clip: Clip, settings: EncoderSettings | OpenEncoder
) -> Iterator[ClipWriter]:
    """A writer into `draft`, which is to become `path`. After an error it holds what was encoded so far."""
    kind = container_for(path)
    with reporting_encoding_errors(path), reporting_write_errors(path):
        # The file's size then says how much has been written.
        with (
            av.open(f"file:{draft}", "w", kind.muxer, container_options={"flush_packets": "1"}) as container,
            closing(ClipWriter(container, clip, kind, settings)) as writer,
        ):
            yield writer
        writer.complete(draft, path)


@contextmanager
def reporting_encoding_errors(name: object) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        reason = f"encoding failed ({error.strerror})"
        raise UnhazeError(f"{name}: {reason}; try a .mkv or another codec") from None
