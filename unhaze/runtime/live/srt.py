"""An SRT connection as a file of MPEG-TS. PyAV's wheels have no SRT, so this calls the system's libsrt.

The `ffmpeg` program has it, but would show a passphrase or a login to `ps`.
"""

import ctypes
import ipaddress
import socket
import struct
import time
from ctypes.util import find_library
from functools import cache

from unhaze.base.closing import Closing
from unhaze.base.errors import InputError
from unhaze.base.threads import POLL_SECONDS
from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.config.srt import srt_settings
from unhaze.runtime.config.urls import Address
from unhaze.runtime.live.faults import PATH_RETRY_SECONDS, Fault, silence

ADVICE = "run `sudo apt install libsrt1.5-gnutls` (on Ubuntu 22.04, libsrt1.4-gnutls)"
_CONNECT_SECONDS = 3
_MESSAGE_BYTES, _LONGEST_MESSAGE = 7 * 188, 1500
# From srt.h: socket options, reasons for a rejection, and errors.
_RCVSYN, _SNDTIMEO, _RCVTIMEO, _LATENCY, _PASSPHRASE, _PBKEYLEN = 2, 13, 14, 23, 26, 27
_CONNTIMEO, _STREAMID, _IPV6ONLY = 36, 46, 54
_BADSECRET, _UNSECURE, _NO_ANSWER = 10, 11, 16
_TIMED_OUT = 6003
_LOG_NOTHING = 0


def find() -> str | None:
    return find_library("srt-gnutls") or find_library("srt")


@cache
def library() -> ctypes.CDLL:
    if not (name := find()):
        raise InputError(f"SRT needs libsrt, which is not installed; {ADVICE}")
    srt = ctypes.CDLL(name)
    srt.srt_getlasterror_str.restype = ctypes.c_char_p
    srt.srt_setloglevel(_LOG_NOTHING)
    srt.srt_startup()
    return srt


class Connection(Closing):
    """Making it, and `write`, raise Fault. `timeout` is in seconds, for each read or write."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.failure = Fault("it closed the connection")  # why `read` gave out
        self._srt, settings = library(), srt_settings(endpoint.target, endpoint.label)
        self._pending, self._buffer, self._ended = b"", ctypes.create_string_buffer(_LONGEST_MESSAGE), False
        address, self._latency_ms = _socket_address(settings.address), settings.latency_ms
        self._socket = self._srt.srt_create_socket()
        try:
            self._set(_STREAMID, settings.stream_id)
            self._set(_PASSPHRASE, settings.passphrase)
            self._set(_PBKEYLEN, settings.key_bytes)
            self._set(_LATENCY, settings.latency_ms)
            self._set(_CONNTIMEO, 1000 * _CONNECT_SECONDS)
            (self._accept if settings.listens else self._call)(address)
            self.set_timeout(timeout)
        except Fault:
            self.close()
            raise

    def set_timeout(self, seconds: float) -> None:
        for option in (_RCVTIMEO, _SNDTIMEO):
            self._set(option, round(1000 * seconds) + self._latency_ms)

    def read(self, size: int) -> bytes:
        """Ends the file instead of raising, since this is called from inside FFmpeg."""
        if not (self._pending or self._ended):
            count = self._srt.srt_recvmsg(self._socket, self._buffer, _LONGEST_MESSAGE)
            self._pending, self._ended = self._buffer.raw[: max(count, 0)], count <= 0
            if count < 0 and self._srt.srt_getlasterror(None) == _TIMED_OUT:
                self.failure = silence()
        data, self._pending = self._pending[:size], self._pending[size:]
        return data

    def write(self, data: bytes) -> None:
        """Each message holds whole packets of 188 bytes."""
        data = self._pending + data
        whole = len(data) - len(data) % 188
        self._pending = data[whole:]
        for start in range(0, whole, _MESSAGE_BYTES):
            message = data[start : min(start + _MESSAGE_BYTES, whole)]
            if self._srt.srt_sendmsg(self._socket, message, len(message), -1, 0) < 0:
                raise self.failure

    def close(self) -> None:
        self._srt.srt_close(self._socket)

    def _call(self, address: bytes) -> None:
        if self._srt.srt_connect(self._socket, address, len(address)) >= 0:
            return
        reason = self._srt.srt_getrejectreason(self._socket)
        if reason in (_BADSECRET, _UNSECURE):
            raise Fault("its passphrase is not the other side's; check both", "wrong login")
        if reason == _NO_ANSWER:
            raise Fault("nothing answers at that address")
        raise Fault(
            "the server refuses it; check the streamid and any login in it", "wrong path", PATH_RETRY_SECONDS
        )

    def _accept(self, address: bytes) -> None:
        listener, deadline = self._socket, time.monotonic() + _CONNECT_SECONDS
        self._set(_RCVSYN, 0)
        self._set(_IPV6ONLY, 1)
        self._check(self._srt.srt_bind(listener, address, len(address)))
        self._check(self._srt.srt_listen(listener, 1))
        while (caller := self._srt.srt_accept(listener, None, None)) < 0:
            if time.monotonic() > deadline:
                raise Fault("nobody has called it yet", retry_after=0.1)
            time.sleep(POLL_SECONDS)
        self.close()
        self._socket = caller
        self._set(_RCVSYN, 1)

    def _set(self, option: int, value: int | bytes) -> None:
        if data := struct.pack("i", value) if isinstance(value, int) else value:
            self._check(self._srt.srt_setsockflag(self._socket, option, data, len(data)))

    def _check(self, result: int) -> None:
        if result < 0:
            raise Fault(self._srt.srt_getlasterror_str().decode(errors="replace"))


def _socket_address(address: Address) -> bytes:
    """As C's `struct sockaddr`. IPv4 comes first, since UDP would not tell us that IPv6 is not served."""
    try:
        family, _, _, _, place = min(socket.getaddrinfo(*address, type=socket.SOCK_DGRAM))
    except (OSError, UnicodeError):
        raise Fault("its host's name is not known") from None
    start, host = struct.pack("H", family) + struct.pack("!H", address.port), ipaddress.ip_address(place[0])
    return start + (host.packed + bytes(8) if host.version == 4 else bytes(4) + host.packed + bytes(4))
