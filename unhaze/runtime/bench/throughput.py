"""Runs the live loop on cameras that give a frame as soon as it can take one."""

import time
from collections.abc import Callable, Iterator
from itertools import chain
from threading import Event
from typing import Any

from unhaze.base.errors import UnhazeError
from unhaze.media.writing.packets import PacketEncoder
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.bench.footage import Footage
from unhaze.runtime.config.endpoints import parse_source
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.stream import StreamDehazer
from unhaze.runtime.live.camera import Camera
from unhaze.runtime.live.estimator import Estimator
from unhaze.runtime.live.outputs.sink import Output
from unhaze.runtime.live.session import Session
from unhaze.runtime.live.sources.feed import Feed
from unhaze.runtime.status.stream import StreamStatus

_JOB = CameraJob(name="bench", source=parse_source("demo"))


class _Discard(Output):
    def write(self, item: Any) -> None:
        """The packet has been made, which is all that is timed."""


class _FlatOutFeed(Feed):
    """Gives a frame whenever the loop asks. A real camera would skip estimates, but this waits for each."""

    def __init__(self, status: StreamStatus, frames: Iterator[Frame], estimator: Estimator, seconds: float):
        super().__init__(_JOB, status)
        self._footage, self._estimator = frames, estimator
        self._items = chain(self._play(seconds / 4), self._play(seconds))  # The first warms up.

    def tasks(self) -> list[Callable[[], None]]:
        return []

    def get(self) -> tuple[float, Frame] | None:
        return next(self._items, None)

    def _play(self, seconds: float) -> Iterator[tuple[float, Frame]]:
        """It ends on an estimate, so that the next run has its true share of them."""
        status, dehazer = self._status, self._status.dehazer
        start, first = time.perf_counter(), dehazer.estimates
        for count, frame in enumerate(self._footage, 1):
            estimates = dehazer.estimates
            yield time.monotonic(), frame
            if not self._estimator.wait_for(dehazer, None):
                return
            # The first frame may leave before a slow network's first maps.
            if status.meter["frames_out"] > 1 and status.latest and status.latest[1] is frame:
                raise UnhazeError("the model left a foggy frame as it was, so its time would mislead")
            if dehazer.estimates > estimates and (elapsed := time.perf_counter() - start) >= seconds:
                self.rates = count / elapsed, (dehazer.estimates - first) / elapsed
                return


def measure(
    corrector: Corrector, footage: Footage, streams: int, seconds: float, *, codecs: bool
) -> dict[str, Any]:
    """The frames a second of all streams together, the share that the network saw, and the codecs' names."""
    estimator, feeds, cameras = Estimator(corrector), [], []
    for _ in range(streams):
        status = StreamStatus(_JOB.name, _JOB.name, StreamDehazer(corrector), _JOB.timeout)
        feeds.append(feed := _FlatOutFeed(status, footage.play(decoded=codecs), estimator, seconds))
        feed.rate = footage.rate
        cameras.append(Camera(_JOB, status, feed, [_Discard(_JOB.source, _JOB)] if codecs else []))
    with Session(cameras, estimator) as session:
        session.wait(Event())
    frames, estimates = map(sum, zip(*(feed.rates for feed in feeds), strict=True))
    figures = {"frames_per_second": frames, "estimated_share": estimates / frames}
    if isinstance(encoder := cameras[0].encoder, PacketEncoder):
        return figures | {"decoder": footage.decoder_name, "encoder": encoder.name}
    return figures
