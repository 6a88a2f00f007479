"""Models that outlive a call: they open again in another process, and wait for the next `dehaze_images`."""

import atexit
import ctypes
import os
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from unhaze.base.catalog import PRESETS, find_model
from unhaze.base.closing import Closing
from unhaze.base.info import Mode
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.factory import open_corrector

MOST_IDLE = 4


class Model(Closing):
    """A corrector that each process opens for itself, when it first needs it."""

    def __init__(self, model: str | Path | None, backend: str, mode: Mode | None, batch: int = 1) -> None:
        found = find_model(model)
        # Another process may have another working folder.
        self._name = found.name if found.name in PRESETS else str(Path(found.name).absolute())
        self._backend, self._mode, self._batch = backend, mode, batch
        self._corrector: Corrector | None = None
        # Training writes new weights under an old name.
        files = [(file.st_ino, file.st_size, file.st_mtime_ns) for file in map(os.stat, found.paths)]
        self.key: Hashable = (self._name, backend, mode, batch, *files)

    def opened(self) -> Corrector:
        if self._corrector is None:
            self._corrector = open_corrector(self._name, self._backend, mode=self._mode, batch=self._batch)
            _opened.add(self)
        return self._corrector

    def close(self) -> None:
        corrector, self._corrector = self._corrector, None
        if corrector:
            corrector.close()

    def abandon(self) -> None:
        """After a fork. To free the parent's corrector would wait for threads that the child lacks."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._corrector))
        self._corrector = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_corrector": None}


_opened = WeakSet[Model]()
# Oldest first. Each step on it is atomic, since a fork could leave a lock held for good.
_idle = deque[Model]()


@contextmanager
def borrowed(wanted: Model) -> Iterator[Corrector]:
    """Its corrector, or that of an idle model like it, for this thread alone. It then stays open."""
    with ExitStack() as on_error:
        model = on_error.enter_context(_take_idle(wanted.key) or wanted)
        yield model.opened()
        on_error.pop_all()
    _idle.append(model)
    close_idle(keep=MOST_IDLE)


@atexit.register
def close_idle(keep: int = 0) -> None:
    with suppress(IndexError):  # Another thread took the last.
        while len(_idle) > keep:
            _idle.popleft().close()


def _take_idle(key: Hashable) -> Model | None:
    for model in _idle.copy():
        if model.key == key:
            with suppress(ValueError):  # Another thread took it.
                _idle.remove(model)
                return model
    return None


def _abandon_all() -> None:
    for model in _opened:
        model.abandon()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_abandon_all)
