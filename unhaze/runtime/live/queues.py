"""Where a camera's frames and packets wait. These drop the old instead of building up delay."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class _Queue(Generic[T]):
    def __init__(self, on_drop: Callable[[int], None], counts: Callable[[T], bool] = lambda _: True) -> None:
        """`on_drop` is told how many items were dropped, of those for which `counts` is true."""
        self._on_drop, self._counts = on_drop, counts
        self._items: deque[tuple[float, T]] = deque()
        self._changed = threading.Condition()
        self._closed = False

    def get(self) -> tuple[float, T] | None:
        """Wait for an item and the time at which it was put. None once closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed)
            return self._take() if self._items else None

    def is_idle_for(self, seconds: float) -> bool:
        """Wait that long for `get` to have an answer."""
        with self._changed:
            return not self._changed.wait_for(lambda: self._items or self._closed, seconds)

    def close(self, *, discard: bool = False) -> None:
        with self._changed:
            self._closed = True
            if discard:
                self._drop(len(self._items))
            self._changed.notify_all()

    def _take(self) -> tuple[float, T]:
        return self._items.popleft()

    def _append(self, item: T) -> None:
        if self._closed:
            self._on_drop(self._counts(item))
        else:
            self._items.append((time.monotonic(), item))
            self._changed.notify()

    def _oldest_age(self) -> float:
        return time.monotonic() - self._items[0][0] if self._items else 0.0

    def _drop(self, count: int) -> None:
        self._on_drop(sum(self._counts(self._items.popleft()[1]) for _ in range(count)))


class FrameQueue(_Queue[T]):
    """Newest first, except that frames which arrive in a short burst are all kept."""

    CAPACITY = 4
    MAX_AGE = 0.06

    def put(self, frame: T) -> None:
        with self._changed:
            if len(self._items) == self.CAPACITY:
                self._drop(1)
            self._append(frame)

    def _take(self) -> tuple[float, T]:
        while len(self._items) > 1 and self._oldest_age() > self.MAX_AGE:
            self._drop(1)
        return super()._take()


class KeyframeQueue(_Queue[T]):
    """Before a decoder or an output. Packets depend on earlier ones, so it can only skip to a keyframe.

    The backlog goes at a keyframe once it is `skip_age` seconds old, and at any packet once `max_age`.
    """

    def __init__(
        self,
        on_drop: Callable[[int], None],
        counts: Callable[[T], bool] = lambda _: True,
        *,
        skip_age: float,
        max_age: float,
    ) -> None:
        super().__init__(on_drop, counts)
        self._skip_age, self._max_age = skip_age, max_age
        self._needs_keyframe = True
        self._resume_at = 0.0

    def put(self, packet: T, *, keyframe: bool) -> None:
        """Never waits."""
        with self._changed:
            if self._oldest_age() > (self._skip_age if keyframe else self._max_age):
                self.skip()
            if self._needs_keyframe and not (keyframe and time.monotonic() >= self._resume_at):
                self._on_drop(self._counts(packet))
            else:
                self._needs_keyframe = False
                self._append(packet)

    def skip(self, seconds: float = 0) -> None:
        """Drop the backlog, and all that comes before the first keyframe after `seconds`."""
        with self._changed:
            self._drop(len(self._items))
            self._needs_keyframe, self._resume_at = True, time.monotonic() + seconds
