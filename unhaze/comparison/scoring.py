"""Runs both sides on each sampled frame, and scores one output against the other."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm import tqdm

from unhaze.base.metrics import psnr, ssim
from unhaze.comparison.frames import FrameReference
from unhaze.comparison.probe import Probe
from unhaze.comparison.result import FrameScore, SourceScore, by_psnr
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.backends.base import GraphBackend, Images
from unhaze.runtime.dehaze.correctors import network_input
from unhaze.runtime.dehaze.maps import clip_output
from unhaze.sampling import Sample, Source

if TYPE_CHECKING:
    from unhaze.comparison.reference import Reference

EXHIBITS = 3

# Pictures, and for whole frames their haze.
Output = tuple[Images, Images | None]


class Exhibit(NamedTuple):
    """A frame with its pictures."""

    score: FrameScore
    frame: Frame
    hazy: Images  # (1, 3, H, W)
    expected: Images  # (H, W, 3)
    actual: Images


class Scorer:
    """`emulator` runs the backend's graph with FP16 really rounded, where the backend itself does not."""

    def __init__(self, backend: GraphBackend, emulator: Probe | None, reference: "Reference") -> None:
        self._backend, self._emulator = backend, emulator
        self._run: Callable[[Images], Output] = lambda images: (backend.infer(images), None)
        self._expect: Callable[[Images], Output] = lambda images: (reference.infer(images), None)
        if backend.graph.frame:
            self._run, self._expect = backend.dehaze, FrameReference(reference, backend.info).dehaze
        self.sources: list[SourceScore] = []
        self.frames: list[FrameScore] = []
        self.worst: list[Exhibit] = []  # the only pictures that are kept
        self.seconds: list[float] = []
        self.reference_seconds: list[float] = []

    def run(self, plan: Sequence[tuple[Source, int]]) -> None:
        # A camera's name stops at its port, so the channels of one recorder share it.
        namesakes = Counter(source.name for source, _ in plan)
        with tqdm(total=sum(share for _, share in plan), unit="frame", disable=None, leave=False) as bar:
            for number, (source, share) in enumerate(plan, 1):
                suffix = f" (source {number})" if namesakes[source.name] > 1 else ""
                first = len(self.frames)
                with closing(source.sample(share)) as samples:
                    for sample in samples:
                        self._score_frame(sample._replace(source=sample.source + suffix), number)
                        bar.update()
                self.sources.append(
                    SourceScore(
                        name=source.name + suffix,
                        frames=source.frames,
                        sampled=len(self.frames) - first,
                        damage=source.damage,
                        worst_psnr=min(self.frames[first:], key=by_psnr).psnr,
                    )
                )

    def _score_frame(self, sample: Sample, source_number: int) -> None:
        hazy = network_input([sample.frame], self._backend.working_size)
        if self._backend.graph.frame:
            hazy = ((255 * hazy).round() / 255).astype(np.float32)
        output, expected_haze = _timed(self._expect, hazy, self.reference_seconds)
        expected, candidates, hazes = _picture(output), [], []
        for (output, haze), emulated in self._outputs(hazy):
            hazes += [] if haze is None else [haze]
            actual = _picture(output)
            largest = float(np.abs(actual - expected).max())
            finite = math.isfinite(largest)
            score = FrameScore(
                source=sample.source,
                source_number=source_number,
                index=sample.index,
                psnr=psnr(actual, expected, 1) if finite else None,
                ssim=ssim(actual, expected, 1) if finite else None,
                max_error=largest if finite else None,
                emulated=emulated,
            )
            candidates.append(Exhibit(score, sample.frame, hazy, expected, actual))
        exhibit = min(candidates, key=_by_psnr)
        if expected_haze is not None and exhibit.score.psnr is not None:
            error = float(np.abs(np.array(hazes) - expected_haze).max())
            exhibit = exhibit._replace(score=exhibit.score.model_copy(update={"haze_error": error}))
        self.frames.append(exhibit.score)
        self.worst = sorted([*self.worst, exhibit], key=_by_psnr)[:EXHIBITS]

    def _outputs(self, hazy: Images) -> Iterator[tuple[Output, bool]]:
        """All that must be right: each place in the batch, and what the graph's types promise on a GPU."""
        batch = self._backend.graph.batch
        for place in range(batch):
            images = np.pad(hazy, [(place, batch - 1 - place), (0, 0), (0, 0), (0, 0)])
            output, haze = _timed(self._run, images, self.seconds)
            yield (output[place : place + 1], None if haze is None else haze[place]), False
        if self._emulator:
            yield (self._emulator.output(hazy), None), True


def _by_psnr(exhibit: Exhibit) -> float:
    return by_psnr(exhibit.score)


def _picture(output: Images) -> Images:
    return clip_output(output)[0].transpose(1, 2, 0)


def _timed(infer: Callable[[Images], Output], images: Images, seconds: list[float]) -> Output:
    if not seconds:
        infer(images)  # a first run allocates memory and picks kernels
    start = time.perf_counter()
    output = infer(images)
    seconds.append(time.perf_counter() - start)
    return output
