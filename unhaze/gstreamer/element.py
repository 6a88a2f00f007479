"""The `unhaze` element. GStreamer imports this to index its plugins, so the rest is imported at the start."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import gi

gi.require_versions({"Gst": "1.0", "GstBase": "1.0", "GstVideo": "1.0"})
from gi.repository import GLib, GObject, Gst, GstBase

from unhaze.base.errors import InputError, UnhazeError

if TYPE_CHECKING:
    from unhaze.runtime.api.dehazer import Dehazer

Gst.init(None)

_CAPS = Gst.Caps.from_string(
    "video/x-raw, format={ NV12, I420, I420_10LE, RGB, BGR, RGBx, BGRx, RGBA, BGRA }"
)
_AT_START = GObject.ParamFlags.READWRITE | Gst.PARAM_MUTABLE_READY
_ANY_TIME = GObject.ParamFlags.READWRITE | Gst.PARAM_MUTABLE_PLAYING


class Unhaze(GstBase.BaseTransform):
    """Works in place, so a buffer keeps its times, flags, strides and metas."""

    __gtype_name__ = "GstUnhaze"
    __gstmetadata__ = ("Unhaze", "Filter/Effect/Video", "Removes haze and fog", "The unhaze project")
    __gsttemplates__: ClassVar = (
        Gst.PadTemplate.new("sink", Gst.PadDirection.SINK, Gst.PadPresence.ALWAYS, _CAPS),
        Gst.PadTemplate.new("src", Gst.PadDirection.SRC, Gst.PadPresence.ALWAYS, _CAPS),
    )

    # No number declares its range: GObject would only warn of a value outside it, and run with the default.
    model = GObject.Property(
        type=str, blurb="A preset or a model file; empty for the default", flags=_AT_START
    )
    backend = GObject.Property(type=str, default="auto", blurb="What runs the network", flags=_AT_START)
    every = GObject.Property(type=int, default=1, blurb="Estimate on every Nth frame", flags=_AT_START)
    denoise = GObject.Property(type=bool, default=True, blurb="Take back noise over time", flags=_AT_START)
    strength = GObject.Property(
        type=float, default=1.0, minimum=-GLib.MAXDOUBLE, blurb="From 0 (untouched) to 1", flags=_ANY_TIME
    )

    @GObject.Property(type=float, minimum=0, maximum=1, flags=GObject.ParamFlags.READABLE)
    def haze(self) -> float:
        """Of the latest frames: 0 in clear air, towards 1 in thick fog"""
        return dehazer.haze if (dehazer := self._dehazer) else 0.0

    def __init__(self) -> None:
        super().__init__()
        self._dehazer: Dehazer | None = None
        self._orientation = ""

    def do_start(self) -> bool:
        with self._reporting():
            from unhaze.runtime.api.dehazer import Dehazer

            self._dehazer = Dehazer(
                self.model or None,
                backend=self.backend,
                strength=self.strength,
                every=self.every,
                denoise=self.denoise,
            )
            self._time, self._orientation = 0.0, ""
            return True
        return False

    def do_stop(self) -> bool:
        dehazer, self._dehazer = self._dehazer, None
        if dehazer:
            dehazer.close()
        return True

    def do_set_caps(self, caps: Any, _: Any) -> bool:
        with self._reporting():
            from unhaze.gstreamer.buffers import Video

            self._video = Video(caps)
            return True
        return False

    def do_sink_event(self, event: Any) -> bool:
        if event.type == Gst.EventType.STREAM_START:
            self._orientation = ""
        elif event.type == Gst.EventType.TAG:
            self._orientation = (
                event.parse_tag().get_string(Gst.TAG_IMAGE_ORIENTATION)[1] or self._orientation
            )
        return GstBase.BaseTransform.do_sink_event(self, event)

    def do_transform_ip(self, buffer: Any) -> Any:
        dehazer, video, stamp = self._dehazer, self._video, buffer.pts
        assert dehazer
        self._time = self._time + video.period if stamp == Gst.CLOCK_TIME_NONE else stamp / Gst.SECOND
        with self._reporting():
            dehazer.strength = self.strength
            video.transform(buffer, self._time, self._orientation, dehazer._process)
            return Gst.FlowReturn.OK
        return Gst.FlowReturn.ERROR

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Post a failure on the bus. PyGObject would print it, and go on as if all were well."""
        try:
            yield
        except Exception as error:
            code = Gst.LibraryError.SETTINGS if isinstance(error, InputError) else Gst.LibraryError.FAILED
            debug = None if isinstance(error, UnhazeError) else traceback.format_exc()
            domain = Gst.LibraryError.quark()
            self.message_full(Gst.MessageType.ERROR, domain, code, str(error), debug, __file__, "unhaze", 0)


__gstelementfactory__ = ("unhaze", Gst.Rank.NONE, Unhaze)
