"""One stream as the outside sees it: the statistics file, the metrics and the browser view."""

from collections.abc import Callable

from unhaze.picture.frames.frame import Frame
from unhaze.runtime.dehaze.controls import Controls
from unhaze.runtime.dehaze.stream import StreamDehazer
from unhaze.runtime.status.fog import FogRecord
from unhaze.runtime.status.statistics import Meter, OutputReport, State, StreamReport


class StreamStatus:
    """The pipeline only counts and swaps references here, so no viewer can hold it up."""

    def __init__(self, name: str, source: str, dehazer: StreamDehazer, timeout: float) -> None:
        self.name, self.source = name, source
        self.timeout = timeout
        self.dehazer = dehazer
        self.meter = Meter()
        self.state: State = "connecting"
        self.reason = ""
        self.outputs: list[Callable[[], OutputReport]] = []
        self.latest: tuple[Frame, Frame] | None = None  # before, after
        self.is_file = self.piped = False
        self.fog: FogRecord | None = None  # while it has an alarm
        self._controls = Controls(
            strength=dehazer.strength, defog=dehazer.defog, regions=dehazer.regions, denoise=dehazer.denoise
        )

    @property
    def controls(self) -> Controls:
        return self._controls

    @controls.setter
    def controls(self, controls: Controls) -> None:
        """While it runs, go through `Registry.adjust`."""
        self._controls, dehazer = controls, self.dehazer
        dehazer.strength, dehazer.defog, dehazer.regions = controls.strength, controls.defog, controls.regions
        dehazer.denoise = controls.denoise

    def start_over(self, state: State) -> None:
        """For a camera that is not running. Its counts carry on."""
        self.state, self.reason, self.outputs = state, "", []
        self.release()

    def frame_out(self, before: Frame, after: Frame, latency: float) -> None:
        self.latest = before, after
        self.meter.frame_out(latency)

    def release(self) -> None:
        """Let go of its pictures once it has ended, or a long batch would hold some of each file."""
        self.latest = None
        self.dehazer.reset()

    @property
    def has_frames(self) -> bool:
        return self.state == "live" and self.meter.idle_seconds() <= self.timeout

    @property
    def reading(self) -> float | None:
        """The haze at present, or None if there is no picture that tells it."""
        if not self.has_frames or self.dehazer.view is None:
            return None
        return fog.reading if (fog := self.fog) else round(self.dehazer.haze, 3)

    def problem(self) -> str | None:
        """Why frames are not getting from the source to every output, if they are not."""
        if self.state in ("finished", "skipped", "disabled"):
            return None
        if self.state != "live":
            return f"{self.state}: {self.reason}" if self.reason else self.state
        if not self.has_frames:
            return "frames have stopped"
        failing = [report.output for output in self.outputs if (report := output()).state == "failing"]
        return f"cannot write to {', '.join(failing)}" if failing else None

    def report(self) -> StreamReport:
        return StreamReport(
            name=self.name,
            source=self.source,
            state=self.state,
            **self.meter.counts(),
            frames_passed_through=self.dehazer.frames_passed_through,
            estimates=self.dehazer.estimates,
            haze=round(self.dehazer.haze, 3),
            fog=fog.state if (fog := self.fog) else None,
            fps=round(self.meter.mean_fps(), 2),
            latency_ms=self.meter.percentiles(),
            outputs=tuple(output() for output in self.outputs),
        )
