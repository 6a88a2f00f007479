"""The settings of `unhaze stream`, from a config file, from flags, or from both."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, ByteSize, ConfigDict, Field, PlainValidator, SecretStr

from unhaze.base.documents import Document, check_path, read_yaml, validate
from unhaze.base.errors import InputError
from unhaze.base.info import Mode
from unhaze.runtime.backends import check_backend
from unhaze.runtime.config.alarm import AS_ALARM, AS_RECEIVER, AlarmSettings, MqttSettings, WebhookSettings
from unhaze.runtime.config.durations import parse_duration
from unhaze.runtime.config.endpoints import (
    GSTREAMER_PREFIX,
    Endpoint,
    is_pipeline,
    parse_output,
    parse_source,
    trust_from,
)
from unhaze.runtime.config.jobs import DEFAULT_SNAPSHOT_SECONDS, DEFAULT_TIMEOUT, MAX_TIMEOUT
from unhaze.runtime.config.serving import LOGIN_VARIABLE
from unhaze.runtime.config.urls import Address, variable
from unhaze.runtime.dehaze.controls import Controls

TOKEN_VARIABLE = "UNHAZE_PREVIEW_TOKEN"
_MAX_DEPTH = 4
MAX_TEXT = 4096  # characters of one value, which is as long as a path or FFmpeg's URL can be
MAX_OUTPUTS = 16
# FFmpeg knows these options' values only in lower case. Others, such as a header, are free text.
_WORD_OPTIONS = ("input_format", "pixel_format", "video_size", "rtsp_transport", "rtsp_flags", "fflags")


def _parse_address(value: object) -> object:
    if not isinstance(value, (str, int)):
        return value
    host, _, port = str(value).strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or re.search(r"[/@*\s]", host):
        raise ValueError("write it as PORT or HOST:PORT, such as 8080 or 0.0.0.0:8080")
    return Address(host.strip("[]").lower() or "127.0.0.1", int(port))


def _parse_bitrate(value: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([km]?)(?:bps|bit/s|b/s)?", str(value).strip().lower())
    bits = round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2]]) if match else 0
    if not 10_000 <= bits <= 1_000_000_000:
        raise ValueError("write bits a second from 10k to 1000M, such as 2500k or 4M")
    return bits


def _check_bytes(value: object) -> object:
    """Pydantic reads only the start, so that 1,5TB would be one byte, and `20GB each` a cap for all."""
    if isinstance(value, str) and not re.fullmatch(r"\s*\d*\.?\d+\s*[A-Za-z]*\s*", value):
        raise ValueError("write one number and its unit, with no comma, such as 20GB or 1.5TB")
    return value


def _parse_fps(value: object) -> float:
    with suppress(ValueError, ArithmeticError):
        top, slash, bottom = str(value).partition("/")
        if 0.001 <= (fps := float(top) / float(bottom if slash else 1)) <= 1000:
            return fps
    raise ValueError("write frames a second from 0.001 to 1000, such as 10 or 30000/1001")


def _check_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", name):
        raise ValueError(
            "a name goes into file names, so it cannot be blank or hold / or a control character"
        )
    return name


def _check_location(value: object) -> str:
    """Pydantic's own check would refuse a file name that is not UTF-8, as a recorder's card may hold."""
    if not isinstance(value, (str, int)) or value == "":
        raise ValueError("expected a file, a device, a URL or a gst: pipeline")
    if len(text := str(value)) > MAX_TEXT:
        raise ValueError(f"is over {MAX_TEXT} characters long; shorten it")
    return text if is_pipeline(text) or "://" in text else check_path(text)


def _check_file(value: object) -> object:
    return check_path(value) if isinstance(value, str) else value


def _parse_codec(text: str) -> str:
    return GSTREAMER_PREFIX + text[len(GSTREAMER_PREFIX) :] if is_pipeline(text) else text.lower()


def _parse_input_options(options: dict[str, str]) -> dict[str, str]:
    return {key: value.lower() if key in _WORD_OPTIONS else value for key, value in options.items()}


Location = Annotated[str, PlainValidator(_check_location)]
Output = Annotated[Location, AfterValidator(lambda text: re.sub(r"(?i)\{name\}", "{name}", text))]
_AS_LIST = BeforeValidator(lambda one: [one] if isinstance(one, str) else [] if one is None else one)
_AS_CAMERA = BeforeValidator(lambda value: {"source": value} if isinstance(value, (str, int)) else value)


class Options(Controls):
    """What can be set for all cameras at the top level, and again for one."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    output: Annotated[list[Output], _AS_LIST] = Field(default=[], max_length=MAX_OUTPUTS, repr=False)
    every: int | None = Field(default=None, ge=1)
    side_by_side: bool = False
    max_frames: int | None = Field(default=None, ge=1)
    codec: Annotated[str, AfterValidator(_parse_codec)] | None = None
    bitrate: Annotated[int, BeforeValidator(_parse_bitrate)] | None = None
    gop: int | None = Field(default=None, ge=1, le=100_000)
    fps: Annotated[float, BeforeValidator(_parse_fps)] | None = None
    pipe_format: Literal["matroska", "nut", "y4m", "mpegts"] = "matroska"
    segment_seconds: float | None = Field(default=None, ge=1)
    max_disk: Annotated[ByteSize, BeforeValidator(_check_bytes)] | None = Field(default=None, ge=100_000)
    max_age: Annotated[float, BeforeValidator(parse_duration)] | None = None
    audio: bool = True
    transport: Literal["tcp", "udp"] = "tcp"
    timeout: float = Field(default=DEFAULT_TIMEOUT, ge=0.5, le=MAX_TIMEOUT)
    snapshot_seconds: float = Field(default=DEFAULT_SNAPSHOT_SECONDS, ge=0.05, le=MAX_TIMEOUT / 2)
    input_options: Annotated[dict[str, str], AfterValidator(_parse_input_options)] = Field(
        default={}, repr=False
    )
    trust: Location | None = None
    output_trust: Location | None = None
    loop: bool = False
    overwrite: bool = False
    skip_existing: bool = False
    alarm: Annotated[AlarmSettings, AS_ALARM] = AlarmSettings()

    def source_at(self, text: str) -> Endpoint:
        return replace(parse_source(text), trust=trust_from(self.trust, "--trust (in a config, `trust:`)"))

    def output_at(self, text: str) -> Endpoint:
        setting = "--output-trust (in a config, `output_trust:`)"
        return replace(parse_output(text), trust=trust_from(self.output_trust, setting))


