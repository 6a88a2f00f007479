"""What maps do to a pixel. Saved weights depend on this, and the kernels are tested against it.

The maps ask for a change of `gain * rgb + offset + luma_gain * luma`. Luma takes its part of that as far as
the limits below allow, and then gains `tone * luma * (1 - luma)`. Colour takes the rest, which fades out
towards white.

A graph makes a pass over the frame for each operator. So all that can be is worked out on the cells, as
`Terms`, and as little as can be on three channels.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from unhaze.picture.arrays import Array, namespace, size_of
from unhaze.picture.colour import LUMA, weighted
from unhaze.picture.maps import Maps

# The share of its way to black, and to white, that a pixel may be moved.
TOE, SHOULDER = 0.8, 0.6
# A pixel may be dimmed by this many times its distance from white. So white stays white.
WHITE = 4.0
# Colour changes less and less within 1 / FADE of white.
FADE = 8.0
# A luma's `room` is its distance from white. Its new room is written as `_KEPT * room * (1 + more)`. Each
# limit is then a constant, of `more` for the shoulder and for white, and of `room * more` for the toe.
_KEPT = 1 - TOE
_LEAST_MORE, _UNMOVED, _MOST_MORE = (share / _KEPT - 1 for share in (1 - SHOULDER, 1, 1 + WHITE))
# Room is divided by, so some is added: next to nothing, or to save a pass, more than luma's rounding.
_TINY, _PAST_WHITE = 1e-12, 1 + 2.0**-20


class Line(NamedTuple):
    """The change of each pixel: `gain` times itself, and all the `offsets`."""

    gain: Array
    offsets: tuple[Array, ...]

    def change(self, rgb: Array) -> Array:
        change = rgb * self.gain
        for offset in self.offsets:
            change += offset  # In place, since a frame of floats is slow to allocate.
        return change

    def result(self, rgb: Array) -> Array:
        return Line(self.gain + 1, self.offsets).change(rgb)

    def scaled(self, by: Array) -> "Line":
        return Line(self.gain * by, tuple(offset * by for offset in self.offsets))


class Terms(NamedTuple):
    """Maps at one strength, for pixels that run from 0 to `white`. The first four may vary by place."""

    # Plain maps have only these two. With limits they are colour's, and are yet to be multiplied by the room,
    # up to that at which colour starts to fade.
    gain: Array
    offset: Array
    # The maps ask for a `more` of `slope + level / room`.
    slope: Array = None
    level: Array = None
    # What the strength and the tone make of `room * (1 + more)`: factors of it and of its square.
    curve: tuple[Array, Array] | None = None
    strength: Array = None
    shares: Sequence[float] = LUMA  # of the channels in luma
    white: float = 1

    def resized(self, resize: Callable[[Array], Array]) -> "Terms":
        gain, offset, slope, level = (
            part if part is None or size_of(part) == (1, 1) else resize(part) for part in self[:4]
        )
        return self._replace(gain=gain, offset=offset, slope=slope, level=level)

    def line(self, rgb: Array) -> Line:
        """For pixels of the terms' size. It changes no bit of white, nor of any pixel with maps of zeros."""
        if not self.curve:
            return Line(self.gain, (self.offset,))
        luma = weighted(rgb, self.shares)
        room, step = self._room_and_step(luma)
        gain, offset = self._faded(room)
        return Line(gain, (offset, step - luma * gain))

    def line_in_range(self, rgb: Array, added: float = 0) -> Line:
        """The same but for rounding, and less work, if no pixel is past black or white."""
        if not self.curve:
            return Line(self.gain, (self.offset + added,))
        luma = weighted(rgb, self.shares)
        gain, offset = self._faded(room := self.white * _PAST_WHITE - luma)
        new = self._from_white(room, self.level / room) + (self.strength * self.white + added)
        return Line(gain, (offset, new - luma * (gain + self.strength)))

    def change_of_grey(self, luma: Array) -> Array:
        return self._room_and_step(luma)[1] if self.curve else self.line(luma).change(luma)

    def _faded(self, room: Array) -> tuple[Array, Array]:
        fade = namespace(room).clip(room, 0.0, self.white / FADE)
        return self.gain * fade, self.offset * fade

    def _room_and_step(self, luma: Array) -> tuple[Array, Array]:
        """The limits go by the nearest luma in range, and what is asked by the real one."""
        within = namespace(luma).clip(luma, 0, self.white)
        room, level = self.white - within, self.level + (_UNMOVED - self.slope) * (luma - within)
        new = self._from_white(room, level / (room + _TINY))
        return room, new + room * (1 + _UNMOVED) * (self.strength * _KEPT)

    def _from_white(self, room: Array, level_over_room: Array) -> Array:
        """The new luma less white, times the strength."""
        assert self.curve
        xp, (linear, square) = namespace(room), self.curve
        more = xp.clip(level_over_room + self.slope, _LEAST_MORE, _MOST_MORE)
        new = xp.clip(room * more, 0.0, self.white * _UNMOVED) + room
        return (new * square + linear) * new


def terms_of(maps: Maps, strength: Array = 1.0, shares: Sequence[float] = LUMA, white: float = 1) -> Terms:
    """`strength` is one number for each picture."""
    if maps.tone is None:
        return Terms(maps.gain * strength, maps.offset * (strength * white))
    gain, offset = (maps.gain + maps.luma_gain) / _KEPT, weighted(maps.offset, shares)
    tone = maps.tone * (strength * _KEPT)
    return Terms(
        gain=maps.gain * (strength * FADE / white),
        offset=(maps.offset - offset) * (strength * FADE),
        slope=gain + _UNMOVED,
        level=(gain + offset / _KEPT) * -white,
        curve=(tone - strength * _KEPT, tone * (-_KEPT / white)),
        strength=strength,
        shares=shares,
        white=white,
    )


def change_of(rgb: Array, maps: Maps) -> Array:
    """What is added to each pixel at full strength, by maps of the same size."""
    return terms_of(maps).line(rgb).change(rgb)
