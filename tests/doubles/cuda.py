"""A stand-in for the CUDA runtime.

Queued work runs only when something waits for it, and new memory is NaN, so a missing wait changes results.
"""

import ctypes
import itertools
import threading
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
from cuda.bindings import runtime

from tests.conftest import has_gpu

GUARD_BYTES = 256
Status = runtime.cudaError_t


class Refusal(Exception):
    """Carries the status that CUDA would return."""


class CudaDouble:
    """Has the constants of `cuda.bindings.runtime`. Its function `cudaName` is the method `_Name`."""

    def __init__(self):
        self.name, self.capability = b"Double", (8, 9)
        self.waits_until_failure = None
        self.can_capture = True
        self.calls = []  # (function, arguments, thread)
        self.memory, self.pinned, self.streams, self.events, self.graphs = {}, {}, {}, {}, {}
        self._recording = {}
        self._handles = itertools.count(16)
        self._lock = threading.RLock()
        self._tried = set()

    def __getattr__(self, name):
        method = getattr(type(self), name.replace("cuda", "_", 1), None)
        if method is None:
            assert type(getattr(runtime, name)).__name__ != "cython_function_or_method", name
            return getattr(runtime, name)

        def call(*arguments):
            self._try_real_binding(name, arguments)
            with self._lock:
                self.calls.append((name, arguments, threading.current_thread().name))
                try:
                    if self.waits_until_failure == 0:  # such an error sticks to the process
                        raise Refusal(Status.cudaErrorIllegalAddress)
                    return Status.cudaSuccess, method(self, *arguments)
                except Refusal as refusal:
                    return refusal.args[0], None

        return call

    def queue(self, stream, work):
        with self._lock:
            self._recording.get(stream, self.streams[stream]).append(work)

    def count(self, name):
        return sum(call[0] == name for call in self.calls)

    @property
    def holds_nothing(self):
        return not (self.memory or self.pinned or self.streams or self.events or self.graphs)

    def _try_real_binding(self, name, arguments):
        """With no driver it converts the arguments, raising TypeError if it cannot, and goes no further."""
        if name not in self._tried and not has_gpu():
            self._tried.add(name)
            with suppress(RuntimeError):
                getattr(runtime, name)(*arguments)

    def _new(self, table, value):
        table[handle := next(self._handles)] = value
        return handle

    def _allocate(self, table, size):
        block = np.full(size + GUARD_BYTES, 0xFF, np.uint8)
        table[block.ctypes.data] = block
        return block.ctypes.data

    def _release(self, table, address):
        assert not any(self.streams.values()), "memory was freed under queued work"
        assert (table.pop(address)[-GUARD_BYTES:] == 0xFF).all(), "something wrote past a buffer"

    def _holds(self, table, address, size):
        return any(
            start <= address <= start + len(block) - GUARD_BYTES - size for start, block in table.items()
        )

    def _GetDevice(self):
        return 0

    def _GetDeviceCount(self):
        return 1

    def _GetDeviceProperties(self, index):
        major, minor = self.capability
        return SimpleNamespace(name=self.name, major=major, minor=minor, multiProcessorCount=8)

    def _Malloc(self, size):
        return self._allocate(self.memory, size)

    def _MallocHost(self, size):
        return self._allocate(self.pinned, size)

    def _Free(self, address):
        self._release(self.memory, address)

    def _FreeHost(self, address):
        self._release(self.pinned, address)

    def _MemcpyAsync(self, target, source, size, kind, stream):
        up = self._holds(self.memory, target, size) and self._holds(self.pinned, source, size)
        down = self._holds(self.pinned, target, size) and self._holds(self.memory, source, size)
        assert up or down, "a copy must be between device memory and pinned memory"
        self.queue(stream, lambda: ctypes.memmove(target, source, size))

    def _MemsetAsync(self, target, value, size, stream):
        assert self._holds(self.memory, target, size)
        self.queue(stream, lambda: ctypes.memset(target, value, size))

    def _StreamCreateWithFlags(self, flags):
        return self._new(self.streams, [])

    def _StreamDestroy(self, stream):
        assert not self.streams.pop(stream)

    def _StreamSynchronize(self, stream):
        if self.waits_until_failure:
            self.waits_until_failure -= 1
        while self.streams[stream]:
            self.streams[stream].pop(0)()

    def _EventCreateWithFlags(self, flags):
        return self._new(self.events, None)

    def _EventRecord(self, event, stream):
        assert stream not in self._recording
        self.events[event] = stream

    def _EventSynchronize(self, event):
        self._StreamSynchronize(self.events[event])

    def _EventDestroy(self, event):
        del self.events[event]

    def _StreamBeginCapture(self, stream, mode):
        self._recording[stream] = []

    def _StreamEndCapture(self, stream):
        work = self._recording.pop(stream)
        if not self.can_capture:
            raise Refusal(Status.cudaErrorStreamCaptureInvalidated)
        return self._new(self.graphs, work)

    def _GraphInstantiate(self, graph, flags):
        return self._new(self.graphs, self.graphs[graph])

    def _GraphLaunch(self, graph, stream):
        self.streams[stream] += self.graphs[graph]

    def _GraphDestroy(self, graph):
        del self.graphs[graph]

    _GraphExecDestroy = _GraphDestroy


class QueuedLibrary:
    """The host-compiled kernels, run in their stream's order."""

    def __init__(self, library, cuda):
        self.path, self.workspace_size = library.path, library.workspace_size
        self.calls = []
        self._library, self._cuda = library, cuda

    def call(self, name, *arguments):
        self.calls.append((name, arguments[0]))
        self._cuda.queue(arguments[-1], lambda: self._library.call(name, *arguments))
