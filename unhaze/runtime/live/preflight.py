"""Trying out the encoders and pipelines of a new config, before any camera is stopped for it."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from unhaze.base.errors import InputError
from unhaze.media.reading.decoding import DEFAULT_RATE
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.media.writing.packets import PacketEncoder
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.live.gstreamer import Pipeline


class _Part(NamedTuple):
    kind: str
    text: str


def preflight(jobs: Iterable[CameraJob], running: Iterable[CameraJob]) -> None:
    """Refuse what cannot be built here. A part in use is left alone: a device may have no second session."""
    known = {part for job in running for part in _parts(job)}
    for job in jobs:
        for part in (part for part in _parts(job) if part not in known):
            try:
                _try(part)
            except InputError as error:
                raise InputError(f"{job.name}: {error}") from None
            known.add(part)


def _parts(job: CameraJob) -> Iterator[_Part]:
    if job.source.kind == "gstreamer":
        yield _Part("source", job.source.target)
    yield from (_Part("output", output.target) for output in job.outputs if output.kind == "gstreamer")
    if job.encoder_pipeline is not None:
        yield _Part("encoder", job.encoder_pipeline)
    elif job.encoding.codec:
        yield _Part("codec", job.encoding.codec)


def _try(part: _Part) -> None:
    if part.kind == "codec":
        picture = Frame((np.zeros((360, 640, 3), np.uint8),))
        PacketEncoder(picture, DEFAULT_RATE, EncoderSettings(part.text), lambda _: None).close()
        return
    with closing(Pipeline.unstarted(part.kind, part.text)) as pipeline:
        pipeline.finish()
        if isinstance(failure := pipeline.failure(), InputError):
            raise failure
