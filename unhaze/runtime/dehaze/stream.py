"""One stream's way through the picture: when to estimate, which frames wait for that, and the counts."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.info import check_strength
from unhaze.picture import steps
from unhaze.picture.accelerators.host import FramePixels
from unhaze.picture.frames.frame import Frame
from unhaze.picture.frames.regions import Regions, mask_of
from unhaze.picture.maps import Maps
from unhaze.picture.pixels import Pixels
from unhaze.picture.steps import Schedule, Settings, Shown, State, View
from unhaze.picture.watch import watched
from unhaze.runtime.dehaze.controls import Defog
from unhaze.runtime.dehaze.correctors import Corrector, Subject

log = logging.getLogger(__name__)

CPU_ESTIMATES_PER_SECOND = 8
MOST_BYTES_HELD = 128 << 20  # of frames that wait for the next estimate


@dataclass(frozen=True, eq=False)
class AnalysedFrame:
    """A frame as `StreamDehazer.observe` saw it."""

    frame: Any  # a `Frame`, or the caller's tensor
    pixels: Pixels
    view: View
    due: bool  # for an estimate: by `every`, or because the scene is new
    settings: Settings

    @cached_property
    def subject(self) -> Subject:
        overlay, pixels = self.view.overlay, self.pixels
        if isinstance(pixels, FramePixels) and not overlay.has_masks:
            return pixels.crop(overlay.window)  # for the corrector to shrink, which it may do on a GPU
        return overlay.hide(pixels, self.settings.working_size or pixels.size)


class StreamDehazer:
    """Dehazes the frames of one stream, in order.

    `process` gives each frame back at once, and `process_all` looks ahead. A live stream instead calls
    `observe` and `render` for each frame, while another thread hands its estimates to `update`.
    """

    def __init__(
        self,
        corrector: Corrector,
        *,
        strength: float = 1.0,
        every: int | None = None,
        defog: Defog = "auto",
        regions: Regions = (),
        denoise: bool = True,
    ) -> None:
        self.corrector = corrector
        # Any thread may change these.
        self.strength, self.defog, self.regions, self.denoise = strength, defog, regions, denoise
        self.state = State()
        self.haze = 0.0  # the latest scene's
        self.estimates = 0
        self.bad_estimates = 0  # those that were not finite
        self.frames_passed_through = 0  # because of a bad estimate
        self.pace(every)
        self._lock = threading.Lock()
        self._held: deque[tuple[AnalysedFrame, State | None]] = deque()

    def pace(self, every: int | None) -> None:
        """Estimate on every Nth frame, or as suits the device."""
        guided, on_gpu = self.corrector.mode == "guided", self.corrector.backend.on_gpu
        self._every = every or (1 if on_gpu else None) if guided else 1

    def twin(self) -> "StreamDehazer":
        """One with the same settings, for another stream."""
        return StreamDehazer(
            self.corrector,
            strength=self.strength,
            every=self._every,
            defog=self.defog,
            regions=self.regions,
            denoise=self.denoise,
        )

    @property
    def strength(self) -> float:
        return self._strength

    @strength.setter
    def strength(self, value: float) -> None:
        self._strength = check_strength(value)

    @property
    def view(self) -> View | None:
        """What `haze` was read from, if the latest estimate gave a reading."""
        state = self.state
        return state.history.view if state.history and not (state.failed or state.all_covered) else None

    def process(self, frame: Frame) -> Frame:
        return self.render(self.estimated(self.observe(frame)))

    def process_all(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Frame]]:
        """Each frame with its dehazed twin. Frames wait for the next estimate, so the maps do not lag."""
        for frame in frames:
            yield from self.push(frame)
        yield from self.release()

    def push(self, frame: Frame) -> Iterator[tuple[Frame, Frame]]:
        """One step of `process_all`: the pairs that are ready once this frame has come."""
        before = self.state
        analysed = self.estimated(self.observe(frame))
        if analysed.view.scene != before.scene:  # The frames that wait keep the maps of their own scene.
            self._held = deque((held, state or before) for held, state in self._held)
        self._held.append((analysed, None))
        return self.release(0 if analysed.due else MOST_BYTES_HELD // sum(p.nbytes for p in frame.planes))

    def release(self, keep: int = 0) -> Iterator[tuple[Frame, Frame]]:
        """The frames that wait, except for the last `keep`."""
        while len(self._held) > keep:
            analysed, state = self._held.popleft()
            yield analysed.frame, self.render(analysed, state)

    def reset(self) -> None:
        """Forget all pictures and maps, but not the counts."""
        with self._lock:
            self.state = State(self.state.scene + 1)

    def observe(self, frame: Frame, time: float | None = None) -> AnalysedFrame:
        """`time` stands in for the frame's own."""
        pixels = FramePixels(frame, self.corrector.apply)
        self.prepare(pixels, frame)
        return self.observe_pixels(pixels, frame.time if time is None else time, frame)

    def prepare(self, pixels: Pixels, frame: Frame) -> None:
        """Begin a scene if the regions or the format have changed. Of `frame`, only the format is read."""
        regions = self.regions
        format = frame.size, frame.layout, frame.colour, regions
        if format != self.state.format:
            mask = mask_of(regions, frame)[None, None] if regions else None
            with self._lock:
                self.state = steps.restart(self.state, pixels, self.corrector.settings, mask, format)
            self.haze = 0.0 if self.state.all_covered else self.haze

    def observe_pixels(self, pixels: Pixels, time: float, frame: object) -> AnalysedFrame:
        """`observe` for any kind of array. Call `reset` when their size or device changes."""
        settings = self.corrector.settings._replace(manual=self.defog == "manual")
        before = self.state
        schedule = before.schedule._replace(frames_since=before.schedule.frames_since + 1)
        due = settings.manual != schedule.manual or self._is_due(schedule, time)
        watch, searches = before.watch, False
        if due and before.view and settings.working_size:
            watch, searches = watched(watch, pixels, before.view.overlay.drawn, time)
        after = steps.observe(before, pixels, time, settings, searches)
        if due := (due or after.scene != before.scene) and not before.all_covered:
            schedule = Schedule(time, 0, settings.manual)
        with self._lock:  # An estimate may have arrived meanwhile.
            self.state = self.state._replace(
                scene=after.scene, regions=after.regions, view=after.view, schedule=schedule, watch=watch
            )
        assert after.view
        return AnalysedFrame(frame, pixels, after.view, due, settings)

    def estimated(self, analysed: AnalysedFrame) -> AnalysedFrame:
        """The same frame, once it has the estimate that it was due."""
        if analysed.due:
            self.update(analysed, self.corrector.estimate([analysed.subject])[0])
        return analysed

    def update(self, analysed: AnalysedFrame, maps: Maps) -> None:
        """Take in the maps that were estimated from an analysed frame's `subject`."""
        self.estimates += 1
        with self._lock:
            history = self.state.history
            if history and analysed.view.scene < history.view.scene:
                return
            self.state = state = steps.update(self.state, analysed.view, maps, analysed.settings)
        if state.failed:
            if not self.bad_estimates:
                log.warning("the network returned NaN; such frames pass through as they are")
            self.bad_estimates += 1
        elif state.history:
            self.haze = state.history.haze.item()

    def render(self, analysed: AnalysedFrame, state: State | None = None) -> Any:
        """The frame dehazed, by the present state or another. With no effect, it is the same object."""
        shown, state = self.state.shown, state or self.state
        is_on = self.defog != "off" and not state.all_covered
        self.frames_passed_through += is_on and bool(state.failed)
        settings = analysed.settings._replace(strength=self.strength * is_on, denoise=self.denoise)
        shown, result = steps.show(state._replace(shown=shown), analysed.view, analysed.pixels, settings)
        with self._lock:
            self.state = self.state._replace(shown=shown)
        return analysed.frame if result is None else result

    def __getstate__(self) -> dict[str, Any]:
        """Whoever unpickles it gives it a corrector. A frame that is on a GPU cannot go with it."""
        shown = Shown(self.state.shown.view) if self.corrector.backend.on_gpu else self.state.shown
        return vars(self) | {"corrector": None, "_lock": None, "state": self.state._replace(shown=shown)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _lock=threading.Lock())

    def _is_due(self, schedule: Schedule, time: float) -> bool:
        if self._every:
            return schedule.frames_since >= self._every
        return not 0 <= time - schedule.time < 1 / CPU_ESTIMATES_PER_SECOND - 1e-6


def dehaze_still(corrector: Corrector, frame: Frame, name: object, strength: float = 1.0) -> Frame:
    """A picture on its own. Errors start with `name`."""
    dehazer = StreamDehazer(corrector, strength=strength, denoise=False)
    analysed = dehazer.observe(frame)
    try:
        (maps,) = corrector.estimate([analysed.subject])
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return render_still(dehazer, analysed, maps, name)


def render_still(dehazer: StreamDehazer, analysed: AnalysedFrame, maps: Maps, name: object) -> Any:
    """Unlike a video's frame, it may not pass through."""
    if not maps.is_finite():
        raise UnhazeError(f"{name}: the network returned NaN; check the model with `unhaze compare`")
    dehazer.update(analysed, maps)
    return dehazer.render(analysed)