class CameraSettings(Options):
    source: Location = Field(repr=False)
    name: Annotated[str, Field(max_length=100), AfterValidator(_check_name)] | None = None


class Settings(Options, Document):
    cameras: list[Annotated[CameraSettings, _AS_CAMERA]] = Field(min_length=1)
    model: Annotated[str, BeforeValidator(_check_file)] | None = None
    backend: Annotated[str, AfterValidator(lambda name: name.lower()), AfterValidator(check_backend)] = "auto"
    mode: Mode | None = None
    state: Annotated[Path, BeforeValidator(_check_file)] | None = None
    stats_json: Annotated[Path, BeforeValidator(_check_file)] | None = None
    preview: Annotated[Address, BeforeValidator(_parse_address)] | None = None
    preview_token: SecretStr | None = Field(
        default_factory=lambda: variable(TOKEN_VARIABLE) or None, validate_default=True
    )
    serve: Annotated[Address, BeforeValidator(_parse_address)] | None = None
    serve_login: SecretStr | None = Field(
        default_factory=lambda: variable(LOGIN_VARIABLE) or None, validate_default=True
    )
    mqtt: Annotated[MqttSettings | None, AS_RECEIVER] = None
    webhook: Annotated[WebhookSettings | None, AS_RECEIVER] = None

    def options_for(self, camera: CameraSettings) -> Options:
        own = camera.model_fields_set & Options.model_fields.keys()
        return self.model_copy(update={key: getattr(camera, key) for key in own})


def load_settings(
    config: Path | None = None, flags: dict[str, str] | None = None, /, **overrides: Any
) -> Settings:
    """The settings in a config file, if any. `overrides` win, also over what is set for one camera.

    A fault in an override is named by its entry in `flags`, if it has one.
    """
    content = _expand(read_yaml(config, as_typed=True), config) if config else {}
    if isinstance(content, dict):
        content |= overrides
        for camera in content["cameras"] if isinstance(content.get("cameras"), list) else ():
            for key in overrides.keys() & Options.model_fields if isinstance(camera, dict) else ():
                camera.pop(key, None)
    return validate(Settings, content, config or "", flags)


def _expand(content: Any, config: Path, depth: int = 0) -> Any:
    """Replace each ${VARIABLE} in the values, and a leading ~. No setting lies deeper than `_MAX_DEPTH`."""
    if isinstance(content, dict) and depth < _MAX_DEPTH:
        return {key: _expand(value, config, depth + 1) for key, value in content.items()}
    if isinstance(content, list) and depth < _MAX_DEPTH:
        return [_expand(value, config, depth + 1) for value in content]
    if not isinstance(content, str):
        return content
    if len(content) > MAX_TEXT:
        raise InputError(f"{config}: a value is over {MAX_TEXT} characters long; shorten it")
    content = re.sub(r"^~/", "${HOME}/", content)

    def value_of(reference: re.Match[str]) -> str:
        if not reference[1].isidentifier():
            raise InputError(f"{config}: write a variable as ${{NAME}}, with only letters, digits and _")
        if not (value := variable(reference[1])):
            raise InputError(f"{config}: the environment variable {reference[1]} is not set; export it")
        return _escaped(value, content[: reference.start()], content[reference.end() :])

    return re.sub(r"\$\{([^{}]*)\}", value_of, content)


def _escaped(value: str, before: str, after: str) -> str:
    """In a URL's login or query, or between a pipeline's quotes, a value is text whatever it looks like."""
    _, in_url, rest = before.rpartition(" ")[2].partition("://")
    in_login = in_url and "/" not in rest.rpartition("://")[2] and re.match(r"[^/\s]*@", after)
    if in_login or ("?" in rest and before.endswith("=")):
        return quote(value, safe="", errors="surrogateescape")
    if is_pipeline(before) and before.count('"') % 2:
        return re.sub(r'(["\\])', r"\\\1", value)
    return value
