"""From settings to checked jobs, before any model is loaded or any file is touched."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from unhaze.base.errors import InputError
from unhaze.media.containers import LIVE_SUFFIXES, PIPE_FORMATS, container_for, is_video
from unhaze.media.reading.decoding import DEFAULT_RATE
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.media.writing.packets import bitstream_of
from unhaze.runtime.config.alarm import plan_alarm
from unhaze.runtime.config.conflicts import check_conflicts
from unhaze.runtime.config.endpoints import GSTREAMER_PREFIX, Endpoint, File, parse_source
from unhaze.runtime.config.jobs import ANY_PORT, CameraJob, FileJob, Job, Plan
from unhaze.runtime.config.names import unique_names
from unhaze.runtime.config.roster import Roster, name_cameras, read_roster, roster_path
from unhaze.runtime.config.serving import served
from unhaze.runtime.config.settings import TOKEN_VARIABLE, Options, Settings
from unhaze.runtime.config.urls import Address
from unhaze.runtime.dehaze.controls import Controls

MIN_TOKEN_LENGTH = 8
MAX_CAMERAS = 64
# Asks whether a URL is a file, with FFmpeg's options and a timeout. None if the server refuses or is down.
Probe = Callable[[Endpoint, dict[str, str], float], bool | None]


def make_plan(settings: Settings, config: Path | None = None, probe: Probe | None = None) -> Plan:
    """`config` is the file that the settings came from. With no `probe`, HTTP URLs start as cameras."""
    options = list(map(settings.options_for, settings.cameras))
    sources = [own.source_at(camera.source) for own, camera in zip(options, settings.cameras, strict=True)]
    _check_count(sum(source.is_live and not source.may_be_file for source in sources))
    in_site = _in_site(settings, sources, options, config)
    # A file plays the camera if it is looped, or only watched.
    played = [own.loop or bool((settings.preview or settings.serve) and not own.output) for own in options]
    is_file = [not played[i] and _is_file(s, options[i], in_site[i], probe) for i, s in enumerate(sources)]
    _check_count(is_file.count(False))
    sources = [source.as_file() if file else source for source, file in zip(sources, is_file, strict=True)]
    given = [camera.name for camera in settings.cameras]
    names, roster = _names(given, sources, is_file, roster_path(settings.state, config))
    jobs: list[Job] = []

    def late_file_job(index: int) -> FileJob:
        name = given[index] or sources[index].as_file().name
        job = replace(_file_job(name, sources[index], options[index]), name=names[index])
        check_conflicts([job, *(other for other in jobs if other.name != job.name)])
        return job

    for index, (name, source, own) in enumerate(zip(names, sources, options, strict=True)):
        if own.overwrite and own.skip_existing:
            raise InputError("overwrite and skip_existing are both set; keep one")
        if is_file[index]:
            jobs.append(_file_job(name, source, own))
            continue
        job = replace(_camera_job(name, source, own), is_named=bool(given[index]))
        if played[index]:
            job = replace(job, loop=own.loop or not source.is_live)
        elif source.may_be_file:
            job = _perhaps_file(job, partial(late_file_job, index), in_site[index])
        jobs.append(job)
    cameras = [job for job in jobs if isinstance(job, CameraJob)]
    _check_segments(cameras)
    check_conflicts(jobs, settings.stats_json, settings.state)
    login = settings.serve_login.get_secret_value() if settings.serve_login else None
    if settings.serve:
        jobs = served(jobs, settings.serve, login)

    preview = settings.preview
    if cameras and not (preview or settings.serve or any(job.outputs for job in cameras)):
        preview = ANY_PORT
    token = settings.preview_token.get_secret_value() if settings.preview_token else None
    if preview:
        _check_token(preview, token)
    shared = settings.model_dump(include={"model", "backend", "mode", "stats_json", "state"})
    shared |= {"serve": settings.serve, "serve_login": login}
    alarms = {
        job.name: own.alarm.over(settings.alarm, job.name)
        for job, own in zip(jobs, options, strict=True)
        if isinstance(job, CameraJob)
    }
    shared["alarm"] = plan_alarm(alarms, settings.webhook, settings.mqtt)
    return Plan(
        jobs=_share_disk(jobs, settings), config=config, roster=roster, preview=preview, token=token, **shared
    )


def is_archive(settings: Settings) -> bool:
    """Whether a source is a folder, or the output is written as one."""
    sources = (parse_source(camera.source) for camera in settings.cameras)
    return any(
        isinstance(source, File)
        and (os.path.isdir(source.target) or any(re.fullmatch(r"[^:]*/", text) for text in settings.output))
        for source in sources
    )


def archive_job(settings: Settings) -> FileJob:
    """What all the videos of an archive share. Each has yet to be given its source and its output."""
    sources = [parse_source(camera.source) for camera in settings.cameras]
    if other := next((source for source in sources if not isinstance(source, File)), None):
        raise InputError(
            f"{other}: is not a file or a folder, as an archive's sources are; run it separately"
        )
    if any(camera.model_fields_set != {"source"} for camera in settings.cameras):
        raise InputError("an archive's videos share their settings; move those of single sources to the top")
    if settings.loop or settings.preview or settings.serve:
        raise InputError.about("{--loop}, {--preview} and {--serve} are not for an archive; name one video")
    if settings.overwrite and settings.skip_existing:
        raise InputError("overwrite and skip_existing are both set; keep one")
    if len(settings.output) != 1 or not isinstance(settings.output_at(settings.output[0]), File):
        raise InputError(f"{sources[0]}: needs one folder to be mirrored in; add, say, `-o clear/`")
    job = _file_job("archive", sources[0], settings.model_copy(update={"output": []}))
    return replace(job, keep_interrupted=False)  # It would stay in the mirror once the run is resumed.


def reading_job(settings: Settings, probe: Probe) -> tuple[CameraJob, bool]:
    """The one source's job, for a caller that takes its frames itself, and whether it is a file."""
    (camera,) = settings.cameras
    source = settings.source_at(camera.source)
    job = replace(_camera_job(source.name, source, settings), loop=settings.loop)
    check_conflicts([job])
    if source.may_be_file and not job.loop:
        job = _perhaps_file(job, partial(_file_job, job.name, source, settings), in_site=False)
    return job, not job.loop and _is_file(source, settings, False, probe)


