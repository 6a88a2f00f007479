"""A camera's sound, on a thread of its own, so that the picture never waits for it or fails with it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import NamedTuple

import av

from unhaze.base.threads import in_background
from unhaze.media.sound.aac import Sound, SoundEncoder
from unhaze.media.sound.clock import SoundClock

log = logging.getLogger(__name__)

_BACKLOG = 500  # packets, which is 5 s or more
# Outputs put silence in the place of sound that is 2 s late, so working through a backlog would be in vain.
_LATE_SECONDS = 1.5
_CLOSE_SECONDS = 0.3


class _Heard(NamedTuple):
    decoder: av.AudioCodecContext
    packet: av.Packet
    timestamp: float | None
    arrival: float


class SoundInput:
    """The sound of one connection."""

    def __init__(self, stream: av.AudioStream) -> None:
        # A transport stream does not say how many until it is decoded.
        self.channels = 1 if stream.channels == 1 else 2
        self.clock = SoundClock()
        self.waiting: deque[_Heard] = deque(maxlen=_BACKLOG)
        self.wake: Callable[[], None] = lambda: None

    def hear(self, packet: av.Packet, offset: float = 0) -> None:
        """Call it while the packet's container is open. `offset` is seconds to add to its timestamp."""
        stream = packet.stream
        if packet.size and isinstance(stream, av.AudioStream):
            timestamp = None if packet.pts is None else float(packet.pts * packet.time_base) + offset
            self.waiting.append(_Heard(stream.codec_context, packet, timestamp, time.monotonic()))
            self.wake()


class SoundRelay:
    """Encodes the sound of whichever connection gives the picture."""

    def __init__(self, camera: str) -> None:
        self.channels = 0  # of the outputs' track, once the camera has offered sound
        self._camera = camera
        self._input: SoundInput | None = None
        self._woken = threading.Event()
        self._running: Future[None] | None = None
        self._closed = self._warned = False

    def follow(self, sound: SoundInput) -> None:
        """Its clock has seen a picture."""
        if sound is not self._input:
            self.channels = self.channels or sound.channels
            self._input, sound.wake = sound, self._woken.set
            self._woken.set()

    def start(self, deliver: Callable[[Sound], None]) -> None:
        """Until then sound is kept, since outputs start with a picture."""
        self._running = self._running or in_background(f"sound of {self._camera}", lambda: self._run(deliver))

    def close(self) -> None:
        self._closed = True
        self._woken.set()
        wait(filter(None, [self._running]), _CLOSE_SECONDS)

    def _run(self, deliver: Callable[[Sound], None]) -> None:
        encoder, last_round = SoundEncoder(self.channels, deliver), False
        started = time.monotonic()
        while not last_round:
            self._woken.wait()
            self._woken.clear()
            last_round = self._closed
            while (sound := self._input) and sound.waiting:
                heard = sound.waiting.popleft()
                if time.monotonic() - max(heard.arrival, started) > _LATE_SECONDS:
                    continue
                try:
                    _convert(heard, sound.clock, encoder)
                except Exception:  # PyAV has many kinds, and none may end the sound for good.
                    if not self._warned:
                        log.warning("%s: sound that cannot be decoded is left as silence", self._camera)
                    self._warned = True
        encoder.flush()


def _convert(heard: _Heard, clock: SoundClock, encoder: SoundEncoder) -> None:
    frames = heard.decoder.decode(heard.packet)
    began = heard.arrival - sum(frame.samples / frame.rate for frame in frames)
    start = None if heard.timestamp is None else clock.place(heard.timestamp, began)
    for index, frame in enumerate(frames):
        encoder.write(frame, None if index else start)
