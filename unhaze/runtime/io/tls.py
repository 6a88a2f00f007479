"""Whom to believe at the other end of a URL: FFmpeg's options for that, and why a certificate was refused."""

import os
import socket
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from unhaze.base.errors import InputError
from unhaze.base.files import check_input
from unhaze.runtime.config.endpoints import TRUST_ANY, Endpoint

_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443, "mqtts": 8883}
# The GnuTLS in PyAV's wheels looks only where Red Hat keeps the roots, and OpenSSL may name only a folder.
_DEBIAN_ROOTS = "/etc/ssl/certs/ca-certificates.crt"
_HANDSHAKE_SECONDS = 2.0


class Untrusted(OSError):
    """Its message says what to do, and holds no secret."""


def url_options(endpoint: Endpoint) -> dict[str, str]:
    """The options with which FFmpeg must open any URL, since by default it accepts every certificate.

    Plain URLs need them too, because they may redirect. This may make a short connection of its own.
    """
    if not endpoint.uses_tls:
        return {}
    if endpoint.trust.value == TRUST_ANY:
        return {"tls_verify": "0"}
    options = {"tls_verify": "1", "ca_file": _roots(endpoint), "verifyhost": _pinned_name(endpoint)}
    return {key: value for key, value in options.items() if value}


def check_trust(endpoint: Endpoint) -> None:
    """Refuse a file that holds no certificate, where FFmpeg would just trust nobody."""
    if endpoint.trust.value in (None, TRUST_ANY) or not endpoint.uses_tls:
        return
    check_input(path := Path(str(endpoint.trust.value)))
    try:
        ssl.create_default_context(cafile=path)
    except ssl.SSLError:
        raise InputError(
            f"{path}: holds no certificate as PEM text; convert it with `openssl x509 -in FILE -out FILE.pem`"
        ) from None


def certificate_problem(endpoint: Endpoint) -> str | None:
    """Why the server is not believed, and what to do. FFmpeg reports that as a bare I/O error."""
    if endpoint.trust.value == TRUST_ANY:
        return None
    try:
        _handshake(endpoint, check_name=not _pinned_name(endpoint))
    except ssl.SSLCertVerificationError as error:
        setting = endpoint.trust.setting
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}); "
            f"name a PEM file of it with {setting}, or accept whoever answers with the value `{TRUST_ANY}`"
        )
    except (OSError, UnicodeError):
        pass
    return None


def client_context(endpoint: Endpoint) -> ssl.SSLContext:
    """For Python's own connections, what `url_options` is for FFmpeg's."""
    return _context(endpoint, check_name=endpoint.trust.value != TRUST_ANY and not _pinned_name(endpoint))


def _roots(endpoint: Endpoint) -> str | None:
    system = ssl.get_default_verify_paths().cafile or (
        _DEBIAN_ROOTS if os.path.exists(_DEBIAN_ROOTS) else None
    )
    return endpoint.trust.value or system


def _pinned_name(endpoint: Endpoint) -> str | None:
    """The name in the server's certificate, if the user trusts that very one.

    A camera makes its certificate for a name such as `IPC`, and is reached by its address.
    """
    if not endpoint.trust.value:
        return None
    try:
        trusted = "".join(Path(endpoint.trust.value).read_text("latin-1").split())
        certificate, fields = _handshake(endpoint, check_name=False)
    except (OSError, UnicodeError):
        return None
    if "".join(ssl.DER_cert_to_PEM_cert(certificate).split()) not in trusted:
        return None
    names = [name for kind, name in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    names += [name for part in fields["subject"] for kind, name in part if kind == "commonName"]
    return next(iter(names), None)


def _context(endpoint: Endpoint, *, check_name: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers("DEFAULT:@SECLEVEL=1")  # GnuTLS, too, takes the short keys of old cameras.
    context.check_hostname = check_name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if endpoint.trust.value == TRUST_ANY:
        context.verify_mode = ssl.CERT_NONE
    elif roots := _roots(endpoint):
        context.load_verify_locations(roots)
    return context


def _handshake(endpoint: Endpoint, *, check_name: bool) -> tuple[bytes, dict[str, Any]]:
    """The server's certificate and its fields. No login or path is sent."""
    url = urlsplit(endpoint.label)
    if url.scheme not in _PORTS:
        raise ConnectionError("not TLS")
    context = _context(endpoint, check_name=check_name)
    address = (url.hostname, url.port or _PORTS[url.scheme])
    with (
        socket.create_connection(address, _HANDSHAKE_SECONDS) as connection,
        context.wrap_socket(connection, server_hostname=url.hostname) as secured,
    ):
        return secured.getpeercert(binary_form=True) or b"", dict(secured.getpeercert() or {})
