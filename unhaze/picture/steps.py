"""A frame's way through the picture, as functions of one state: observe, update, show.

`dehaze` takes the three in turn. A camera takes them apart, since its estimates come from another thread.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from unhaze.base.info import ModelInfo, Size
from unhaze.picture.arrays import Array, choose, namespace
from unhaze.picture.colour import is_grey
from unhaze.picture.denoise import Memory, NoiseFilter
from unhaze.picture.maps import Maps, fit, from_cells, residual
from unhaze.picture.overlays import Overlay, regions_overlay, search
from unhaze.picture.pixels import Pixels
from unhaze.picture.smoothing import Average, Effect, Glide, first_average, is_cut, next_average
from unhaze.picture.staleness import trusted
from unhaze.picture.watch import Watch


class Settings(NamedTuple):
    # None is native mode: the network sees every pixel, and its maps suit no other frame.
    working_size: Size | None
    clear_below: float
    strength: Array = 1.0
    manual: bool = False
    denoise: bool = True


class View(NamedTuple):
    """What `observe` saw of a frame."""

    scene: Array  # a number that changes at each cut, and when bars do
    time: Array  # seconds
    thumbnail: Array
    is_grey: Array
    overlay: Overlay


class History(NamedTuple):
    """The estimates of one scene."""

    view: View  # that of the latest
    haze: Array
    average: Average
    glide: Glide


class Shown(NamedTuple):
    """The latest frame that was shown."""

    view: View | None = None
    memory: Memory | None = None


class Schedule(NamedTuple):
    """When an estimate was last due, for a stream that does not estimate on every frame."""

    time: float = 0.0
    frames_since: int = 0
    manual: bool = False


class State(NamedTuple):
    """All that is remembered between frames. An old one stays valid, but for the picture in its `shown`."""

    scene: Array = 0
    regions: Overlay | None = None  # the overlay of a frame with nothing drawn
    view: View | None = None  # of the latest frame
    history: History | None = None
    failed: Array = False  # whether the latest estimate was not finite
    shown: Shown = Shown()
    schedule: Schedule = Schedule()
    watch: Watch | None = None
    format: Hashable = None  # of the frames and their regions, as `restart` was told it
    all_covered: bool = False  # by the regions, so that there is nothing to estimate


def restart(
    state: State, pixels: Pixels, settings: Settings, regions: Array | None = None, format: Hashable = None
) -> State:
    """Begin a scene, for frames of another size or with other regions. The old maps bridge its start."""
    size, crops = settings.working_size or pixels.size, settings.working_size is not None
    overlay = regions_overlay(pixels, regions, size, crops)
    all_covered = regions is not None and bool(regions.all())
    return state._replace(regions=overlay, view=None, format=format, all_covered=all_covered)


def observe(state: State, pixels: Pixels, time: Array, settings: Settings, due: bool = True) -> State:
    """Follow cuts and the overlay. Drawn black is looked for at a cut, and when a search is `due`."""
    state = state if state.regions else restart(state, pixels, settings)
    regions, last, size = state.regions, state.view, settings.working_size
    assert regions

    def searched(known: Overlay) -> Overlay:
        return search(known, regions, pixels, size) if size else known

    if last is None:
        overlay = searched(regions)
        scene, thumbnail = state.scene + 1, overlay.thumbnail(pixels)
    else:
        thumbnail = last.overlay.thumbnail(pixels)
        cut = is_cut(last.thumbnail, thumbnail)
        lost = cut | last.overlay.is_gone(pixels)
        known = choose(lost, lambda: regions, lambda: last.overlay)
        overlay = choose(lost | due, lambda: searched(known), lambda: known)
        if overlay is not last.overlay:
            thumbnail = overlay.thumbnail(pixels)
            moved = sum(abs(old - new) for old, new in zip(last.overlay.window, overlay.window, strict=True))
            cut = cut | (moved > 0)
        scene = choose(cut, lambda: state.scene + 1, lambda: state.scene)
    return state._replace(scene=scene, view=View(scene, time, thumbnail, is_grey(thumbnail), overlay))


def update(state: State, view: View, maps: Maps, settings: Settings) -> State:
    """Take in the maps that were estimated from a view. Maps that are not finite are passed over."""
    xp, old = namespace(view.thumbnail), state.history
    given = maps.each(xp.asarray)
    finite = given.is_finite()
    usable = choose(finite, lambda: given, lambda: given.each(lambda part: xp.where(finite, part, 0)))
    new = first_average(choose(view.is_grey, usable.without_tint, lambda: usable), view.thumbnail)

    def history(average: Average, glide: Callable[[Effect], Glide]) -> History:
        effect = average.effect(haze := average.haze, settings.clear_below, settings.manual)
        return History(view, haze, average, glide(effect))

    def afresh() -> History:
        return history(new, lambda effect: Glide(effect, effect, xp.asarray(0), xp.asarray(0)))

    def added() -> History | None:
        if old is None or settings.working_size is None:
            return afresh()
        last = state.shown.view or old.view
        elapsed, shown = xp.asarray(view.time - old.view.time), xp.asarray(last.time - view.time)
        return choose(
            _is_same(view.scene, old.view.scene) & (elapsed > 0),
            lambda: history(
                next_average(old.average, new, elapsed), lambda effect: old.glide.then(effect, elapsed, shown)
            ),
            afresh,
        )

    return state._replace(history=choose(finite, added, lambda: old), failed=~finite)


def _effect_for(state: State, view: View, settings: Settings) -> Effect | None:
    """What to apply to a view's frame. It is None until there has been an estimate."""
    xp, history = namespace(view.thumbnail), state.history
    if history is None:
        return None
    age = xp.asarray(view.time - history.view.time)
    latest, guided = history.glide.end, bool(settings.working_size)
    maps, opening = choose(
        _is_same(view.scene, history.view.scene),
        lambda: history.glide.at(age),
        # A camera does not wait for a new scene's estimate, and its haze must not flash back meanwhile.
        lambda: Effect(latest.maps.flattened(), latest.strength * guided),
    )
    # The maps may still hold the tint of colour frames, when a camera switches to infrared.
    maps = choose(view.is_grey, maps.without_tint, lambda: maps)
    effect = Effect(maps, xp.where(state.failed, 0, opening * settings.strength))
    if not guided or history.view is view:
        return effect
    return choose(
        effect.strength > 0,
        lambda: trusted(effect, history.view.thumbnail, view.thumbnail, age),
        lambda: effect,
    )


