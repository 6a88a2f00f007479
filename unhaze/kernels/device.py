"""GPU memory and streams.

One rule keeps threads apart: work is queued only inside `with device.stream()`, which waits for it at the
end. Outside such a block a buffer is at rest, so any stream may read it, and its memory may be reused.
"""

import ctypes
import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unhaze.base.errors import UnhazeError
from unhaze.kernels import cuda

log = logging.getLogger(__name__)

MAX_IDLE_BYTES = 256 << 20


class Buffer:
    """Memory that goes back to its pool with the last reference to it."""

    def __init__(self, address: int, size: int) -> None:
        self.address = address
        self.size = size


class PinnedBuffer(Buffer):
    def view(self, dtype: Any = np.uint8) -> NDArray[Any]:
        """The memory as a flat array, which is valid only while this buffer is kept."""
        return np.frombuffer(memoryview((ctypes.c_char * self.size).from_address(self.address)), dtype)


class _Pool:
    """Reuses memory, because allocating or freeing it stalls every stream."""

    def __init__(self, allocator: str, deallocator: str) -> None:
        self._allocator, self._deallocator = allocator, deallocator
        self._lock = threading.Lock()
        self._sizes: dict[int, int] = {}  # by address
        self._idle: list[int] = []  # oldest first
        # The garbage collector returns buffers at any moment, even while its thread holds the lock.
        self._returned: deque[int] = deque()

    def lend(self, kind: type[Buffer], size: int) -> Any:
        with self._lock:
            while self._returned:
                self._idle.append(self._returned.popleft())
            address = next((idle for idle in reversed(self._idle) if self._sizes[idle] == size), None)
            if address is None:
                self._trim()
                address = int(cuda.call(self._allocator, size))
                self._sizes[address] = size
            else:
                self._idle.remove(address)
        buffer = kind(address, size)
        weakref.finalize(buffer, self._returned.append, address)
        return buffer

    def close(self) -> None:
        with self._lock:
            while self._sizes:
                _release(self._deallocator, self._sizes.popitem()[0])

    def _trim(self) -> None:
        while sum(self._sizes[idle] for idle in self._idle) > MAX_IDLE_BYTES:
            address = self._idle.pop(0)
            del self._sizes[address]
            cuda.call(self._deallocator, address)


class Stream:
    def __init__(self) -> None:
        runtime = cuda.runtime()
        self.handle = int(cuda.call("cudaStreamCreateWithFlags", runtime.cudaStreamNonBlocking))
        # A blocking event lets the thread sleep, where waiting for a stream would spin a core.
        flags = runtime.cudaEventBlockingSync | runtime.cudaEventDisableTiming
        self._event = cuda.call("cudaEventCreateWithFlags", flags)
        self._in_use: list[object] = []

    def keep(self, *owners: object) -> None:
        """Keep memory from being reused until the queued work is done."""
        self._in_use += owners

    def copy(self, target: Buffer, source: Buffer, size: int | None = None) -> None:
        """Queue a copy of `source`, or of its first `size` bytes."""
        self.keep(target, source)
        kind = cuda.runtime().cudaMemcpyKind.cudaMemcpyDefault
        cuda.call("cudaMemcpyAsync", target.address, source.address, size or source.size, kind, self.handle)

    def finish(self) -> None:
        cuda.call("cudaEventRecord", self._event, self.handle)
        cuda.call("cudaEventSynchronize", self._event)
        self._in_use.clear()

    def close(self) -> None:
        _release("cudaEventDestroy", self._event)
        _release("cudaStreamDestroy", self.handle)


class Device:
    """Owns memory, streams and graphs until it is closed. Any thread may use it."""

    def __init__(self) -> None:
        self._memory = _Pool("cudaMalloc", "cudaFree")
        self._pinned = _Pool("cudaMallocHost", "cudaFreeHost")
        self._idle_streams: list[Stream] = []
        self._graphs: list[Any] = []
        self._state = threading.Condition()
        self._borrowed = 0
        self._closed = False

    def allocate(self, size: int) -> Buffer:
        self._check_open()
        return self._memory.lend(Buffer, size)

    def allocate_pinned(self, size: int) -> PinnedBuffer:
        self._check_open()
        return self._pinned.lend(PinnedBuffer, size)

    def send(self, stream: Stream, array: NDArray[Any]) -> Buffer:
        """Queue a copy of the array to a new buffer, which the stream keeps."""
        staging, buffer = self.allocate_pinned(array.nbytes), self.allocate(array.nbytes)
        staging.view(array.dtype)[:] = array.ravel()
        stream.copy(buffer, staging)
        return buffer

    def fetch(self, stream: Stream, buffer: Buffer) -> PinnedBuffer:
        """Queue a copy of the buffer to the host, to be read once the stream has finished."""
        staging = self.allocate_pinned(buffer.size)
        stream.copy(staging, buffer)
        return staging

    @contextmanager
    def stream(self) -> Iterator[Stream]:
        """Borrow a stream that no other thread has, and wait for its work at the end."""
        with self._state:
            self._check_open()
            stream = self._idle_streams.pop() if self._idle_streams else Stream()
            self._borrowed += 1
        try:
            yield stream
        except BaseException:
            with suppress(cuda.GpuError):  # the first error is the one to report
                stream.finish()
            raise
        else:
            stream.finish()
        finally:
            with self._state:
                self._idle_streams.append(stream)
                self._borrowed -= 1
                self._state.notify_all()

    def capture(self, enqueue: Callable[[int], None]) -> Callable[[int], None]:
        """A function that queues the same work as `enqueue(stream)`, with one launch of a CUDA graph."""
        with self.stream() as stream:
            # A first run loads kernels and allocates, which a capture may not do.
            enqueue(stream.handle)
            stream.finish()
            try:
                graph = _record(enqueue, stream.handle)
            except cuda.GpuError as error:
                log.warning("running without a CUDA graph, which is slower, since recording one failed")
                log.debug("%s", error)
                return enqueue
        self._graphs.append(graph)
        return lambda handle: cuda.call("cudaGraphLaunch", graph, handle)

    def close(self) -> None:
        with self._state:
            self._closed = True
            self._state.wait_for(lambda: not self._borrowed)
        while self._graphs:
            _release("cudaGraphExecDestroy", self._graphs.pop())
        while self._idle_streams:
            self._idle_streams.pop().close()
        self._memory.close()
        self._pinned.close()

    def _check_open(self) -> None:
        if self._closed:
            raise UnhazeError("the GPU was used after it was closed; keep the work inside the `with` block")


def _record(enqueue: Callable[[int], None], stream: int) -> Any:
    mode = cuda.runtime().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
    cuda.call("cudaStreamBeginCapture", stream, mode)
    try:
        enqueue(stream)
    finally:
        recording = cuda.call("cudaStreamEndCapture", stream)
    try:
        return cuda.call("cudaGraphInstantiate", recording, 0)
    finally:
        _release("cudaGraphDestroy", recording)


def _release(name: str, handle: object) -> None:
    """After a failure the GPU refuses these calls too, and that must not hide the first error."""
    with suppress(cuda.GpuError):
        cuda.call(name, handle)
