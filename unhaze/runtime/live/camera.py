"""One camera's way from its feed to its outputs."""

import logging
import math
import time
from collections.abc import Sequence

from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.base.redaction import redact
from unhaze.base.threads import Busy
from unhaze.media.sound.aac import Sound
from unhaze.media.writing.packets import Packet, PacketEncoder
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.dehaze.stream import AnalysedFrame
from unhaze.runtime.live import gstreamer
from unhaze.runtime.live.estimator import Estimator
from unhaze.runtime.live.outputs import OUTPUTS
from unhaze.runtime.live.outputs.pipelines import PipelineEncoder
from unhaze.runtime.live.outputs.sink import Output, RawFrame, Sink
from unhaze.runtime.live.sources import SOURCES
from unhaze.runtime.live.sources.feed import Feed
from unhaze.runtime.status.stream import StreamStatus

log = logging.getLogger(__name__)

# So that an output does not open on a hazy picture.
FIRST_MAPS_SECONDS = 2.0


def check_camera(job: CameraJob) -> None:
    """Refuse now what would otherwise fail only at the camera's first frame."""
    if job.encoder_pipeline is not None:
        gstreamer.check_installed()
    for output in job.outputs:
        OUTPUTS[type(output)].check(output)
    SOURCES[type(job.source)].check(job)


class Camera:
    """`feed` and `outputs` are by default those that the job names."""

    def __init__(
        self, job: CameraJob, status: StreamStatus, feed: Feed | None = None, outputs: Sequence[Output] = ()
    ) -> None:
        self.job, self.status = job, status
        self.feed = feed or Feed(job, status)
        outputs = outputs or [OUTPUTS[type(endpoint)](endpoint, job) for endpoint in job.outputs]
        self.sinks = [Sink(job.name, output) for output in outputs]
        self.encoder: PacketEncoder | PipelineEncoder | None = None
        self._encoded_size: Size | None = None
        self.busy = Busy()
        self.fails_alone = False  # whether a setting that proves wrong stops only this camera, or the run
        status.outputs = [sink.report for sink in self.sinks]

    def run(self, estimator: Estimator) -> None:
        """Dehaze and encode until the feed ends, then let the sinks finish."""
        job, meter, dehazer = self.job, self.status.meter, self.status.dehazer
        try:
            while meter["frames_out"] < (job.max_frames or math.inf) and (item := self.feed.get()):
                decoded_at, before = item
                analysed = dehazer.observe(before)
                if not self._request_maps(estimator, analysed):
                    meter.count("frames_dropped")
                    continue
                with self.busy:
                    after = dehazer.render(analysed)
                    self._output(job.picture(before, after))
                self.status.frame_out(before, after, time.monotonic() - decoded_at)
            ended = not self.feed.stopped.is_set()
            self.feed.stop()
            if ended and not self.feed.found_file:
                self.status.state = "finished"
        finally:
            try:
                if self.encoder:
                    self.encoder.close()
            finally:
                self.feed.sound.close()
                self.finish_outputs()

    def give_up(self, error: InputError) -> None:
        """From any of its threads."""
        if not self.feed.stopped.is_set():  # Or its status may be its successor's by now.
            self.feed.stop()
            self.status.state, self.status.reason = "failed", redact(str(error))
            log.error("%s (%s): failed: %s", self.job.name, self.job.source, self.status.reason)

    def finish_outputs(self) -> None:
        for sink in self.sinks:
            sink.finish()

    def _request_maps(self, estimator: Estimator, analysed: AnalysedFrame) -> bool:
        """False if the frame had to wait for the network, and the session stopped meanwhile."""
        dehazer = self.status.dehazer
        estimator.offer(dehazer, analysed)
        if dehazer.corrector.mode == "native":
            return estimator.wait_for(dehazer, None)
        return self.status.latest is not None or estimator.wait_for(dehazer, FIRST_MAPS_SECONDS)

    def _output(self, frame: Frame) -> None:
        self._deliver(RawFrame(frame, self.feed.rate))
        if any(sink.output.encoded for sink in self.sinks):
            # Segments follow the camera's size. Other outputs keep theirs, which spares them a break.
            if self.encoder and self.job.is_segmented and frame.size != self._encoded_size:
                encoder, self.encoder = self.encoder, None
                encoder.close()
            self.encoder = self.encoder or self._open_encoder(frame)
            self.encoder.write(frame)

    def _open_encoder(self, first: Frame) -> PacketEncoder | PipelineEncoder:
        self._encoded_size, rate, deliver = first.size, self.feed.rate, self._deliver_packet
        if self.job.encoder_pipeline is not None:
            return PipelineEncoder(first, rate, elements=self.job.encoder_pipeline, deliver=deliver)
        return PacketEncoder(first, rate, self.job.encoding, deliver)

    def _deliver_packet(self, packet: Packet) -> None:
        channels = self.feed.sound.channels
        self._deliver(packet._replace(size=self._encoded_size, channels=channels))
        if channels:
            self.feed.sound.start(self._deliver_sound)

    def _deliver_sound(self, sound: Sound) -> None:
        for sink in self.sinks:
            if sink.output.encoded:
                sink.put_sound(sound)

    def _deliver(self, item: Packet | RawFrame) -> None:
        for sink in self.sinks:
            if sink.output.encoded == isinstance(item, Packet):
                sink.put(item)
