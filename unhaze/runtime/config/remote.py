"""Asking an HTTP server whether a URL is a video file. A camera at such a URL sends without end."""

from pathlib import Path
from urllib.parse import urlsplit

import av

from unhaze.media.containers import is_video
from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.config.tls import url_options


def is_named_as_file(source: Endpoint) -> bool:
    return is_video(Path(urlsplit(source.target).path))


def is_true_length(size: int | None) -> bool:
    # Cameras that must state a length give the largest that they can think of.
    return size is not None and size > 0 and size not in (2**30, 2**31 - 1, 2**32 - 1, 2**63 - 1)


def has_length(source: Endpoint, options: dict[str, str], timeout: float, *, if_absent: bool) -> bool:
    """False also if the server does not answer. The source is then tried as a camera, and asked again."""
    try:
        with av.open(source.target, "r", "data", url_options(source) | options, timeout=timeout) as answer:
            return is_true_length(answer.size)
    except av.HTTPNotFoundError:
        return if_absent
    except (av.FFmpegError, OSError):
        return False