def _names(
    given: list[str | None], sources: list[Endpoint], is_file: list[bool], path: Path
) -> tuple[list[str], Roster]:
    cameras = [i for i, source in enumerate(sources) if source.has_namesakes and not is_file[i]]
    unnamed, named = [i for i in cameras if not given[i]], [sources[i] for i in cameras if given[i]]
    earlier = read_roster(path) if unnamed else Roster()
    numbered, roster = name_cameras([sources[i] for i in unnamed], named, set(filter(None, given)), earlier)
    by_index = dict(zip(unnamed, numbered, strict=True))
    return unique_names([by_index.get(i, name) for i, name in enumerate(given)], sources), roster


def _in_site(
    settings: Settings, sources: list[Endpoint], options: list[Options], config: Path | None
) -> list[bool]:
    """For each source, whether the rest of the run is about cameras, so that it is most likely one too."""
    watched = bool(settings.serve or settings.mqtt or settings.webhook or (config and settings.preview))
    cameras = [
        own.loop or (s.is_live and not _is_named_as_video(s)) for s, own in zip(sources, options, strict=True)
    ]
    count = sum(cameras) if config else 0
    return [watched or count > is_camera for is_camera in cameras]


def _is_file(source: Endpoint, options: Options, in_site: bool, probe: Probe | None) -> bool:
    """A server is asked only with reason: a camera may take one client, or count its logins."""
    if not (source.may_be_file and probe):
        return not source.is_live
    try:
        camera = _camera_job(source.name, source, options)
    except InputError:
        return probe(source, options.input_options, options.timeout) is not False
    if not _is_named_as_video(source):
        return False
    answer = probe(source, camera.input_options, camera.timeout)
    # A relay refuses until its camera is up, and a site must wait for that.
    return not (in_site or _runs_for_ever(camera)) if answer is None else answer


def _perhaps_file(job: CameraJob, as_file: Callable[[], FileJob], in_site: bool) -> CameraJob:
    in_site = in_site or _runs_for_ever(job)
    return replace(
        job, as_file=as_file, in_site=in_site, is_awaited=in_site or not _is_named_as_video(job.source)
    )


def _is_named_as_video(source: Endpoint) -> bool:
    return source.may_be_file and is_video(Path(urlsplit(source.target).path))


def _runs_for_ever(job: CameraJob) -> bool:
    return job.is_segmented or _has_live_output(job)


def _has_live_output(job: Job) -> bool:
    return any(output.is_live for output in job.outputs)


