"""`unhaze stream` as one call: files, cameras, the browser view and the statistics file.

The live package and the server are imported on demand, so that a plain file job starts quickly.
"""

import threading
import time
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import cv2

from unhaze.base.errors import Hang, InputError, UnhazeError
from unhaze.base.files import write_bytes
from unhaze.base.threads import POLL_SECONDS, in_background
from unhaze.media.hardware import shared_gpu
from unhaze.media.writing.stdout import reserving_stdout
from unhaze.runtime.config.jobs import CameraJob, FileJob, Job, Plan, Reloads
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer
from unhaze.runtime.files.batch import Batch
from unhaze.runtime.files.video import check_file, dehaze_file, result_of
from unhaze.runtime.io.checks import check_jobs, check_plan
from unhaze.runtime.status.registry import Registry
from unhaze.runtime.status.statistics import State, Statistics, StreamReport
from unhaze.runtime.status.stream import StreamStatus

MAX_BATCH = 8


def stream(plan: Plan, stop: threading.Event | None = None, reloads: Reloads | None = None) -> Statistics:
    """Run until every source has ended or `stop` is set. Files take turns; cameras run side by side.

    Each function that is put in `reloads` gives the plan for the cameras to change to.
    If frames of a file or of a recording were lost, it raises once all the rest is done.
    """
    stop = stop or threading.Event()
    check_plan(plan)
    shared_gpu()  # before a backend starts CUDA
    batch = Batch("videos", alone=len(plan.jobs) == 1)
    settled = _check(plan, batch, stop)
    jobs = [job for job in plan.jobs if job.name not in settled]
    registry = Registry()
    started = time.monotonic()

    def statistics() -> Statistics:
        backend = next((status.dehazer.corrector.backend.name for status in registry), None)
        reports = [status.report() for status in registry]
        for index, job in enumerate(plan.jobs):
            if job.name in settled or not backend:
                reports.insert(index, _never_started(job, settled))
        seconds = round(time.monotonic() - started, 3) if backend else 0.0
        return Statistics(backend=backend, seconds=seconds, streams=reports)

    with ExitStack() as stack:
        if plan.serve:
            from unhaze.runtime.live.mediamtx import MediaMtx

            stack.enter_context(MediaMtx(plan.serve, plan.serve_login))
        if any(output.is_pipe for job in jobs for output in job.outputs):
            stack.enter_context(reserving_stdout())
        models = _Models(plan, stack)
        # Building an engine takes minutes, which a request to stop cannot wait for.
        loading = in_background("loading the model", lambda: [models.status_of(job) for job in jobs])
        while wait([loading], POLL_SECONDS).not_done:
            if stop.is_set():
                loading.add_done_callback(lambda _: stack.close())
                return _saved(statistics(), plan)
        registry.replace(loading.result())
        started = time.monotonic()
        try:
            _run(plan, jobs, registry, models, batch, stop, reloads)
        except Exception as error:
            if isinstance(error, Hang):
                stack.pop_all()  # Closing would wait for the device too.
            # A run that was refused has nothing to say, and must not replace an earlier run's file.
            if not isinstance(error, InputError) or any(s.meter["frames_in"] for s in registry):
                with suppress(UnhazeError):
                    _saved(statistics(), plan)
            raise
        return _saved(statistics(), plan)


def _check(plan: Plan, batch: Batch, stop: threading.Event) -> dict[str, State]:
    """The jobs that need no model, by name. Files are opened only until one proves that it is needed."""
    settled: dict[str, State] = {}
    needed = False
    for job in plan.jobs:
        if isinstance(job, CameraJob):
            from unhaze.runtime.live.camera import check_camera

            check_camera(job)
        elif not job.controls.enabled:
            settled[job.name] = "disabled"
        elif isinstance(job, FileJob):
            settled[job.name] = "failed"
            with batch.attempt(job.source.label):
                if job.skip_existing and (why := result_of(job).skips()):
                    batch.skip(job.outputs[0], why)
                    settled[job.name] = "skipped"
                    continue
                if not (needed or stop.is_set()):
                    check_file(job)
                    needed = True
                del settled[job.name]
    return settled


