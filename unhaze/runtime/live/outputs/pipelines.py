"""Dehazed frames into GStreamer: to an encoder whose packets come back, or to a pipeline that keeps them."""

import threading
from contextlib import closing, suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

from unhaze.base.errors import InputError, UnhazeError
from unhaze.media.containers import MPEG_CLOCK
from unhaze.media.writing.encoding import EncoderSettings, VideoEncoder
from unhaze.media.writing.packets import CODECS, WIDTH_MULTIPLE, Deliver, Packet, aligned
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.live import gstreamer
from unhaze.runtime.live.gstreamer import BLOCK_BYTES, START_SECONDS, Pipeline
from unhaze.runtime.live.outputs.sink import Output, RawFrame


class _RawInput:
    """Feeds a pipeline frames with the size of `first`, starting at time zero."""

    def __init__(self, pipeline: Pipeline, first: Frame, rate: Fraction) -> None:
        self.pipeline, self._origin = pipeline, first.time
        pipe: Any = pipeline
        options = {"live": "1", "cluster_size_limit": "1", "flush_packets": "1", "write_crc32": "0"}
        self._container = av.open(pipe, "w", "matroska", container_options=options, buffer_size=BLOCK_BYTES)
        like = aligned(first, WIDTH_MULTIPLE)
        self._encoder = VideoEncoder(self._container, like, rate, EncoderSettings("rawvideo"), low_delay=True)

    def write(self, frame: Frame) -> None:
        self._encoder.write(replace(frame, time=frame.time - self._origin))

    def close(self) -> None:
        self._container.close()
        self.pipeline.finish()


class PipelineOutput(Output):
    """After a failure, the pipeline starts afresh."""

    encoded = False
    backlog_seconds = 0.25
    _raw: _RawInput | None = None

    @classmethod
    def check(cls, endpoint: Endpoint) -> None:
        gstreamer.check_installed()

    def write(self, item: RawFrame) -> None:
        self._raw = self._raw or _RawInput(Pipeline.output(self.endpoint.target), item.frame, item.rate)
        self._raw.write(item.frame)
        if self._raw.pipeline.broken:
            with closing(self):
                raise self._raw.pipeline.failure()

    def close(self) -> None:
        raw, self._raw = self._raw, None
        if raw:
            raw.close()
            raw.pipeline.close()


class PipelineEncoder:
    """A thread collects the pipeline's packets. Its failure ends the process, as a GPU's does."""

    def __init__(self, first: Frame, rate: Fraction, *, elements: str, deliver: Deliver) -> None:
        self._pipeline = Pipeline.encoder(elements)
        self._deliver, self._origin = deliver, round(first.time / MPEG_CLOCK)
        self._failure: UnhazeError | None = None
        self._raw = _RawInput(self._pipeline, first, rate)
        self._collector = threading.Thread(target=self._collect, name="GStreamer encoder", daemon=True)
        self._collector.start()

    def write(self, frame: Frame) -> None:
        if self._failure:
            raise self._failure
        self._raw.write(frame)

    def close(self) -> None:
        self._raw.close()
        self._collector.join(START_SECONDS)
        self._pipeline.close()
        # Any pipeline ends when its input does, but a short clip may be over before a wrong one is noticed.
        if isinstance(self._failure, InputError):
            raise self._failure

    def _collect(self) -> None:
        pipe: Any = self._pipeline
        try:
            with suppress(av.FFmpegError), av.open(pipe, "r", "matroska", {"probesize": "32"}) as container:
                self._forward(container)
            failure = self._pipeline.failure()
            if isinstance(failure, InputError):
                raise failure
            raise UnhazeError(f"the gst: encoder failed ({failure}); try it with gst-launch-1.0")
        except UnhazeError as error:
            self._failure = error
            self._pipeline.abort()

    def _forward(self, container: InputContainer) -> None:
        video = container.streams.video[0]
        codec = video.codec_context.codec.canonical_name
        if codec not in CODECS:
            raise InputError(f"the gst: encoder makes {codec}; end it with an H.264 or H.265 encoder")
        annex_b = BitStreamFilterContext(f"{codec}_mp4toannexb", video)
        last_pts = -1
        for stored in container.demux(video):
            if stored.pts is None:
                continue
            packet = Packet.of(stored, codec)
            if packet.pts < last_pts:
                raise InputError("the gst: encoder reorders frames; turn its B-frames off")
            last_pts = packet.pts
            data = b"".join(map(bytes, annex_b.filter(stored)))
            self._deliver(packet._replace(data=data, pts=self._origin + packet.pts))
