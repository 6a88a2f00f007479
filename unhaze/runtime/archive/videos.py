"""`unhaze stream` on trees of videos."""

import os
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2

from unhaze.base.catalog import find_model
from unhaze.base.errors import InputError
from unhaze.base.files import write_bytes
from unhaze.media.containers import CONTAINERS, LIVE_SUFFIXES, is_video
from unhaze.media.hardware import shared_gpu
from unhaze.runtime.archive.listing import Listing, Task
from unhaze.runtime.archive.mirror import mirror
from unhaze.runtime.archive.workers import Outcome, Work
from unhaze.runtime.config.endpoints import File
from unhaze.runtime.config.jobs import FileJob
from unhaze.runtime.config.planning import archive_job
from unhaze.runtime.config.settings import Settings
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.stream import StreamDehazer
from unhaze.runtime.files.batch import explained
from unhaze.runtime.files.video import dehaze_file, result_of
from unhaze.runtime.io.checks import check_statistics
from unhaze.runtime.status.statistics import State, Statistics, StreamReport
from unhaze.runtime.status.stream import StreamStatus
from unhaze.runtime.stream import with_gstreamer

_NAME = "{name}"


def dehaze_videos(
    settings: Settings,
    config: Path | None,
    stop: threading.Event,
    *,
    jobs: int | None = None,
    ray: str | None = None,
) -> bool:
    """False if `stop` cut it short. If a video is bad, it raises once all the others are done."""
    job, started = archive_job(settings), time.monotonic()
    inputs = [*find_model(settings.model).paths, *filter(None, [config])]
    check_statistics(settings.stats_json, inputs)
    reports: list[StreamReport] = []
    backend = None

    def observe(task: Task, outcome: Outcome) -> None:
        nonlocal backend
        if settings.stats_json:
            backend = backend or outcome.backend
            reports.append(_report(task, outcome))

    shared_gpu()  # before a backend starts CUDA
    with Listing("videos") as listing:
        _list(listing, settings, LIVE_SUFFIXES if job.encoder_pipeline else [*CONTAINERS])
        if (stats := settings.stats_json) and listing.writes(stats):
            raise InputError(f"{stats}: is both an output and the statistics file; choose another name")
        listing.check(inputs, overwrite=settings.overwrite, skip_existing=settings.skip_existing)
        batch = mirror(
            listing,
            Work(partial(_dehaze, job), settings.model, settings.backend, settings.mode),
            lambda task: result_of(_job_for(job, task)),
            skip_existing=settings.skip_existing,
            jobs=jobs,
            local_jobs=cv2.getNumberOfCPUs() // 2 + 1,  # Each has threads for its decoder and encoder too.
            ray=ray,
            stop=stop,
            observe=observe,
        )
    if settings.stats_json:
        reports.sort(key=lambda report: report.source)
        statistics = Statistics(
            backend=backend, seconds=round(time.monotonic() - started, 3), streams=reports
        )
        write_bytes(settings.stats_json, statistics.model_dump_json(indent=2).encode() + b"\n")
    batch.finish()
    return not batch.interrupted


def _list(listing: Listing, settings: Settings, suffixes: list[str]) -> None:
    """`suffixes` are those of the formats that can be written."""
    output = Path(settings.output[0])
    if _NAME in output.name and _NAME not in str(output.parent):
        if output.suffix.lower() not in suffixes:
            raise InputError(f"{output}: cannot be written; end it in one of {', '.join(suffixes)}")
        output, pattern = output.parent, output.name
    elif _NAME in str(output) or (not output.is_dir() and (os.path.exists(output) or is_video(output))):
        raise InputError(
            f"{output}: the videos of {settings.cameras[0].source} go into a folder; "
            f"name one, as in clear/ or 'clear/{_NAME}.mp4', or name numbered frames, as in frames/%06d.png"
        )
    else:
        pattern = None

    def rename(source: Path) -> str:
        if pattern:
            return pattern.replace(_NAME, source.stem)
        # It keeps a suffix that cannot be written, so that no name depends on which other files there are.
        return source.name if source.suffix.lower() in suffixes else f"{source.name}.mp4"

    for camera in settings.cameras:
        if (path := Path(camera.source)).is_dir():
            listing.add_tree(path, output, is_video, rename)
        else:
            listing.add(path, output / rename(path))


def _job_for(shared: FileJob, task: Task) -> FileJob:
    source = File.at(task.source)
    return replace(
        shared,
        name=source.name,
        source=source,
        outputs=(File.at(task.target),),
        overwrite=task.exists and not shared.skip_existing,
        reserved=task.reserved,
    )


def _dehaze(shared: FileJob, task: Task, corrector: Corrector, stop: threading.Event) -> Outcome:
    job = _job_for(shared, task)
    dehazer = StreamDehazer(corrector, every=job.every)
    status, failure, skipped = StreamStatus(job.name, job.source.label, dehazer, job.timeout), None, None
    status.controls = job.controls
    try:
        skipped = dehaze_file(with_gstreamer(job), status, stop)
    except Exception as error:
        failure = explained(job.source.label, error)
        if status.state != "incomplete":
            status.state = "failed"
    status.release()
    return Outcome(failure, status.state == "interrupted", skipped, status.report(), corrector.backend.name)


def _report(task: Task, outcome: Outcome) -> StreamReport:
    if outcome.report:
        return outcome.report
    state: State = "skipped" if outcome.skipped else "failed" if outcome.error else "interrupted"
    return StreamReport(name=task.source.stem, source=str(task.source), state=state)
