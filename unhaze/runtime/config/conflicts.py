"""Refusing the outputs that would cost the user a file, before any work."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from unhaze.base.errors import InputError
from unhaze.base.files import check_output, check_outputs, is_stream, refuse_existing
from unhaze.media.containers import container_for
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.config.jobs import CameraJob, FileJob, Job
from unhaze.runtime.config.names import segment_prefix


def files_at(endpoint: Endpoint) -> list[Path]:
    """Those that it names and that exist."""
    if endpoint.kind == "numbered":
        return list(endpoint.pattern.existing().values())
    return [Path(endpoint.target)] if endpoint.kind == "file" and os.path.exists(endpoint.target) else []


def files_read(source: Endpoint) -> list[Path]:
    return [Path("/dev/stdin")] if source.kind == "pipe" else files_at(source)


def check_conflicts(
    jobs: Sequence[Job], stats_json: Path | None, inputs: Sequence[Path], state: Path | None = None
) -> None:
    """`inputs` are all the files that the run reads: sources, the config, the model and certificates."""
    _check_pipes(jobs, stats_json)
    seen: set[str] = set()
    for output in (output for job in jobs for output in job.outputs):
        target = (
            os.path.realpath(output.target) if output.kind in ("file", "numbered", "hls") else output.target
        )
        if target in seen:
            raise InputError(f"{output}: two streams would write to it; put {{name}} in the output")
        seen.add(target)
    for job in jobs:
        for playlist in (Path(output.target) for output in job.outputs if output.kind == "hls"):
            if "%v" in playlist.name.lower():
                raise InputError(f"{playlist}: FFmpeg would put a number for its %v; choose another name")
            check_output(playlist, inputs)
            if not job.overwrite:
                _check_playlist(playlist)
    if stats_json and not is_stream(stats_json):
        if os.path.realpath(stats_json) in seen:
            raise InputError(f"{stats_json}: is both an output and the statistics file; choose another name")
        check_output(stats_json, inputs)
        _check_statistics(stats_json)
        seen.add(os.path.realpath(stats_json))
    if state and os.path.realpath(state) in seen:
        raise InputError(f"{state}: is both an output and the state file; choose another name")

    cameras = [job for job in jobs if isinstance(job, CameraJob)]
    files = [job for job in jobs if isinstance(job, FileJob)]
    left_alone = [job for job in cameras if not job.overwrite] + [job for job in files if job.skip]
    paths = [path for job in jobs for path in job.files]
    check_outputs(paths, inputs, kept={p for job in left_alone for p in job.files if os.path.exists(p)})
    for path in paths:
        container_for(path)
    # Beside cameras, each file is refused by itself: a service that restarts must go on recording.
    if not cameras:
        refuse_existing(path for job in files if not (job.overwrite or job.skip) for path in job.files)
    for job in jobs:
        for output in job.outputs:
            if output.kind == "numbered":
                _check_numbered(job, output, inputs)


def _check_numbered(job: Job, output: Endpoint, inputs: Sequence[Path]) -> None:
    existing = files_at(output)
    left_alone = not isinstance(job, FileJob) or job.skip
    check_outputs(existing or [output.pattern.path(1)], inputs, kept=set(existing) if left_alone else set())
    if not (left_alone or job.overwrite):
        refuse_existing(existing)
    if len(job.outputs) == 1 and job.encoding != EncoderSettings():
        raise InputError(
            f"{output}: its suffix says how it is encoded; leave out --codec, --bitrate and --gop"
        )


def _check_pipes(jobs: Sequence[Job], stats_json: Path | None) -> None:
    readers = [job for job in jobs if job.source.kind == "pipe"]
    writers = [job for job in jobs for output in job.outputs if output.kind == "pipe"]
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
            raise InputError("stdout: Y4M is not compressed; leave out --codec, --bitrate and --gop")


def _check_playlist(path: Path) -> None:
    """One that an earlier run left holds only its last seconds, and is replaced."""
    if path.exists():
        with path.open("rb") as file:
            head = file.read(1 << 12)
        if head and f"\n{segment_prefix(path)}".encode() not in head:
            raise InputError(
                f"{path}: exists and was not made by unhaze; choose another name, or add --overwrite"
            )


def _check_statistics(path: Path) -> None:
    if not (path.exists() and path.stat().st_size):
        return
    with path.open("rb") as file:
        try:
            content = json.loads(b"{" + file.read()) if file.read(1) == b"{" else {}
        except ValueError:
            content = {}
    if not content.keys() >= {"version", "backend", "seconds", "streams"}:
        raise InputError(
            f"{path}: exists and is not a statistics file, so --stats-json will not replace it; "
            "name a new file, such as stats.json"
        )