def show(state: State, view: View, pixels: Pixels, settings: Settings) -> tuple[Shown, Any]:
    """The state's next `shown`, and a view's frames dehazed. Those are None if there is nothing to apply."""
    effect, last = _effect_for(state, view, settings), state.shown
    if effect is None or pixels.xp.decided(effect.strength > 0) is False:
        return Shown(view), None
    filter = None
    if settings.denoise and settings.working_size:
        before = last.view or view
        goes_on = _is_same(view.scene, before.scene)
        # Colour may not linger when a camera switches to infrared.
        usable = (~view.is_grey | before.is_grey) & goes_on
        filter = NoiseFilter(effect, None if goes_on is False else last.memory, usable)
    result = pixels.apply(effect, view.overlay.window, view.overlay.covered, filter)
    return Shown(view, filter.after if filter else None), result


def dehaze(
    state: State, pixels: Pixels, time: Array, estimate: Callable[[Array], Maps], settings: Settings
) -> tuple[State, Array, Array]:
    """The next state, the frames and their reading. If `estimate` fails, they pass and read NaN."""
    xp, state = pixels.xp, observe(state, pixels, time, settings)
    view = state.view
    assert view
    maps = estimate(view.overlay.hide(pixels, settings.working_size or pixels.size))
    state = update(state, view, maps, settings)
    shown, clear = show(state, view, pixels, settings)
    haze = xp.where(state.failed, math.nan, state.history.haze if state.history else 0)
    return state._replace(shown=shown), pixels.finished(clear), haze


def dehaze_alone(rgb: Array, network: Callable[[Array], Array], info: ModelInfo) -> tuple[Array, Array]:
    """Pictures with no past, and their reading. The arguments are those of `as_built`."""
    return dehaze(State(), Pixels(rgb), 0.0, *as_built(network, info))[1:]


def as_built(network: Callable[[Array], Array], info: ModelInfo) -> tuple[Callable[[Array], Maps], Settings]:
    """The last two arguments of `dehaze`, for the whole-frame graph that `info` describes.

    `network` gives its maps if `info.runs_on_maps`, and otherwise its picture.
    """
    assert info.graph
    usage, guided = info.usage, info.usage.mode == "guided"

    def estimate(hazy: Array) -> Maps:
        if info.runs_on_maps:
            return from_cells(network(hazy))
        return fit(hazy, network(hazy), usage.radius, usage.eps) if guided else residual(hazy, network(hazy))

    return estimate, Settings(info.graph.size if guided else None, usage.clear_below)


def _is_same(scene: Array, other: Array) -> Array:
    return abs(scene - other) < 0.5
