"""Opening a job's source, if it is one that has an end and is on this machine."""

import threading
from contextlib import AbstractContextManager, nullcontext

from unhaze.media.reading.clips import Clip, open_clip
from unhaze.runtime.config.endpoints import Numbered
from unhaze.runtime.config.jobs import Job


def open_source(job: Job, stop: threading.Event | None = None) -> AbstractContextManager[Clip]:
    """`stop` ends a wait for stdin. What a video file does not need is not imported."""
    if job.source.is_pipe:
        from unhaze.media.reading.stdin import open_stdin

        return open_stdin(stop or threading.Event())
    if isinstance(job.source, Numbered):
        from unhaze.media.reading.numbered import NumberedClip

        return nullcontext(NumberedClip(job.source.pattern, job.fps))
    return open_clip(job.source.target)
