"""The streams of a run as they are now. Cameras come and go, so nothing else may keep a list of them."""

import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from unhaze.base.errors import InputError
from unhaze.runtime.status.stream import StreamStatus


class Registry:
    """Reading never waits. A camera keeps its status while it keeps its name, also when disabled."""

    def __init__(self, statuses: Iterable[StreamStatus] = ()) -> None:
        self._statuses = tuple(statuses)
        self._listeners: list[Callable[[], None]] = []
        self.changing = threading.RLock()  # held through each change, and while its listeners run
        self.keeps_controls: Callable[[], bool] = lambda: True  # whether a change would outlast a restart

    def __iter__(self) -> Iterator[StreamStatus]:
        """In the config's order. A change meanwhile does not disturb it."""
        return iter(self._statuses)

    def __getitem__(self, number: int) -> StreamStatus:
        return self._statuses[number]

    def find(self, key: str) -> StreamStatus | None:
        """By name, or else by number from 0. The name wins, so that a camera named 1 can be reached."""
        statuses = self._statuses
        keys = {str(number): status for number, status in enumerate(statuses)}
        keys |= {_as_typed(status.name): status for status in statuses}
        return next((status for status in statuses if status.name == key), keys.get(_as_typed(key)))

    @contextmanager
    def subscribed(self, listener: Callable[[], None]) -> Iterator[None]:
        """Call `listener` now, and after each change of the streams or their controls, one call at a time."""
        with self.changing:
            listener()
            self._listeners = [*self._listeners, listener]
        try:
            yield
        finally:
            self._listeners = [other for other in self._listeners if other is not listener]

    def replace(self, statuses: Iterable[StreamStatus]) -> None:
        with self.changing:
            self._statuses = tuple(statuses)
            self._announce()

    def adjust(self, status: StreamStatus, changes: dict[str, Any]) -> None:
        """Set some of a stream's `Controls` to checked values. It may take seconds, to stop a camera."""
        with self.changing:
            for key in ("enabled", "size") if status.is_file or status.piped else ():
                if key in changes and changes[key] != getattr(status.controls, key):
                    cause = "is a file" if status.is_file else "uses a pipe"
                    raise InputError(f"{status.name}: {cause}, so `{key}` can be set only before it starts")
            status.controls = status.controls.model_copy(update=changes)
            self._announce()

    def _announce(self) -> None:
        for listener in self._listeners:
            listener()


def _as_typed(name: str) -> str:
    """As JSON shows it, and with accents in the form that keyboards give."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())
