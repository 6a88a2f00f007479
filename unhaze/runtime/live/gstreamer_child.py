"""Runs one GStreamer pipeline, as gst-launch-1.0 would, but reads it from stdin since it may hold a password.

It needs only the system's libgstreamer, which is the one that finds NVIDIA's elements on a Jetson.
"""

import ctypes
import json
import os
import select
import signal
import sys
from typing import Any

LIBRARY = "libgstreamer-1.0.so.0"
BAD_PIPELINE, PLAYED_OUT = 2, 3  # exit statuses

_STATE_NULL, _STATE_PAUSED, _STATE_PLAYING = 1, 3, 4
_MESSAGE_EOS, _MESSAGE_ERROR = 1, 2
_PARSE_FATAL_ERRORS = 1
_NO_PREROLL = 3  # how a live pipeline answers a change of state
_FORMAT_TIME = 3
_POLL_NANOSECONDS = 50_000_000


class _GError(ctypes.Structure):
    _fields_ = (("domain", ctypes.c_uint32), ("code", ctypes.c_int), ("message", ctypes.c_char_p))


def _load() -> Any:
    gst: Any = ctypes.CDLL(LIBRARY)
    pointer, number = ctypes.c_void_p, ctypes.c_int
    for function, result, arguments in (
        (gst.gst_init, None, [pointer, pointer]),
        (gst.gst_parse_launch_full, pointer, [ctypes.c_char_p, pointer, number, pointer]),
        (gst.gst_element_set_state, number, [pointer, number]),
        (gst.gst_element_query_duration, number, [pointer, number, pointer]),
        (gst.gst_element_get_bus, pointer, [pointer]),
        (gst.gst_bus_timed_pop_filtered, pointer, [pointer, ctypes.c_uint64, number]),
        (gst.gst_message_parse_error, None, [pointer, pointer, pointer]),
    ):
        function.restype, function.argtypes = result, arguments
    gst.gst_init(None, None)
    return gst


def main() -> None:
    """Run until the pipeline ends or stdin closes. Stdout carries the error, if any, and nothing else."""
    # NVIDIA's elements print their progress on stdout.
    with os.fdopen(os.dup(1), "wb", buffering=0) as report:
        os.dup2(2, 1)
        description, starts = json.loads(sys.stdin.readline())
        gst = _load()
        error = ctypes.POINTER(_GError)()
        pipeline = gst.gst_parse_launch_full(
            os.fsencode(description), None, _PARSE_FATAL_ERRORS, ctypes.byref(error)
        )
        if error:
            report.write(error.contents.message)
            sys.exit(BAD_PIPELINE)
        if not starts:
            return
        bus = gst.gst_element_get_bus(pipeline)
        is_live = gst.gst_element_set_state(pipeline, _STATE_PAUSED) == _NO_PREROLL
        gst.gst_element_set_state(pipeline, _STATE_PLAYING)
        message = None
        while not message and not select.select([sys.stdin], [], [], 0)[0]:
            message = gst.gst_bus_timed_pop_filtered(bus, _POLL_NANOSECONDS, _MESSAGE_EOS | _MESSAGE_ERROR)
        if message:
            # This leaves `error` empty at the end of the stream.
            gst.gst_message_parse_error(message, ctypes.byref(error), None)
        if error:
            report.write(error.contents.message)
        # A CSI camera stays locked unless its pipeline is shut down. If that hangs, the alarm ends us.
        signal.alarm(5)
        length = ctypes.c_int64()
        if message and not (error or is_live):
            gst.gst_element_query_duration(pipeline, _FORMAT_TIME, ctypes.byref(length))
        gst.gst_element_set_state(pipeline, _STATE_NULL)
        sys.exit(PLAYED_OUT if length.value > 0 else 0)
