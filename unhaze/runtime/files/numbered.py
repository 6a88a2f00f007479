"""Writing numbered frames. Like a video file, they take their names only once they are all there."""

import itertools
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import av

from unhaze.base.files import drafting, publish, reporting_write_errors
from unhaze.media.containers.patterns import Pattern
from unhaze.media.containers.tags import plain_tags
from unhaze.media.reading.clips import Clip
from unhaze.media.reading.numbered import NumberedFrame
from unhaze.media.writing.losses import Losses
from unhaze.media.writing.pictures import PictureEncoder
from unhaze.picture.frames.frame import Frame

_DRAFTS = ".frames"


class NumberedWriter:
    """Takes what `Clip.read` gives. A numbered source's frames keep their numbers; others count from 1."""

    def __init__(self, pattern: Pattern, folder: Path, clip: Clip) -> None:
        self._pattern, self._drafts, self._clip = pattern, replace(pattern, folder=folder), clip
        self._encoder = PictureEncoder(pattern)
        self.numbers: list[int] = []
        self._time, self._uneven = math.nan, False  # of the last frame; whether any came off the beat

    def expect(self, first: Frame) -> None:
        """No header needs it."""

    def write(self, item: Frame | av.Packet) -> None:
        if isinstance(item, Frame):
            number = item.number if isinstance(item, NumberedFrame) else len(self.numbers) + 1
            with reporting_write_errors(self._pattern.path(number)):
                self._drafts.path(number).write_bytes(self._encoder.encode(item))
            self.numbers.append(number)
            self._uneven |= abs((item.time - self._time) * self._clip.videos[item.track].rate - 1) > 0.75
            self._time = item.time

    def finish(self, *, whole: bool) -> None:
        clip, tags = self._clip, plain_tags(self._clip.metadata)
        parts: list[str] = [*dict.fromkeys(stream.type for stream in clip.others.values())]
        parts += ["chapters"] * bool(clip.chapters) + [f"tags ({', '.join(tags)})"] * bool(tags)
        parts += ["frames' uneven times"] * self._uneven
        losses = Losses({f"the {', '.join(parts)}": "a video file"} if parts else {})
        losses.add_private(clip.private_boxes())
        losses.warn(self._pattern, clip)

    def drafts(self) -> dict[Path, Path]:
        """Each frame's file, with the name that it is to get."""
        return {self._drafts.path(number): self._pattern.path(number) for number in self.numbers}

    def publish(self) -> None:
        """Frames of a longer sequence that this one replaces would pass for its own, and are deleted."""
        earlier = self._pattern.existing()
        self._move_to(self._pattern)
        for number in earlier.keys() - set(self.numbers):
            earlier[number].unlink()

    def keep_partial(self) -> Pattern:
        """Name them as in 000001.partial.png, with a number if that is taken."""
        stem, _, suffix = self._pattern.after.rpartition(".")
        marks = itertools.chain(["partial"], (f"partial-{number}" for number in itertools.count(2)))
        patterns = (replace(self._pattern, after=f"{stem}.{mark}.{suffix}") for mark in marks)
        self._move_to(free := next(pattern for pattern in patterns if not pattern.existing()))
        return free

    def _move_to(self, pattern: Pattern) -> None:
        for number in self.numbers:
            publish(self._drafts.path(number), pattern.path(number))


@contextmanager
def open_numbered(pattern: Pattern, clip: Clip) -> Iterator[NumberedWriter]:
    """The frames wait in a hidden folder. A draft of the same name shows that its process is alive."""
    with drafting(pattern.folder / "frames") as lock:
        for other in lock.parent.glob(f".unhaze-*{_DRAFTS}"):
            if not other.with_suffix("").exists():
                shutil.rmtree(other, ignore_errors=True)
        with reporting_write_errors(pattern.folder):
            (folder := lock.with_suffix(_DRAFTS)).mkdir()
        try:
            yield NumberedWriter(pattern, folder, clip)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
