"""Jobs made directly, for tests that are not about flags."""

import threading

from unhaze.runtime.config.endpoints import File, parse_source
from unhaze.runtime.config.jobs import CameraJob, FileJob
from unhaze.runtime.files.video import dehaze_file
from unhaze.runtime.status.stream import StreamStatus


def status_of(job, dehazer):
    return StreamStatus(job.name, job.source.label, dehazer, job.timeout)


def file_job(source, output, **options):
    return FileJob(name="clip", source=File.at(source), outputs=(File.at(output),), overwrite=True, **options)


def camera_job(source="demo", **options):
    return CameraJob(name="camera", source=parse_source(source), **options)


def run_file(source, output, dehazer, stop=None, **options):
    """Returns the number of frames."""
    job = file_job(source, output, **options)
    dehaze_file(job, status := status_of(job, dehazer), stop or threading.Event())
    return status.meter["frames_out"]