class _Models:
    """Cameras share one corrector and files another, since only one thread at a time may estimate."""

    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        self._plan, self._stack = plan, stack
        self._correctors: dict[type[Job], Corrector] = {}

    def status_of(self, job: Job) -> StreamStatus:
        status = StreamStatus(job.name, job.source.label, self.dehazer_for(job), job.timeout)
        status.controls, status.is_file = job.controls, isinstance(job, FileJob)
        return status

    def dehazer_for(self, job: Job) -> StreamDehazer:
        return StreamDehazer(self.corrector_for(type(job)), every=job.every)

    def corrector_for(self, kind: type[Job]) -> Corrector:
        plan = self._plan
        if kind not in self._correctors:
            batch, threads = 1, None
            if kind is CameraJob:
                # Cameras' frames cannot wait, so the network leaves half of the cores to them.
                cameras = sum(isinstance(other, CameraJob) for other in plan.jobs)
                batch = min(cameras, MAX_BATCH)
                threads = max(1, cv2.getNumberOfCPUs() // 2) if plan.owns_process else None
            corrector = open_corrector(plan.model, plan.backend, mode=plan.mode, batch=batch, threads=threads)
            self._correctors[kind] = self._stack.enter_context(corrector)
        return self._correctors[kind]


def _run(
    plan: Plan,
    jobs: list[Job],
    registry: Registry,
    models: _Models,
    batch: Batch,
    stop: threading.Event,
    reloads: Reloads | None,
) -> None:
    def run_file(job: Job, status: StreamStatus) -> None:
        with batch.attempt(job.source.label):
            if isinstance(job, CameraJob) and job.as_file:
                job = job.as_file()
                check_jobs([job], plan.inputs)
                status.dehazer, status.outputs = models.dehazer_for(job), []
                status.controls, status.is_file = status.controls, True  # The new dehazer takes them.
            assert isinstance(job, FileJob)
            if why := dehaze_file(with_gstreamer(job), status, stop):
                batch.skip(job.outputs[0], why)
            else:
                batch.written += status.state == "finished"
                batch.interrupted += status.state == "interrupted"
        if status.state not in ("finished", "skipped", "interrupted", "incomplete"):
            status.state = "failed"
        status.release()

    files = [(job, status) for job, status in zip(jobs, registry, strict=True) if isinstance(job, FileJob)]
    site = None
    if cameras := [job for job in jobs if isinstance(job, CameraJob)]:
        from unhaze.runtime.live.reloading import Reloader
        from unhaze.runtime.live.site import Site

        site = Site(registry, cameras, models.corrector_for(CameraJob))
        reloader = Reloader(plan, registry, site, models.status_of)
    with ExitStack() as stack:
        if site:
            stack.enter_context(reloader.saving_state())
        preview = None
        if plan.preview and jobs:
            from unhaze.runtime.web.server import PreviewServer

            preview = PreviewServer(registry, plan.preview, plan.token)  # A port in use is refused here.
        if site:
            from unhaze.runtime.alarm.monitor import Monitor

            stack.enter_context(
                Monitor(lambda: reloader.plan.alarm, registry, reloader.history_of, reloader.views_path_of)
            )
            stack.enter_context(site)
            if reloads:
                stack.enter_context(reloader.serving(reloads))
        if preview:  # Only now does each camera have its outputs and its fog state to tell of.
            stack.enter_context(preview)
        for job, status in files:
            run_file(job, status)
        if site:
            site.wait(stop, run_file)
    if site:
        site.session.check_recordings()
    batch.finish()


def with_gstreamer(job: FileJob) -> FileJob:
    if job.encoder_pipeline is None:
        return job
    from unhaze.runtime.live.gstreamer import check_installed
    from unhaze.runtime.live.outputs.pipelines import PipelineEncoder

    check_installed()
    return replace(job, open_encoder=partial(PipelineEncoder, elements=job.encoder_pipeline))


def _never_started(job: Job, settled: dict[str, State]) -> StreamReport:
    state: State = "connecting" if isinstance(job, CameraJob) else "interrupted"
    return StreamReport(name=job.name, source=job.source.label, state=settled.get(job.name, state))


def _saved(statistics: Statistics, plan: Plan) -> Statistics:
    if plan.stats_json:
        write_bytes(plan.stats_json, statistics.model_dump_json(indent=2).encode() + b"\n")
    return statistics
