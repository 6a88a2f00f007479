"""A camera on the server of `--serve`."""

import logging
import time

from unhaze.base.redaction import public
from unhaze.media.sound.aac import Sound
from unhaze.media.writing.packets import Packet
from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.live.outputs.publisher import Publisher

log = logging.getLogger(__name__)

# Viewers stay connected through an outage this long, or through the camera's `timeout` if that is longer.
LINGER_SECONDS = 10.0


class ServedOutput(Publisher):
    def __init__(self, endpoint: Endpoint, job: CameraJob) -> None:
        super().__init__(endpoint, job)
        self._linger = max(LINGER_SECONDS, job.timeout)
        self._written: float | None = None  # when it last took a picture, unless it is withdrawn
        everywhere = endpoint.label.startswith(("rtsp://0.0.0.0:", "rtsp://[::]:"))
        advice = "; as its host, give viewers this machine's address" if everywhere else ""
        log.info("%s is served at %s%s", job.name, public(endpoint.label), advice)

    def write(self, packet: Packet | Sound) -> None:
        if isinstance(packet, Packet):
            self._written = time.monotonic()
        if self._written is not None:  # A connection starts with a picture.
            super().write(packet)

    def flush(self) -> None:
        """The server's one limit for all could not tell a slow camera from one that has gone."""
        if self._written is not None and time.monotonic() - self._written > self._linger:
            self._written = None
            self._send(None)
