"""One clock for all tracks of a transport stream or of joined files, whose own may jump.

It goes by presentation times alone, since FFmpeg makes up wrong decoding times at a joint.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import av

# Seconds forward that count as a break in the clock, as they do for FFmpeg, if all tracks make them.
_JUMP = 10
# A packet follows on from its track's last if it is this near, in seconds, to where that one ended.
_EARLY, _LATE = 0.1, 0.5
_REORDERED = 17  # the most frames by which a picture is stored out of its order
# How far past a break to look for each track's first packet.
_LOOK_SECONDS, _LOOK_PACKETS = 2, 2000


@dataclass
class _Track:
    offset: float  # seconds that are added to its timestamps
    earlier: float = math.nan  # the same before a break, which may have been only one wrong timestamp
    end: float = -math.inf  # of all that it has shown
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=_REORDERED))  # times of its packets


class Timeline:
    """Closes the clock's breaks by moving all tracks alike. A track that pauses alone keeps its pause."""

    def __init__(self, start: float, steady: set[int], jump: float = _JUMP) -> None:
        """`steady` has the indexes of picture and sound. Other tracks have a packet only now and then."""
        self._steady, self._jump = steady, jump
        self._offset = -start  # since the last break
        self._now = 0.0
        self._tracks: dict[int, _Track] = {}

    def repair(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        source, again = iter(packets), deque[av.Packet]()
        held: list[av.Packet] = []  # from a break on, until it is known where each track resumes
        firsts: dict[int, av.Packet] = {}
        while (packet := again.popleft() if again else next(source, None)) is not None or held:
            if packet is not None:
                in_break = bool(held) and abs(_time(packet) - _time(held[0])) < self._jump
                if packet.stream_index not in firsts and self._place(packet, in_break=in_break):
                    yield packet
                    continue
                held.append(packet)
                first = firsts.setdefault(packet.stream_index, packet)
                far = len(held) > _LOOK_PACKETS or abs(_time(packet) - _time(first)) > _LOOK_SECONDS
                if not far and not self._steady <= firsts.keys():
                    continue
            self._resume(firsts)
            yield from firsts.values()
            again.extendleft(p for p in reversed(held) if p is not firsts[p.stream_index])
            held, firsts = [], {}

    def _place(self, packet: av.Packet, *, in_break: bool) -> bool:
        """False if the packet lies beyond a break."""
        if packet.pts is None:
            if packet.stream_index not in self._steady:  # Such data belongs to the place where it stands.
                packet.pts = packet.dts = round(self._now / packet.time_base)
            return True
        track, time = self._tracks.setdefault(packet.stream_index, _Track(self._offset)), _time(packet)
        if self._jump == math.inf and packet.stream_index not in self._steady:  # Subtitles may overlap.
            packet.pts = packet.dts = packet.pts + round(self._offset / packet.time_base)
            return True
        reach = _REORDERED * (_length(packet) or 0.1) * (packet.stream.type == "video")
        # A keyframe is shown after all that is stored before it.
        soonest = track.end - _EARLY - (_length(packet) if packet.is_keyframe else reach)
        if reach and not packet.is_keyframe:  # It may be shown before a pause, and stored after it.
            soonest = min([soonest, *track.recent])
        fitting = [o for o in (track.offset, track.earlier) if soonest < time + o < track.end + _LATE + reach]
        if not fitting and not in_break:  # It may have paused, while the others went on.
            soonest = max(soonest, self._now - self._jump)
            fitting = [o for o in (self._offset, track.offset) if soonest < time + o < self._now + self._jump]
        if fitting:
            if fitting[0] == track.earlier != track.offset:
                self._offset = track.earlier
            track.offset, track.earlier = fitting[0], math.nan
            self._move(packet, track)
        return bool(fitting)

    def _resume(self, firsts: dict[int, av.Packet]) -> None:
        """Go on from each track's first packet after a break, as early as lets no track overlap itself."""
        if times := {index: _time(firsts[index]) for index in self._steady & firsts.keys()}:
            offset = max(self._tracks[index].end - time for index, time in times.items())
            now = self._now - min(times.values())
            # Tracks that were silent before the break do not say when now is.
            self._offset = offset if offset > now - self._jump else now
        for index, packet in firsts.items():
            track = self._tracks[index]
            track.offset, track.earlier = self._offset, track.offset
            self._move(packet, track)

    def _move(self, packet: av.Packet, track: _Track) -> None:
        assert packet.pts is not None
        delay = packet.pts - (packet.pts if packet.dts is None else packet.dts)
        packet.pts += round(track.offset / packet.time_base)
        packet.dts = packet.pts - (delay if 0 < delay * packet.time_base < _LOOK_SECONDS else 0)
        track.recent.append(_time(packet))
        track.end = max(track.end, _time(packet) + max(_length(packet), 0.001))
        if packet.stream_index in self._steady:
            self._now = max(self._now, track.end)


def _time(packet: av.Packet) -> float:
    return float((packet.pts or 0) * packet.time_base)


def _length(packet: av.Packet) -> float:
    return float((packet.duration or 0) * packet.time_base)
