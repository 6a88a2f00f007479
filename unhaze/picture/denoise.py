"""Takes back over time the noise that the gain brought out, where nothing moves.

A corrected frame is drawn towards the one that was shown before it. Motion is judged in blocks, in which
noise averages out and a faint figure does not.
"""

from typing import Any, NamedTuple

import numpy as np

from unhaze.base.info import Size
from unhaze.picture.arrays import PICTURE, Array, arange, choose, namespace, size_of
from unhaze.picture.smoothing import Effect, ramp

# In 8-bit levels of the input. A block's shift is its mean change, and its spread that of its pixels' own.
# As a picture's typical ones rise through these, it is no longer noise, but faint detail that moves.
MOST_SHIFT, MOST_SPREAD = (0.55, 0.85), (1.4, 2.0)
LEAST_NOISE = 0.1
# A block starts to count as moving, and surely moves, at these multiples of a typical shift, or spread.
SHIFTED, SPREAD = (4.5, 6.5), (2.2, 3.2)
# Where something has just moved, a shift counts for this much more. So a faint walker is not lost midway.
WARY = 0.8
# Between these shares of moving blocks it may be the camera that moves.
CAMERA_MOVES = (0.06, 0.2)
# Then a typical block says nothing of the noise. With these in its place, only blank fog is held.
PANNING_SHIFT, PANNING_SPREAD = 0.25, 0.5
# A pixel that changes by this many typical spreads is held in full, and one at twice that not at all.
HELD = 5.0
MOST_WEIGHT = 0.91


class Denoiser:
    """The steps that touch every pixel. A subclass takes another kind of picture, to the same result."""

    def keep(self, picture: Any) -> Any:
        """What to remember of a picture that has none before it."""
        return picture

    def compare(self, picture: Any, before: Any, block: Size) -> tuple[Array, Array]:
        """Each whole block's shift and spread."""
        xp, (width, height) = namespace(picture), size_of(picture)
        blocks = Size(width // block.width, height // block.height)
        change = (picture - before)[:, :, : blocks.height * block.height, : blocks.width * block.width]
        return xp.shrink(xp.mean(change, (1,)), blocks), xp.shrink(xp.mean(abs(change), (1,)), blocks)

    def hold(self, picture: Any, before: Any, weight: Array, limit: Array, block: Size) -> Any:
        """Each value goes its block's `weight` of the way back, unless it changed by more than `limit`.

        The result is what to remember. A subclass may make it in the place of `before`.
        """
        xp, change = namespace(picture), picture - before
        columns, rows = (
            np.minimum(arange(side) // step, count - 1)
            for side, step, count in zip(size_of(picture), block, size_of(weight), strict=True)
        )
        weight, limit = (xp.take(xp.take(blocks, columns, 3), rows, 2) for blocks in (weight, limit))
        reach = xp.maximum(limit * 2 - abs(change), 0)
        return picture - xp.maximum(xp.minimum(change, reach), -reach) * weight


class Memory(NamedTuple):
    """What one frame leaves for the next."""

    picture: Any
    moving: Array = 0.0  # for each block, from 0 to 1


class NoiseFilter:
    """One frame's turn. What applies the effect calls it, and its `after` is the next frame's `before`."""

    def __init__(self, effect: Effect, before: Memory | None, usable: Array) -> None:
        self._effect, self._before, self._usable = effect, before, usable
        self.after: Memory | None = None

    def __call__(self, denoiser: Denoiser, picture: Any, size: Size) -> Any:
        side, before = 8 + 8 * (size.width * size.height > 1280 * 720), self._before
        if before and min(map(int, size)) >= int(side):
            shift, spread = denoiser.compare(picture, before.picture, block := Size(side, side))
            xp, (maps, strength) = namespace(shift), self._effect
            gain = xp.enlarge(maps.contrast() * strength + (1 - strength), size_of(shift))
            weight, limit, moving = _weigh(shift, spread, gain, before.moving)
            self.after = Memory(
                denoiser.hold(picture, before.picture, weight * xp.asarray(self._usable), limit, block),
                moving,
            )
        else:
            self.after = Memory(denoiser.keep(picture))
        return self.after.picture


def _weigh(shift: Array, spread: Array, gain: Array, moved: Array) -> tuple[Array, Array, Array]:
    """The weight and the limit of each block, and whether it or one beside it moves."""
    xp, to_input = namespace(shift), 255 / gain
    shift, spread = abs(shift) * to_input, spread * to_input
    usual_shift, usual_spread = _typical(shift), _typical(spread)
    shift = shift * (moved * WARY + 1)

    def moves(usual_shift: Array, usual_spread: Array) -> Array:
        return xp.clip(
            xp.maximum(_past(shift, usual_shift, *SHIFTED), _past(spread, usual_spread, *SPREAD)), 0, 1
        )

    own = moves(usual_shift, usual_spread)
    panning = xp.maximum(ramp(usual_shift, *MOST_SHIFT), ramp(usual_spread, *MOST_SPREAD))
    panning = xp.maximum(panning, ramp(xp.mean(own, PICTURE), *CAMERA_MOVES))
    usual_shift = usual_shift - xp.maximum(usual_shift - PANNING_SHIFT, 0) * panning
    usual_spread = usual_spread - xp.maximum(usual_spread - PANNING_SPREAD, 0) * panning
    moving = xp.dilate(choose(panning > 0, lambda: moves(usual_shift, usual_spread), lambda: own), 1, 1, 1, 1)
    # The square of the gain would leave the input's own noise, were that not alike from frame to frame.
    weight = xp.clip(1 - 2 / (gain * gain * gain + 1), 0.0, MOST_WEIGHT)
    return weight * (1 - moving), gain * (usual_spread * (HELD / 255)), moving * (1 - panning)


def _past(values: Array, unit: Array, start: float, end: float) -> Array:
    """The `ramp` of values in that unit, before it is clipped."""
    return values / (unit * (end - start)) - start / (end - start)


def _typical(values: Array) -> Array:
    """A mean that what moves cannot raise by much."""
    xp = namespace(values)
    rough = xp.mean(xp.clip(values, 0.0, MOST_SPREAD[1] * 2), PICTURE)
    return xp.maximum(xp.mean(xp.minimum(values, rough * 2), PICTURE), LEAST_NOISE)
