"""Keeps a process's memory near what it uses."""

import ctypes
import gc

_M_ARENA_MAX = -8  # from glibc's malloc.h


def release_freed_memory() -> None:
    """After work that is done once. glibc keeps what a thread has freed, where no other thread can use it."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def share_one_heap() -> None:
    """Before the threads start: glibc fixes its limit for good once it has more than eight heaps.

    It would make eight for each core. Codecs are opened again on thread after thread, and each heap stays
    as large as it has ever been, so that a process which leaks nothing still grows with its outages.
    """
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
