"""The settings in an srt:// URL's query."""

import os
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from unhaze.base.errors import InputError
from unhaze.runtime.config.urls import Address

# Those of FFmpeg's that change nothing here are taken too, so that its URLs can be pasted.
_KEYS = ("mode", "streamid", "passphrase", "pbkeylen", "latency", "pkt_size", "transtype")
_MAX_STREAM_ID = 512
# FFmpeg counts a latency in microseconds and SRT's own tools in milliseconds. No useful one is both.
_LEAST_MICROSECONDS = 10_000


class SrtSettings(NamedTuple):
    address: Address
    listens: bool
    stream_id: bytes
    passphrase: bytes
    key_bytes: int  # 0: as the other side wishes
    latency_ms: int


def srt_settings(target: str, label: str) -> SrtSettings:
    """Its errors quote no part of the query, which may be a part of a passphrase."""

    def refuse(reason: str) -> InputError:
        return InputError(f"{label}: {reason}")

    url = urlsplit(target)
    if not (url.hostname and url.port) or url.username or url.path.strip("/"):
        raise refuse("an SRT URL has a port, and no login or path; name a stream with `?streamid=`")
    pairs = (pair.partition("=") for pair in url.query.split("&") if pair)
    query = {key.lower(): unquote_to_bytes(os.fsencode(value)) for key, _, value in pairs}
    if query.keys() - set(_KEYS):
        raise refuse(f"its query may set only {', '.join(_KEYS[:5])}; in a value, write & as %26")
    mode, passphrase = query.get("mode", b"caller").lower(), query.get("passphrase", b"")
    latency, key_bytes = query.get("latency", b"120"), query.get("pbkeylen", b"0")
    address = Address(url.hostname, url.port)
    if mode not in (b"caller", b"listener"):
        raise refuse("its mode must be caller or listener")
    if passphrase and not 10 <= len(passphrase) <= 79:
        raise refuse("its passphrase must have 10 to 79 characters")
    if mode == b"listener" and not (passphrase or address.is_loopback):
        raise refuse("other machines could reach this listener, so it needs a passphrase; add one to its URL")
    if not (latency.isdigit() and len(latency) < 9):
        raise refuse("its latency must be a whole number of milliseconds, such as 200")
    if key_bytes not in (b"0", b"16", b"24", b"32"):
        raise refuse("its pbkeylen must be 16, 24 or 32")
    if len(stream_id := query.get("streamid", b"")) > _MAX_STREAM_ID:
        raise refuse(f"its streamid is over {_MAX_STREAM_ID} characters; shorten it")
    milliseconds = int(latency) // (1000 if int(latency) >= _LEAST_MICROSECONDS else 1)
    return SrtSettings(address, mode == b"listener", stream_id, passphrase, int(key_bytes), milliseconds)