def _common(name: str, source: Endpoint, options: Options) -> dict[str, Any]:
    by_gstreamer = (options.codec or "").startswith(GSTREAMER_PREFIX)
    if by_gstreamer and (options.bitrate or options.gop):
        raise InputError.about("{--bitrate} and {--gop} do not reach a gst: encoder; set them on its element")
    if options.fps and source.has_times:
        cause = "has its own times, and {--fps} is for numbered frames"
        raise InputError.about("{source}: " + cause + "; leave that out", source=source)
    return {
        "name": name,
        "source": source,
        "audio": options.audio,
        "outputs": tuple(options.output_at(text).for_stream(name) for text in options.output),
        "fps": Fraction(options.fps or DEFAULT_RATE).limit_denominator(1001),
        "pipe_format": PIPE_FORMATS[options.pipe_format],
        "encoding": EncoderSettings(None if by_gstreamer else options.codec, options.bitrate, options.gop),
        "encoder_pipeline": str(options.codec).removeprefix(GSTREAMER_PREFIX) if by_gstreamer else None,
        "controls": Controls(**options.given()),
        **options.model_dump(include={"side_by_side", "max_frames", "timeout", "input_options"}),
    }


def _file_job(name: str, source: Endpoint, options: Options) -> FileJob:
    job = FileJob(every=options.every, **_common(name, source, options))
    for_cameras = {
        "{--max-disk} would delete part of it": options.max_disk,
        "{--max-age} would delete part of it": options.max_age,
        "{--segment-seconds} is for recordings": options.segment_seconds,
        "a live output would drop frames and sound": _has_live_output(job),
    }
    if reason := next((reason for reason, given in for_cameras.items() if given), None):
        advice = "; leave that out, or add {--loop} to play it as a camera"
        raise InputError.about("{source}: is a file, and " + reason + advice, source=source)
    if len(job.outputs) > 1:
        raise InputError(f"{source}: a video file has one output file; give -o once")
    output = job.outputs[0] if job.outputs else File.at(f"{name}-dehazed.mp4")
    if job.encoder_pipeline is not None and Path(output.target).suffix.lower() not in LIVE_SUFFIXES:
        raise InputError(f"{output}: with a gst: codec, it must end in one of {', '.join(LIVE_SUFFIXES)}")
    exists = bool(output.files())
    return replace(
        job,
        outputs=(output,),
        overwrite=exists and options.overwrite,
        overwrite_own=options.overwrite,
        skip_existing=options.skip_existing,
    )


def _camera_job(name: str, source: Endpoint, options: Options) -> CameraJob:
    job = CameraJob(
        every=options.every or 1,  # A camera offers every frame, and the network takes what it has time for.
        overwrite=options.overwrite and not (options.segment_seconds or options.max_disk or options.max_age),
        **options.model_dump(
            include={"transport", "snapshot_seconds", "segment_seconds", "max_disk", "max_age"}
        ),
        **_common(name, source, options),
    )
    if source.may_be_file:  # A snapshot camera is not silent while it waits to be asked.
        job = replace(job, timeout=max(job.timeout, 2 * job.snapshot_seconds))
    if job.encoder_pipeline is None:
        bitstream_of(options.codec)
    for path in job.files:
        container_for(path, live=True)
    return job


def _check_count(cameras: int) -> None:
    if cameras > MAX_CAMERAS:
        raise InputError(f"one run takes at most {MAX_CAMERAS} cameras; share them among several")


def _check_segments(cameras: list[CameraJob]) -> None:
    segmented = [job for job in cameras if job.is_segmented]
    if segmented and not any(job.files for job in segmented):
        raise InputError("segments need a file to record to; add `-o FOLDER/{name}.mp4`")


def _share_disk(jobs: list[Job], settings: Settings) -> list[Job]:
    """Split each cap evenly among the recordings that it covers: one camera's, or those of all the rest."""
    pairs = [(job, "max_disk" in c.model_fields_set) for job, c in zip(jobs, settings.cameras, strict=True)]
    rest = sum(len(job.files) for job, own in pairs if isinstance(job, CameraJob) and not own)
    return [
        replace(job, max_disk=job.max_disk // (len(job.files) if own else rest))
        if isinstance(job, CameraJob) and job.max_disk and job.files
        else job
        for job, own in pairs
    ]


def _check_token(preview: Address, token: str | None) -> None:
    advice = f"set {TOKEN_VARIABLE}, for example to the output of `openssl rand -hex 16`"
    if token is None and not preview.is_loopback:
        raise InputError(
            f"preview on {preview.host}: other machines could reach it, so it needs a token; {advice}"
        )
    if token is not None and not (len(token) >= MIN_TOKEN_LENGTH and all("!" <= c <= "~" for c in token)):
        raise InputError(
            f"the preview's token needs {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces; {advice}"
        )
