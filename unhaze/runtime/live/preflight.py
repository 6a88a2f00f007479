"""Trying out the encoders and pipelines of a new config, before any camera is stopped for it."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from unhaze.base.errors import InputError
from unhaze.media.reading.decoding import DEFAULT_RATE
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.media.writing.packets import PacketEncoder
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.endpoints import Gstreamer
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.live.gstreamer import Pipeline


def preflight(jobs: Iterable[CameraJob], running: Iterable[CameraJob]) -> None:
    """Refuse what cannot be built here. A part in use is left alone: a device may have no second session."""
    tried = {part for job in running for part in _parts(job)}
    for job in jobs:
        for part in (part for part in _parts(job) if part not in tried):
            try:
                _build(*part)
            except InputError as error:
                raise InputError(f"{job.name}: {error}") from None
            tried.add(part)


def _parts(job: CameraJob) -> Iterator[tuple[str, str]]:
    """Its codec and its pipelines, each after its role."""
    ends = [("source", job.source), *(("output", output) for output in job.outputs)]
    yield from ((role, end.target) for role, end in ends if isinstance(end, Gstreamer))
    if job.encoder_pipeline is not None:
        yield "encoder", job.encoder_pipeline
    elif job.encoding.codec:
        yield "codec", job.encoding.codec


def _build(role: str, text: str) -> None:
    if role == "codec":
        picture = Frame((np.zeros((360, 640, 3), np.uint8),))
        PacketEncoder(picture, DEFAULT_RATE, EncoderSettings(text), lambda _: None).close()
        return
    with closing(Pipeline.unstarted(role, text)) as pipeline:
        pipeline.finish()
        if isinstance(failure := pipeline.failure(), InputError):
            raise failure
