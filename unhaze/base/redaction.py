"""Keeping cameras' passwords and keys out of `ps`, and out of text such as a library's error."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import PurePath

MASK = "***"
# As our own advice writes them.
_EXAMPLE = "user:password@"
_EXAMPLE_PATH = "/path"
# The addresses that we serve at, which their viewers need whole.
_ours: set[str] = set()

# Where a URL's scheme ends. pathlib leaves it one of its slashes.
_START = r"://|(?:rtsps?|https?|rtmps?|srt|s?ftp|mqtts?):/(?!/)"
# A password may hold any character, so a login runs to the last @ of the line.
_LOGIN = re.compile(rf"({_START})(.*@)|(?<![^\s:/'\"])[^\s:/'\"]+:(?!/)\S*@", re.IGNORECASE)
# What follows a URL's host, up to the punctuation of the sentence.
_PATH = re.compile(rf"((?:{_START})[^\s/?,]+)([/?]\S*[^\s:;,'\")])", re.IGNORECASE)
# A URL that is a whole argument, so that its end is known: its login, its host and the rest.
_WHOLE = re.compile(rf"(?:{_START})(?:(.*)@)?([^/?]*)(.*)", re.IGNORECASE | re.DOTALL)
# Where a URL, a pipeline or a bare login starts in an argument.
_SENSITIVE = re.compile(r"(\w:/+|gst:|:(?=.*@)).+", re.IGNORECASE | re.DOTALL)
_PARAMETER = re.compile(
    r"""((?:passphrase|password|passwd|pass|pwd|pw|token|secret|key)=)("(?:\\.|[^"\\])*"|[^\s&]+)""",
    re.IGNORECASE,
)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask each of `secrets`, every URL's login, path and query, and parameters named like passwords."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, MASK)
    text = _PARAMETER.sub(rf"\1{MASK}", text)
    if "@" in text:
        text = _LOGIN.sub(
            lambda login: login[0] if login[2] == _EXAMPLE else f"{login[1] or ''}{MASK}@", text
        )
    return _PATH.sub(lambda url: url[0] if _is_public(url) else f"{url[1]}/{MASK}", text)


def public(url: str) -> str:
    """Have `redact` leave the path of this URL, which is ours and holds no secret."""
    _ours.update(found[0] for found in _PATH.finditer(url))
    return url


def _is_public(url: re.Match[str]) -> bool:
    return url[2] == _EXAMPLE_PATH or url[0] in _ours


def masks_for(arguments: Iterable[str]) -> list[tuple[str, str]]:
    """Each way that a message may quote a URL among the arguments, with what to show instead.

    No pattern can find where such a URL ends in a sentence, since it may hold spaces and punctuation.
    """
    masks = {}
    for argument in arguments:
        for quoted in (argument, str(PurePath(argument)), repr(argument)[1:-1], repr(argument.lower())[1:-1]):
            if url := _WHOLE.search(quoted):
                login, host, path = url.groups()
                mask = f"{MASK}@" * bool(login) + host + f"/{MASK}" * (len(path) > 1)
                masks[url[0]] = quoted[url.start() : url.start(1 if login is not None else 2)] + mask
    changed = [(secret, mask) for secret, mask in masks.items() if MASK in mask]
    return sorted(changed, key=lambda pair: -len(pair[0]))


def hide_arguments() -> None:
    """Take URLs and pipelines out of the command line that every user of the machine can read."""
    shown = [_SENSITIVE.sub(rf"\1{MASK}", argument) for argument in sys.orig_argv]
    if shown != sys.orig_argv:
        import setproctitle

        name = setproctitle.getthreadtitle()
        setproctitle.setproctitle(os.fsencode(" ".join(shown)).decode("ascii", "backslashreplace"))
        setproctitle.setthreadtitle(name)  # by which `pgrep` and `top` know the process


def secrets_in(text: str) -> list[str]:
    """The passwords in a GStreamer pipeline or a URL, to mask wherever they are quoted on their own."""
    logins = re.findall(r"://[^:/\s]*:(\S*)@", text)
    return logins + [re.sub(r'\\(.)|"', r"\1", value) for _, value in _PARAMETER.findall(text)]
