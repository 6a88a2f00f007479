"""A camera's learnt views as a file, so that they outlast a restart."""

import logging
from pathlib import Path

import numpy as np
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from unhaze.base.documents import Document, Section, parse_json
from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.files import reporting_write_errors, write_bytes
from unhaze.runtime.alarm.edges import CELLS, SIZE
from unhaze.runtime.alarm.views import MOST_VIEWS, View

log = logging.getLogger(__name__)

_SHAPES = {"picture": SIZE[::-1], "weights": CELLS[::-1]}


class _Times(Section):
    seconds: float = Field(ge=0)
    thin_seconds: float = Field(ge=0)
    dimmed_seconds: float = Field(ge=0)
    is_dirty: bool


class _Header(Document):
    views: list[_Times] = Field(max_length=MOST_VIEWS)


def read_views(path: Path) -> list[View]:
    """A damaged file holds none, since they can be learnt again."""
    try:
        with safe_open(path, "numpy") as file:
            header = parse_json(_Header, (file.metadata() or {}).get("unhaze", ""), "its header")
            return [
                View(_array(file, number, "picture"), _array(file, number, "weights"), **dict(times))
                for number, times in enumerate(header.views)
            ]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, SafetensorError, InputError, TypeError) as error:
        log.warning("%s: cannot be read, so the camera learns its view again (%s)", path, error)
        return []


def write_views(path: Path, views: list[View]) -> None:
    """A full disk must not stop the alarm."""
    times = [_Times(**{key: getattr(view, key) for key in _Times.model_fields}) for view in views]
    arrays = {
        f"{number}.{name}": getattr(view, name).astype(np.float32)
        for number, view in enumerate(views)
        for name in _SHAPES
    }
    try:
        if views:
            write_bytes(path, save(arrays, {"unhaze": _Header(views=times).model_dump_json()}))
        elif path.exists():
            with reporting_write_errors(path):
                path.unlink()
    except (UnhazeError, OSError) as error:
        log.error("%s with --state, or the camera's learnt view is not kept for the next start", error)


def _array(file: safe_open, number: int, name: str) -> np.ndarray:
    key = f"{number}.{name}"
    if tuple(file.get_slice(key).get_shape()) == _SHAPES[name]:
        array = file.get_tensor(key).astype(np.float64)
        if np.isfinite(array).all():
            return array
    raise InputError(f"its {name} is damaged")
