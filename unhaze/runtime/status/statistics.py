"""What happened to each stream: counted as it runs, and stored by `--stats-json`."""

import threading
import time
from bisect import bisect_left
from collections import Counter, deque
from itertools import accumulate
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from unhaze.base.documents import Document, Section

_CameraState = Literal["connecting", "live", "offline", "wrong login", "wrong path", "untrusted", "disabled"]
State = Literal[_CameraState, "finished", "interrupted", "incomplete", "failed", "skipped"]
_FogLevel = Literal["clear", "haze", "fog", "dense"]
FogState = Literal[_FogLevel, "dirty", "dark", "covered", "offline", "disabled", "unknown"]
FOG_LEVELS: tuple[FogState, ...] = get_args(_FogLevel)
ALARMS: tuple[FogState, ...] = ("fog", "dense")
Count = Literal["frames_in", "frames_out", "frames_dropped", "reconnects", "damaged_packets"]
# A file's name need not be UTF-8, but JSON must.
Label = Annotated[str, BeforeValidator(lambda text: text.encode(errors="replace").decode())]

# Upper bounds in seconds, 4% apart from 0.125 ms to 65 s, so that a year takes no more memory than a minute.
BUCKETS_PER_OCTAVE = 16
LATENCY_BOUNDS = [0.001 * 2 ** (step / BUCKETS_PER_OCTAVE) for step in range(-48, 257)]
RECENT_SECONDS = 3.0


class Latency(Section):
    """Milliseconds from the decoder's output to the encoder's. None before the first frame."""

    p50: float | None = None
    p95: float | None = None
    p99: float | None = None


class OutputReport(Section):
    output: Label
    state: Literal["waiting", "writing", "failing"]
    frames_written: int
    frames_dropped: int


class StreamReport(Section):
    name: Label
    source: Label
    state: State
    frames_in: int = 0
    frames_out: int = 0
    frames_dropped: int = 0
    frames_passed_through: int = 0
    estimates: int = 0
    reconnects: int = 0
    damaged_packets: int = 0
    haze: float = 0.0
    fog: FogState | None = None  # None: it has no alarm
    fps: float = 0.0
    latency_ms: Latency = Latency()
    outputs: tuple[OutputReport, ...] = ()


class Statistics(Document):
    backend: str | None = None  # None: stopped while the model was loading
    seconds: float = 0.0
    streams: list[StreamReport]


class Meter:
    """Counts one stream's events. Any thread may call any method."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[Count] = Counter()
        self._histogram = [0] * len(LATENCY_BOUNDS)
        self._latency_sum = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=256)  # (when, latency)
        self._first_out = 0.0

    def count(self, what: Count, amount: int = 1) -> None:
        with self._lock:
            self._counts[what] += amount

    def __getitem__(self, what: Count) -> int:
        return self._counts[what]

    def frame_out(self, latency: float) -> None:
        now = time.monotonic()
        with self._lock:
            self._counts["frames_out"] += 1
            self._histogram[min(bisect_left(LATENCY_BOUNDS, latency), len(LATENCY_BOUNDS) - 1)] += 1
            self._latency_sum += latency
            self._recent.append((now, latency))
            self._first_out = self._first_out or now

    def idle_seconds(self) -> float:
        """The time since the last frame left; infinite before the first."""
        with self._lock:
            return time.monotonic() - self._recent[-1][0] if self._recent else float("inf")

    def recent(self) -> tuple[float, float | None]:
        """The frame rate, and the median latency in seconds, of the last few seconds or frames."""
        now = time.monotonic()
        with self._lock:
            frames = list(self._recent)
        frames = frames[-max(3, sum(now - when < RECENT_SECONDS for when, _ in frames)) :]
        if len(frames) < 2:
            return 0.0, None
        spacing, idle = (frames[-1][0] - frames[0][0]) / (len(frames) - 1), now - frames[-1][0]
        if not spacing or idle > max(RECENT_SECONDS, 2 * spacing):
            return 0.0, None
        latencies = sorted(latency for _, latency in frames)
        return 1 / spacing, latencies[len(latencies) // 2]

    def histogram(self) -> tuple[list[int], float]:
        """How many frames took at most each of `LATENCY_BOUNDS`, and the sum of all latencies."""
        with self._lock:
            return list(accumulate(self._histogram)), self._latency_sum

    def percentiles(self) -> Latency:
        cumulative, _ = self.histogram()

        def percentile(share: float) -> float | None:
            bound = LATENCY_BOUNDS[bisect_left(cumulative, share * cumulative[-1])]
            return round(1000 * bound, 2) if cumulative[-1] else None

        return Latency(p50=percentile(0.5), p95=percentile(0.95), p99=percentile(0.99))

    def mean_fps(self) -> float:
        with self._lock:
            seconds = self._recent[-1][0] - self._first_out if self._recent else 0.0
            return (self._counts["frames_out"] - 1) / seconds if seconds else 0.0

    def counts(self) -> dict[Count, int]:
        with self._lock:
            return {what: self._counts[what] for what in get_args(Count)}
