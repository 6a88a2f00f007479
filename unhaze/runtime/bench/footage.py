"""A camera made of the demo clip, as raw frames and as H.264."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.media.demo import demo_frames
from unhaze.media.reading.decoding import Decoder, open_input
from unhaze.media.writing.encoding import EncoderSettings, VideoEncoder
from unhaze.picture.frames.frame import Frame, to_bgr, to_yuv

DISTINCT_FRAMES = 12
# In levels. Without a sensor's noise, an enlarged drawing would be far easier to code than real footage.
NOISE = 2
BITS_PER_PIXEL = 0.07  # 4.4 Mbit/s at 1080p and 30 frames a second


class Footage:
    """It plays forwards and then backwards, so that it loops with no cut."""

    decoder_name: str | None = None  # known once it has been decoded

    def __init__(self, size: Size, rate: Fraction) -> None:
        self.rate = rate
        rng = np.random.default_rng(0)
        forwards = [_filmed(frame, size, rng) for frame in demo_frames(range(DISTINCT_FRAMES))]
        self.frames = forwards + forwards[-2:0:-1]
        self._file = io.BytesIO()
        bitrate = max(10_000, round(BITS_PER_PIXEL * size.width * size.height * rate))
        with av.open(self._file, "w", "matroska") as container:
            settings = EncoderSettings("libx264", bitrate)
            encoder = VideoEncoder(container, self.frames[0], rate, settings, low_delay=True)
            for frame in (*itertools.islice(self.play(decoded=False), len(self.frames)), None):
                encoder.write(frame)

    def play(self, *, decoded: bool) -> Iterator[Frame]:
        """Frames without end: as they were drawn, or decoded as a live camera's are."""
        frames: Iterator[Frame] = itertools.cycle(self.frames)
        if decoded:
            with open_input(io.BytesIO(self._file.getvalue())) as container:
                video = container.streams.video[0]
                decoder, packets = Decoder(video, live=True), [p for p in container.demux() if p.size]
                self.decoder_name = "h264 on NVDEC" if video.codec_context.is_hwaccel else "h264"
            frames = itertools.chain.from_iterable(map(decoder.decode, itertools.cycle(packets)))
        return (replace(frame, time=float(index / self.rate)) for index, frame in enumerate(frames))


def _filmed(drawn: Frame, size: Size, rng: np.random.Generator) -> Frame:
    noise = NOISE * rng.standard_normal((size.height, size.width, 1), np.float32)
    frame = Frame((cv2.convertScaleAbs(cv2.resize(to_bgr(drawn), size) + noise),))
    return frame if size.width % 2 or size.height % 2 else frame.with_planes(*to_yuv(frame))
