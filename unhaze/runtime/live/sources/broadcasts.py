"""RTMP and SRT, whose tracks are not announced, but found among their first packets."""

import av
from av.container import InputContainer

from unhaze.base.errors import InputError
from unhaze.media.reading.decoding import open_input
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.live import srt
from unhaze.runtime.live.faults import Fault
from unhaze.runtime.live.sources.cameras import FfmpegSource

_FINDING_TRACKS = {"analyzeduration": "500000"}  # microseconds


class RtmpSource(FfmpegSource):
    def _open(self, options: dict[str, str]) -> InputContainer:
        return super()._open(options | _FINDING_TRACKS | {"rtmp_live": "live"} | self.job.input_options)


class SrtSource(FfmpegSource):
    exclusive = True  # A listener holds its port.

    @classmethod
    def check(cls, job: CameraJob) -> None:
        srt.library()

    def _open(self, options: dict[str, str]) -> InputContainer:
        opening, reading = self._limits  # A relay may be silent until the next keyframe.
        self._connection = self._resources.enter_context(srt.Connection(self.job.source, opening))
        options = options | _FINDING_TRACKS | self.job.input_options
        container = open_input(self._connection, options, format="mpegts")
        self._connection.set_timeout(reading)
        return container

    def _failure(self, error: av.FFmpegError | OSError | None) -> Fault | InputError:
        return self._connection.failure
