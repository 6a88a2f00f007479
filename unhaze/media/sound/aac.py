"""A camera's sound as every live output takes it: AAC at one rate, timed by the picture's clock.

Copying would tie each output to one connection's format, and leave no way to take up drift. FFmpeg's
`aresample` takes a camera's jittery timestamps for loss, and clicks, or for drift, and wavers in pitch.
"""

from collections import deque
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import av
import numpy as np

from unhaze.media.containers import MPEG_CLOCK
from unhaze.media.sound.resampling import Resampler
from unhaze.picture.frames.frame import Floats

# The encoder holds back three packets, which at a camera's own 8 kHz would be 0.4 s.
RATE = 48_000
_SAMPLES = 1024  # in a packet
TICKS = _SAMPLES * MPEG_CLOCK.denominator // RATE  # the same in MPEG_CLOCK
LAYOUTS = {1: "mono", 2: "stereo"}
_BITRATE = 64_000  # for each channel
# Sound that is this many samples from its timestamp has had a break, has lost a packet, or is drifting.
_BREAK, _LOSS, _DRIFT = RATE // 10, RATE // 66, RATE // 200
# Some cameras' timestamps jitter, so a small error is believed when this many packets have its sign, or when
# three agree on it to within `_STEADY`.
_AGREEING_PACKETS, _STEADY = 12, RATE // 500


class Sound(NamedTuple):
    """One packet of AAC."""

    data: bytes
    pts: int  # in MPEG_CLOCK, and a multiple of TICKS


class SoundEncoder:
    """Takes samples of any format, and keeps them where their times say. It leaves a pause as a gap."""

    def __init__(self, channels: int, deliver: Callable[[Sound], None]) -> None:
        self._layout, self._deliver = LAYOUTS[channels], deliver
        self._resampler = Resampler("fltp", self._layout, RATE)
        self._context: av.AudioCodecContext | None = None
        self._end = 0  # of what the encoder has been given, in samples
        self._errors: deque[int] = deque(maxlen=_AGREEING_PACKETS)

    def write(self, decoded: av.AudioFrame, time: float | None) -> None:
        """Samples without a time follow the last."""
        samples = self._resampled(decoded)
        if time is not None and samples.size:
            samples = self._moved(samples, round(time * RATE))
        if self._context and samples.size:
            self._send(self._context.encode(_frame(samples, self._end)))
            self._end += samples.shape[1]

    def flush(self) -> None:
        context, self._context = self._context, None
        if context:
            self._send(context.encode(None))

    def _resampled(self, decoded: av.AudioFrame) -> Floats:
        """(channels, samples)"""
        decoded.pts = None
        parts = [frame.to_ndarray() for frame in self._resampler.convert(decoded)]
        # Damage decodes to any value, and the encoder refuses those that are not finite.
        return np.fmax(np.fmin(np.hstack(parts), 1), -1) if parts else np.empty((1, 0), np.float32)

    def _moved(self, samples: Floats, start: int) -> Floats:
        if not self._context or start - self._end > _BREAK:
            self.flush()
            self._context, self._end = _open(self._layout), start // _SAMPLES * _SAMPLES
            self._errors.clear()
            return _shifted(samples, start - self._end)
        self._errors.append(error := start - self._end)
        agreed = max(min(self._errors), 0) + min(max(self._errors), 0)
        last = list(self._errors)[-3:]
        exact = len(last) == 3 and max(last) - min(last) < _STEADY
        if error < -_BREAK or (exact and abs(error) > _LOSS):
            self._errors.clear()
            return _shifted(samples, error)
        if len(self._errors) == _AGREEING_PACKETS and abs(agreed) > _LOSS:
            self._errors.clear()
            return _shifted(samples, agreed)
        if abs(agreed) > _DRIFT:  # One sample more or less cannot be heard.
            return np.hstack([samples[:, :1], samples]) if agreed > 0 else samples[:, 1:]
        return samples

    def _send(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            self._deliver(Sound(bytes(packet), (packet.pts or 0) // _SAMPLES * TICKS))


@cache
def silent_packet(channels: int) -> bytes:
    context = _open(LAYOUTS[channels])
    # The first names the encoder.
    return bytes(context.encode(_frame(np.zeros((channels, 4 * _SAMPLES), np.float32), 0))[-1])


def _open(layout: str) -> av.AudioCodecContext:
    context = av.CodecContext.create("aac", "w")
    context.format, context.layout, context.sample_rate = "fltp", layout, RATE
    context.time_base, context.bit_rate = Fraction(1, RATE), _BITRATE * context.channels
    context.options = {"aac_coder": "fast"}
    return context


def _frame(samples: Floats, start: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", LAYOUTS[len(samples)])
    frame.rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), start
    return frame


def _shifted(samples: Floats, count: int) -> Floats:
    """With that much silence before them, or without their start."""
    return np.pad(samples, ((0, 0), (count, 0))) if count > 0 else samples[:, -count:]
