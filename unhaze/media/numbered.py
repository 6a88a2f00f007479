"""Numbered pictures as the frames of a video, and frames as pictures."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.media.containers import is_still
from unhaze.media.patterns import Pattern
from unhaze.media.reading import Clip
from unhaze.media.stills import encode_pages, read_still, warn_of
from unhaze.media.stills.still import Still, Tags, colour_codes
from unhaze.media.tracks import VideoTrack
from unhaze.picture.frames.frame import Frame, letterbox, to_bgr

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberedFrame(Frame):
    """It takes along what its picture needs to be written again."""

    number: int
    still: Still


class _Track(VideoTrack):
    def __init__(self, rate: Fraction) -> None:
        self._rate = rate

    @property
    def rate(self) -> Fraction:
        return self._rate

    @property
    def time_base(self) -> Fraction:
        return 1 / self._rate


class NumberedClip(Clip):
    """Each picture is one frame, whatever the step to the next number. One that is damaged is counted."""

    def __init__(self, pattern: Pattern, rate: Fraction) -> None:
        self.name, self.rate, self.videos = str(pattern), rate, {0: _Track(rate)}
        self._paths = pattern.existing()
        self._unreadable: list[str] = []
        self._whole = False
        if not self._paths:
            other = min(filter(is_still, pattern.folder.glob("*")), default=None)
            advice = f"write it to match names such as {other.name}" if other else "check the path"
            raise InputError(f"{pattern}: no picture has such a name; {advice}")
        # %d finds 100.png and not 099.png, and %03d finds it and not 99.png.
        own = set(self._paths.values())
        for digits in range(len(str(min(self._paths))) + 1):
            if own < set((wider := replace(pattern, digits=digits)).existing().values()):
                raise InputError(f"{pattern}: names only a part of the sequence; write it as {wider}")

    @property
    def frame_count(self) -> int:
        return len(self._paths)

    @property
    def damage(self) -> str | None:
        return f"has a bad picture ({self._unreadable[0].rpartition(';')[0]})" if self._unreadable else None

    @property
    def frames_lost(self) -> int:
        return len(self._unreadable)

    def survey(self, *, sound: bool = True, one_video: bool = False) -> list[Frame]:
        self._whole = True
        first, last = min(self._paths), max(self._paths)
        if missing := last - first + 1 - len(self._paths):
            log.info("%s: lacks %d of the numbers from %d to %d", self.name, missing, first, last)
        return []

    def read(self) -> Iterator[Frame]:
        for index, (number, path) in enumerate(self._paths.items()):
            if self._finishing:
                return
            try:
                still = read_still(path)
            except InputError as error:
                self._unreadable.append(str(error))
                continue
            bgr, alpha = still.frame.planes[0], still.alpha if self._whole else None
            if still.deep and not self._whole:
                bgr = cv2.convertScaleAbs(bgr, alpha=1 / 257)
            if still.deep and alpha is not None:
                alpha = alpha >> 6
            yield NumberedFrame(
                (bgr,), time=float(index / self.rate), alpha=alpha, number=number, still=still
            )
        if len(self._unreadable) == len(self._paths):
            raise InputError(self._unreadable[0])


class PictureEncoder:
    """Says once, and not for each frame, what the pattern's format cannot hold."""

    def __init__(self, pattern: Pattern) -> None:
        self._name = Path(str(pattern))
        self._said: set[str] = set()

    def encode(self, frame: Frame) -> bytes:
        data, left_out = encode_pages([_as_still(frame)], self._name)
        warn_of({part: keeper for part, keeper in left_out.items() if part not in self._said}, self._name)
        self._said.update(left_out)
        return data


def _as_still(frame: Frame) -> Still:
    if isinstance(frame, NumberedFrame) and frame.size == frame.still.frame.size:
        return frame.still.showing(frame)
    square = Size(round(frame.size.width * frame.pixel_aspect), frame.size.height)
    bgr = to_bgr(frame) if square == frame.size else letterbox(frame, square)
    alpha = None if frame.alpha is None else cv2.resize(frame.alpha, square)
    if frame.deep and alpha is not None:
        alpha = (alpha * (65535 / 1023)).round().astype(np.uint16)
    colour = frame.colour
    # Standard definition's primaries are so near sRGB's that players, too, take them for those.
    codes = None if colour.primaries in (5, 6) else colour_codes(colour.primaries, colour.transfer)
    return Still(Frame((bgr,)), "PNG", alpha, tags=Tags(colour_codes=codes))
