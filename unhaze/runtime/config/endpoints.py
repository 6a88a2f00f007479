"""What a source or an output names: a file, numbered frames, a pipe, a device, a URL or a pipeline."""

import ipaddress
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from unhaze.base.errors import InputError
from unhaze.base.redaction import secrets_in
from unhaze.media.containers.patterns import Pattern, find_pattern

GSTREAMER_PREFIX = "gst:"
# FFmpeg cuts a longer RTSP login short, which a camera would count as a wrong password.
MAX_RTSP_LOGIN = 127
TRUST_ANY = "any"
TRUST_VARIABLE = "UNHAZE_TRUST"

_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+]*)://(.*?)\s*", re.DOTALL)
_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]{1,253})(?::(\d{1,5}))?")
Kind = Literal[
    "file",
    "demo",
    "pipe",
    "numbered",
    "device",
    "rtsp",
    "http",
    "rtmp",
    "srt",
    "hls",
    "gstreamer",
    "served",
    "mqtt",
]
_SCHEMES: dict[str, Kind] = {
    "rtsp": "rtsp",
    "rtsps": "rtsp",
    "http": "http",
    "https": "http",
    "rtmp": "rtmp",
    "rtmps": "rtmp",
    "srt": "srt",
}
_MISTYPED_URL = re.compile(rf"(?i)\W*({'|'.join(_SCHEMES)})(:|//)|[\w.-]+\.\w+:\d+[/?]")


class Trust(NamedTuple):
    """Which certificates are believed."""

    value: str | None  # a PEM file, TRUST_ANY, or None for the system's roots
    setting: str  # how the user changes it


def trust_from(text: str | None, setting: str) -> Trust:
    return Trust(TRUST_ANY if text and text.lower() == TRUST_ANY else text or None, setting)


def _default_trust() -> Trust:
    return trust_from(variable(TRUST_VARIABLE), f"the variable {TRUST_VARIABLE}")


def variable(name: str) -> str:
    # A file of variables that was saved on Windows leaves a carriage return on each.
    return os.environ.get(name, "").rstrip("\r")


@dataclass(frozen=True)
class Endpoint:
    """Only `target` can hold a password: hand it to the library that opens it, and to nothing else."""

    kind: Kind
    target: str = field(repr=False)
    label: str
    name: str
    trust: Trust = field(default_factory=_default_trust)
    read_as_encoded: bool = False  # whether a %XX in its password was taken for one character

    @property
    def login_advice(self) -> str:
        """What to say when its login is refused."""
        if self.read_as_encoded:
            return (
                "wrong user name or password; a % and two hex digits in the password were read as encoded, "
                "so if the % is meant, write it as %25"
            )
        return "wrong user name or password; check both"

    @property
    def is_camera(self) -> bool:
        return self.kind not in ("file", "demo", "pipe", "numbered")

    @property
    def pattern(self) -> Pattern:
        """Of numbered frames."""
        pattern = find_pattern(self.target)
        assert pattern
        return pattern

    def __str__(self) -> str:
        return self.label


class Address(NamedTuple):
    host: str
    port: int  # 0: any free port

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_source(text: str) -> Endpoint:
    if text == "demo" or (text.lower() == "demo" and not os.path.exists(text)):
        return Endpoint("demo", "demo", "demo", "demo")
    if text == "-":
        return Endpoint("pipe", text, "stdin", "stdin")
    if text.isdecimal():
        text = f"/dev/video{int(text)}"
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return Endpoint("device", text, text, Path(text).name)
    if is_pipeline(text):
        return _parse_pipeline(text)
    return _parse_file_or_url(text)


def parse_output(text: str) -> Endpoint:
    if text == "-":
        return Endpoint("pipe", text, "stdout", "stdout")
    if is_pipeline(text):
        return _parse_pipeline(text)
    output = _parse_file_or_url(text)
    if output.kind == "http":
        raise InputError(f"{output}: cannot publish over HTTP; name a file, such as a .m3u8 for a web server")
    is_playlist = output.kind == "file" and Path(text).suffix.lower() == ".m3u8"
    return replace(output, kind="hls") if is_playlist else output


def parse_receiver(text: str, kind: Kind, key: str) -> Endpoint:
    """A webhook or a broker, whose scheme is `kind`, with an s for TLS."""
    if not (url := _URL.fullmatch(text)) or url[1].lower() not in (kind, f"{kind}s"):
        raise InputError(f"{key}: write it as {kind}://host:port, or with {kind}s:// for TLS")
    return _parse_url(url[1].lower(), url[2], {url[1].lower(): kind})


