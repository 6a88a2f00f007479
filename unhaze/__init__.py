"""Removes haze and fog from video and stills."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from unhaze.base.errors import InputError, UnhazeError, require

# ONNX Runtime would otherwise report each use to its maker, under an identifier of this device.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "DehazedFrame",
    "Dehazer",
    "Frames",
    "InputError",
    "UnhazeError",
    "dehaze_images",
    "dehaze_video",
    "frames",
]

# Importing the package must not import OpenCV and PyAV: training and `--help` do without them.
_MODULES = {
    "Dehazer": "dehazer",
    "dehaze_images": "dehazer",
    "dehaze_video": "video",
    "frames": "frames",
    "Frames": "frames",
    "DehazedFrame": "frames",
}

if TYPE_CHECKING:
    from unhaze import nn as nn
    from unhaze.runtime.api.dehazer import Dehazer, dehaze_images
    from unhaze.runtime.api.frames import DehazedFrame, Frames, frames
    from unhaze.runtime.api.video import dehaze_video

    __version__: str
else:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return getattr(import_module(f"unhaze.runtime.api.{_MODULES[name]}"), name)
        if name == "nn":
            require("torch", extra="torch", purpose="unhaze.nn")
            return import_module("unhaze.nn")
        if name == "__version__":
            return import_module("importlib.metadata").version("unhaze")
        raise AttributeError(f"module 'unhaze' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
