"""The one CUDA context in which NVDEC and NVENC work. Each of their own would take hundreds of megabytes."""

from functools import cache
from typing import Any

import av
from av.codec.hwaccel import HWAccel

_holders: list[av.CodecContext] = []  # of the context, so that it lasts until the process ends


@cache
def shared_gpu() -> dict[str, Any]:
    """The arguments that put a decoder or an encoder in that context. Empty if it cannot be had.

    It is the primary context, which backends share too. Call this first: FFmpeg refuses one that they began.
    """
    # Before 18, PyAV gives a decoded frame without its rotation, colour tags and interlacing.
    if int(av.__version__.partition(".")[0]) < 18:
        return {}
    try:
        device = HWAccel("cuda", allow_software_fallback=True, options={"primary_ctx": "1"})
        _holders.append(av.CodecContext.create("h264", "r", hwaccel=device))
    except (av.FFmpegError, ValueError):
        return {}
    return {"hwaccel": device}