def is_pipeline(text: str) -> bool:
    return text.lower().startswith(GSTREAMER_PREFIX)


def _parse_pipeline(text: str) -> Endpoint:
    elements = text[len(GSTREAMER_PREFIX) :].strip()
    if not elements:
        raise InputError("gst: has no pipeline after it; quote it, as in 'gst:videotestsrc is-live=true'")
    return Endpoint("gstreamer", elements, "GStreamer pipeline", "camera")


def _parse_file_or_url(text: str) -> Endpoint:
    if url := _URL.fullmatch(text):
        return _parse_url(url[1].lower(), url[2])
    if re.match(r"[^/]*:.*@", text) and not Path(text).exists():
        raise InputError("a login was given without a URL; write it as rtsp://user:password@host/path")
    if _MISTYPED_URL.match(text) and not os.path.exists(text):
        raise InputError("a URL does not start with rtsp:// or the like; write it as rtsp://host:port/path")
    if (pattern := find_pattern(text)) and not os.path.exists(text):
        name = pattern.before.strip(" ._-") or pattern.folder.resolve().name or "frames"
        return Endpoint("numbered", text, text, name)
    return Endpoint("file", text, text, Path(text).stem)


def _parse_url(scheme: str, rest: str, kinds: dict[str, Kind] = _SCHEMES) -> Endpoint:
    if scheme not in kinds:
        raise InputError(f"{scheme}:// URLs are not supported; use one of {', '.join(kinds)}")
    login, location = _split_login(rest)
    host = _HOST.match(location)
    path = location[host.end() :] if host else ""
    if not host or path[:1] not in ("", "/", "?") or int(host[2] or 0) > 65535:
        raise InputError(f"a URL has no usable host; write it as {scheme}://user:password@host:port/path")
    encoded = any(map(_is_escaped, [*filter(_is_encoded, login.split(":", 1)[1:]), *secrets_in(path)]))
    login = ":".join(map(_percent_encoded, login.split(":", 1)))
    # A path or a query may hold a key in any form, so the label and the name stop before them.
    label = f"{scheme}://{host[0]}"
    if kinds[scheme] == "rtsp" and len(login) > MAX_RTSP_LOGIN:
        raise InputError(f"{label}: the login is over {MAX_RTSP_LOGIN} characters once encoded; shorten it")
    name = host[1].strip("[]").replace(":", "-")
    target = f"{scheme}://{login}{'@' if login else ''}{host[0]}{_sent_whole(path, kinds[scheme])}"
    return Endpoint(kinds[scheme], target, label, name, read_as_encoded=encoded)


def _sent_whole(path: str, kind: Kind) -> str:
    """In a value, a # would end the URL and a space the request. RTSP sends a path's # as it is."""
    values = r"\?.*" if kind == "rtsp" else r"[?=].*"
    return re.sub(values, lambda found: found[0].replace("#", "%23"), path).replace(" ", "%20")


def _percent_encoded(typed: str) -> str:
    """People paste passwords as they are. One that is valid in a URL as it stands is taken as encoded."""
    literal = unquote(typed, errors="surrogateescape") if _is_encoded(typed) else typed
    return quote(literal, safe="", errors="surrogateescape")


def _is_encoded(typed: str) -> bool:
    decoded = unquote(typed, errors="surrogateescape")
    return decoded.isprintable() and not re.search(r"[@#/?\s]|%(?![0-9A-Fa-f]{2})", typed)


def _is_escaped(password: str) -> bool:
    """Whether the user typed a %XX in it. One from a ${VARIABLE} is literal, and was encoded by us."""
    decoded = unquote(password, errors="surrogateescape")
    return decoded != password and decoded not in map(variable, os.environ)


def _split_login(rest: str) -> tuple[str, str]:
    login, _, location = rest.rpartition("@")
    before_path, *path = re.split(r"/|\?\w+=", login, maxsplit=1)
    if path and ":" not in before_path:
        return "", rest
    if path and _HOST.fullmatch(before_path.rpartition("@")[2]):
        # Either side could be the host, and a wrong guess would send the password there.
        raise InputError(
            "a URL has an @ after a / or a ?, so its host is unclear; "
            "in a password write / as %2F and ? as %3F, and in a path write @ as %40"
        )
    return login, location
