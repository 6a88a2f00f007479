"""Refusing, before any work, a plan that would cost the user a file or that the disk cannot take.

It makes a trial file beside the outputs, and deletes the drafts that a killed run left there.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from unhaze.base.errors import InputError
from unhaze.base.files import check_output, check_outputs, is_stream, refuse_existing
from unhaze.media.containers import container_for
from unhaze.runtime.config.endpoints import Numbered, Playlist
from unhaze.runtime.config.jobs import CameraJob, FileJob, Job, Plan
from unhaze.runtime.io.tls import check_trust


def check_plan(plan: Plan) -> None:
    receivers = [receiver.endpoint for receiver in (plan.alarm.webhook, plan.alarm.mqtt) if receiver]
    for endpoint in (*receivers, *(end for job in plan.jobs for end in (job.source, *job.outputs))):
        check_trust(endpoint)
    inputs = plan.inputs
    check_statistics(plan.stats_json, inputs)
    check_jobs(plan.jobs, inputs)


def check_jobs(jobs: Sequence[Job], inputs: Sequence[Path]) -> None:
    cameras = [job for job in jobs if isinstance(job, CameraJob)]
    files = [job for job in jobs if isinstance(job, FileJob)]
    left_alone = [job for job in cameras if not job.overwrite] + [job for job in files if job.skip_existing]
    paths = [path for job in jobs for path in job.files]
    check_outputs(paths, inputs, left_alone={p for job in left_alone for p in job.files if os.path.exists(p)})
    for path in paths:
        container_for(path)
    # Beside cameras, each file is refused by itself: a service that restarts must go on recording.
    if not cameras:
        refuse_existing(
            path for job in files if not (job.overwrite or job.skip_existing) for path in job.files
        )
    for job in jobs:
        for output in job.outputs:
            if isinstance(output, Numbered):
                _check_numbered(job, output, inputs)
            elif isinstance(output, Playlist):
                _check_playlist(job, output, inputs)


def _check_numbered(job: Job, output: Numbered, inputs: Sequence[Path]) -> None:
    existing = output.files()
    left_alone = not isinstance(job, FileJob) or job.skip_existing
    check_outputs(
        existing or [output.pattern.path(1)], inputs, left_alone=set(existing) if left_alone else set()
    )
    if not (left_alone or job.overwrite):
        refuse_existing(existing)


def _check_playlist(job: Job, output: Playlist, inputs: Sequence[Path]) -> None:
    """One that an earlier run left holds only its last seconds, and is replaced."""
    if "%v" in (path := Path(output.target)).name.lower():
        raise InputError(f"{path}: FFmpeg would put a number for its %v; choose another name")
    check_output(path, inputs)
    if path.exists() and not job.overwrite:
        with path.open("rb") as file:
            head = file.read(1 << 12)
        if head and f"\n{output.segment_prefix}".encode() not in head:
            advice = "choose another name, or add {--overwrite}"
            raise InputError.about("{path}: exists and was not made by unhaze; " + advice, path=path)


def check_statistics(path: Path | None, inputs: Sequence[Path]) -> None:
    if not path or is_stream(path):
        return
    check_output(path, inputs)
    if not (path.exists() and path.stat().st_size):
        return
    with path.open("rb") as file:
        try:
            content = json.loads(b"{" + file.read()) if file.read(1) == b"{" else {}
        except (ValueError, RecursionError):
            content = {}
    if not content.keys() >= {"version", "backend", "seconds", "streams"}:
        raise InputError.about(
            "{path}: exists and is not a statistics file, so {--stats-json} will not replace it; "
            "name a new file, such as stats.json",
            path=path,
        )
