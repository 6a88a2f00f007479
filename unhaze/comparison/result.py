"""What a comparison found. `unhaze compare --json` prints it."""

import math
from typing import Annotated

from pydantic import AllowInfNan, PlainSerializer, computed_field

from unhaze.base.documents import Document, Section
from unhaze.base.info import GraphInfo

# Infinite for identical values, and None where there is a NaN. JSON has null for both.
Decibels = Annotated[
    Annotated[float, AllowInfNan()] | None,
    PlainSerializer(lambda value: None if value == math.inf else value, when_used="json"),
]


class FrameScore(Section):
    """The model's output against PyTorch's, both clipped to [0, 1]."""

    source: str
    # Its place in `sources`, from 1.
    source_number: int
    index: int
    psnr: Decibels
    ssim: float | None
    max_error: float | None
    # Whether the figures are those of the run with FP16 emulated, which was the worse of the two.
    emulated: bool
    # The rest are of whole frames. Whether the figures are those of a copy with fog drawn on it.
    fogged: bool = False
    # Whether the reference changed the frame, or that copy, by enough to put the build to the test.
    dehazed: bool | None = None
    # How far the reading of the haze is off.
    haze_error: float | None = None
    # Of the network inside an .onnx file, on the frame as it is.
    network_psnr: Decibels = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def identical(self) -> bool:
        return self.psnr == math.inf


def rank(decibels: float | None) -> float:
    """A key that sorts the worst figure first."""
    return -math.inf if decibels is None else decibels


def by_psnr(score: FrameScore) -> float:
    return rank(score.psnr)


class SourceScore(Section):
    """A video, a camera, a picture or a folder's pictures, and how much of it was looked at."""

    name: str
    # How many it holds. None for a camera.
    frames: int | None
    sampled: int
    damage: str | None
    worst_psnr: Decibels

    @property
    def coverage(self) -> str:
        return f"{self.sampled} live" if self.frames is None else f"{self.sampled} of {self.frames:,}"


class LayerScore(Section):
    name: str
    # In dB: the power of the module's output in PyTorch over the power of the difference.
    snr: Decibels

    @computed_field  # type: ignore[prop-decorator]
    @property
    def identical(self) -> bool:
        return self.snr == math.inf


class Side(Section):
    """One of the two things that were run."""

    name: str
    weights_hash: str
    software: str
    device: str
    median_ms: float
    slowest_ms: float


class Comparison(Document):
    passed: bool
    # Why it failed, in one line.
    cause: str | None
    # The PSNR that every sampled frame must reach, in dB.
    tolerance: float
    # Means over the frames. That of the PSNR leaves out the identical ones.
    psnr: Decibels
    ssim: float | None
    worst_psnr: Decibels
    max_error: float | None
    identical_frames: int
    # Of whole frames, each at its worst. There is no tolerance if the network could not be measured.
    haze_error: float | None
    network_psnr: Decibels
    network_tolerance: float | None
    # The first layer at which the two part, on the worst frame. None if it passed.
    first_layer: str | None
    architecture: str
    graph: GraphInfo
    model: Side
    reference: Side
    # Whether the graph was also run with each FP16 result rounded, as the backend does not on a CPU.
    emulated_fp16: bool
    sources: list[SourceScore]
    frames: list[FrameScore]
    # The graph in which `layers` were measured, since an engine shows only its output.
    traced_in: str | None
    layers: list[LayerScore]

    @property
    def fogged_frames(self) -> int:
        return sum(score.fogged for score in self.frames)

    @property
    def coverage(self) -> str:
        """Such as `16 frames sampled from 2 sources`."""
        frames, sources = len(self.frames), len(self.sources)
        return f"{frames} frame{'s' * (frames > 1)} sampled from {sources} source{'s' * (sources > 1)}"
