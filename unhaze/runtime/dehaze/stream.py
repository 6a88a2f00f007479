"""One stream's way through the picture path: when to estimate, and which maps each frame gets."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.info import Size, check_strength
from unhaze.picture.frames.frame import Floats, Frame
from unhaze.runtime.dehaze.controls import Defog, Regions
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.maps import Maps
from unhaze.runtime.dehaze.overlays import Overlay, follow_overlay
from unhaze.runtime.dehaze.regions import mask_of
from unhaze.runtime.dehaze.scene import Effect, Scene, is_cut, is_grey, thumbnail_of
from unhaze.runtime.dehaze.staleness import Basis, trust

log = logging.getLogger(__name__)

CPU_ESTIMATES_PER_SECOND = 8
MOST_BYTES_HELD = 128 << 20  # of frames that wait for the next estimate


@dataclass(frozen=True, eq=False)
class AnalysedFrame:
    """A frame as `StreamDehazer.observe` saw it."""

    frame: Frame
    scene: Scene  # a new one at each cut and each change of format, of bars or of regions
    thumbnail: Floats  # without the regions
    due: bool  # for an estimate: by `every`, or because the scene is new
    overlay: Overlay | None
    working_size: Size
    manual: bool

    @cached_property
    def subject(self) -> Frame:
        """What the maps are to be estimated from."""
        return self.overlay.hide(self.frame, self.working_size) if self.overlay else self.frame

    @cached_property
    def view(self) -> Floats:
        """The thumbnail of what the maps apply to."""
        return self.overlay.thumbnail(self.frame) if self.overlay else self.thumbnail

    @property
    def is_grey(self) -> bool:
        return is_grey(self.thumbnail)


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
    ) -> None:
        self.corrector = corrector
        self.strength, self.defog, self.regions = strength, defog, regions  # Any thread may change these.
        self.haze = 0.0  # the latest scene's
        self.estimates = 0
        self.bad_estimates = 0  # those that were not finite
        self.frames_passed_through = 0  # because of a bad estimate
        self._guided = corrector.mode == "guided"
        self.pace(every)
        self._lock = threading.Lock()
        self._last: AnalysedFrame | None = None
        self._due_time = 0.0
        self._since_due = 0
        self._latest: tuple[Effect, Basis] | None = None  # of any scene
        self._failing = False
        self._blind: tuple[object, Overlay | None] = (), None  # what it is for; the regions
        self._held: deque[AnalysedFrame] = deque()

    def pace(self, every: int | None) -> None:
        """Estimate on every Nth frame, or as suits the device."""
        self._every = every or (1 if self.corrector.backend.on_gpu else None) if self._guided else 1

    def twin(self) -> "StreamDehazer":
        """One with the same settings, for another stream."""
        return StreamDehazer(
            self.corrector, strength=self.strength, every=self._every, defog=self.defog, regions=self.regions
        )

    @property
    def strength(self) -> float:
        return self._strength

    @strength.setter
    def strength(self, value: float) -> None:
        self._strength = check_strength(value)

    @property
    def view(self) -> Floats | None:
        """The thumbnail that `haze` was read from, if the latest estimate gave a reading."""
        last, latest = self._last, self._latest
        is_hidden = last and last.overlay and last.overlay.leaves_nothing
        return latest[1].thumbnail if latest and not (self._failing or is_hidden) else None

    @property
    def overlay(self) -> Overlay | None:
        """That of the latest frame."""
        return last.overlay if (last := self._last) else None

    def process(self, frame: Frame) -> Frame:
        return self.render(self._observe_and_estimate(frame))

    def process_all(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Frame]]:
        """Each frame with its dehazed twin. Frames wait for the next estimate, so the maps do not lag."""
        for frame in frames:
            yield from self.push(frame)
        yield from self.release()

    def push(self, frame: Frame) -> Iterator[tuple[Frame, Frame]]:
        """One step of `process_all`: the pairs that are ready once this frame has come."""
        self._held.append(analysed := self._observe_and_estimate(frame))
        return self.release(0 if analysed.due else MOST_BYTES_HELD // sum(p.nbytes for p in frame.planes))

    def release(self, keep: int = 0) -> Iterator[tuple[Frame, Frame]]:
        """The frames that wait, except for the last `keep`."""
        while len(self._held) > keep:
            yield self._held[0].frame, self.render(self._held.popleft())

    def reset(self) -> None:
        """Take the next frame for the start of a new scene."""
        self._last = None

    def close_scene(self) -> None:
        """Forget all pictures and maps, but not the counts."""
        self._last = self._latest = None
        self._blind = (), None

    def observe(self, frame: Frame) -> AnalysedFrame:
        blind, manual, backend = self._blind_for(frame), self.defog == "manual", self.corrector.backend
        thumbnail, last = blind.thumbnail(frame) if blind else thumbnail_of(frame), self._last
        self._since_due += 1
        if not last or _format(last.frame) != _format(frame) or is_cut(last.thumbnail, thumbnail):
            last = None
        due, overlay = not last or last.manual != manual or self._is_due(frame.time), blind
        if self._guided:
            overlay = follow_overlay(last.overlay if last else blind, blind, frame, search=due)
        if last and _window(last.overlay, frame) == _window(overlay, frame):
            scene = last.scene
        else:
            scene, due = Scene(smooth=self._guided, clear_below=backend.info.usage.clear_below), True
        if overlay and overlay.leaves_nothing:
            due, self.haze, self._latest = False, 0.0, None
        size = backend.working_size if self._guided else frame.size
        self._last = AnalysedFrame(frame, scene, thumbnail, due, overlay, size, manual)
        if self._last.due:
            self._due_time, self._since_due = frame.time, 0
        return self._last

    def update(self, analysed: AnalysedFrame, maps: Maps) -> None:
        """Take in the maps that were estimated from an analysed frame's `subject`."""
        self.estimates += 1
        if not maps.finite:
            if not self.bad_estimates:
                log.warning("the network returned NaN; such frames pass through as they are")
            self.bad_estimates += 1
            self._failing = True
            return
        if analysed.is_grey:
            maps = maps.without_tint()
        basis = Basis(analysed.view, analysed.frame.time)
        with self._lock:
            self._latest = analysed.scene.add(maps, *basis, manual=analysed.manual), basis
        self._failing = False
        self.haze = analysed.scene.haze

    def render(self, analysed: AnalysedFrame) -> Frame:
        """The frame, dehazed. It is the same object if there is nothing to apply."""
        frame, overlay = analysed.frame, analysed.overlay
        if not (effect := self.effect_for(analysed)):
            return frame
        maps = effect.maps.at_strength(effect.scale)
        if overlay:
            return overlay.restore(frame, self.corrector.apply(maps, overlay.crop(frame)))
        return self.corrector.apply(maps, frame)

    def effect_for(self, analysed: AnalysedFrame) -> Effect | None:
        """What `render` applies, with the strength as its scale, for a caller that applies it by itself."""
        frame, overlay = analysed.frame, analysed.overlay
        with self._lock:
            effect, latest = analysed.scene.show(frame.time), self._latest
            basis = analysed.scene.basis
        if self.defog == "off" or (overlay and overlay.leaves_nothing):
            return None
        if self._failing:
            self.frames_passed_through += 1
            return None
        if effect is None and latest and self._guided:
            # A camera does not wait for a new scene's estimate, and its haze must not flash back meanwhile.
            effect, basis = Effect(latest[0].maps.flattened(), latest[0].scale), latest[1]
        if effect is None or not (strength := self.strength * effect.scale):
            return None
        if self._guided and basis and basis.thumbnail is not analysed.view:
            strength = min(strength, trust(effect.maps, basis, Basis(analysed.view, frame.time)))
        # The maps may still hold the tint of colour frames, when a camera switches to infrared.
        return Effect(effect.maps.without_tint() if analysed.is_grey else effect.maps, strength)

    def _observe_and_estimate(self, frame: Frame) -> AnalysedFrame:
        analysed = self.observe(frame)
        if analysed.due:
            self.update(analysed, self.corrector.estimate([analysed.subject])[0])
        return analysed

    def _blind_for(self, frame: Frame) -> Overlay | None:
        regions = self.regions
        if self._blind[0] != (purpose := regions and (regions, _format(frame))):
            blind = Overlay(frame, None, mask_of(regions, frame), crops=self._guided) if regions else None
            self._blind, self._last = (purpose, blind), None
        return self._blind[1]

    def _is_due(self, time: float) -> bool:
        if self._every:
            return self._since_due >= self._every
        return not 0 <= time - self._due_time < 1 / CPU_ESTIMATES_PER_SECOND - 1e-6


def dehaze_still(corrector: Corrector, frame: Frame, name: object, strength: float = 1.0) -> Frame:
    """A picture on its own. Errors start with `name`. Unlike a video's frame, it may not pass through."""
    dehazer = StreamDehazer(corrector, strength=strength)
    analysed = dehazer.observe(frame)
    try:
        (maps,) = corrector.estimate([analysed.subject])
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    check_finite(maps, name)
    dehazer.update(analysed, maps)
    return dehazer.render(analysed)


def check_finite(maps: Maps, name: object) -> None:
    if not maps.finite:
        raise UnhazeError(f"{name}: the network returned NaN; check the model with `unhaze compare`")


def _window(overlay: Overlay | None, frame: Frame) -> tuple[int, ...]:
    return overlay.window if overlay else (0, 0, *frame.size)


def _format(frame: Frame) -> tuple[object, ...]:
    return frame.planes[0].shape, frame.planes[0].dtype, frame.colour
