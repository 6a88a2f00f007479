"""Refusing jobs whose sources and outputs get in each other's way."""

import os
from collections.abc import Sequence
from pathlib import Path

from unhaze.base.errors import InputError
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.runtime.config.jobs import Job

_NO_ENCODING = "leave out {--codec}, {--bitrate} and {--gop}"


def check_conflicts(jobs: Sequence[Job], stats_json: Path | None = None, state: Path | None = None) -> None:
    _check_pipes(jobs, stats_json)
    taken: set[str] = set()
    for job in jobs:
        for output in job.outputs:
            if output.destination in taken:
                raise InputError(f"{output}: two streams would write to it; put {{name}} in the output")
            taken.add(output.destination)
            if len(job.outputs) == 1 and not output.has_times and job.encoding != EncoderSettings():
                raise InputError.about("{to}: its suffix says how it is encoded; " + _NO_ENCODING, to=output)
    for path, role in ((stats_json, "statistics"), (state, "state")):
        if path and os.path.realpath(path) in taken:
            raise InputError(f"{path}: is both an output and the {role} file; choose another name")
        taken.add(os.path.realpath(path) if path else "")


def _check_pipes(jobs: Sequence[Job], stats_json: Path | None) -> None:
    readers = [job for job in jobs if job.source.is_pipe]
    writers = [job for job in jobs for output in job.outputs if output.is_pipe]
    for name, users in (("stdin", readers), ("stdout", writers)):
        if len(users) > 1:
            raise InputError(f"{name}: carries one video, and `-` names it for {len(users)}; use it once")
    if readers and os.isatty(0):
        raise InputError(
            "stdin: is a terminal; pipe a video in, as in `ffmpeg -i IN -f nut - | unhaze stream -`"
        )
    for job in writers:
        if os.isatty(1):
            raise InputError(
                "stdout: is a terminal; pipe it to a program, as in `| ffplay -`, or name a file"
            )
        if stats_json and os.path.exists(stats_json) and os.path.samestat(stats_json.stat(), os.fstat(1)):
            raise InputError(f"{stats_json}: is stdout, which carries the video; name another file")
        if job.encoder_pipeline is not None:
            raise InputError("stdout: cannot take a gst: codec; use one of FFmpeg's")
        if job.pipe_format.muxer == "yuv4mpegpipe" and job.pipe_encoding.codec != "rawvideo":
            raise InputError.about("stdout: Y4M is not compressed; " + _NO_ENCODING)
