"""RTMP, SRT and HLS, each written by a publisher's child."""

import os
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import av

from unhaze.base.errors import InputError
from unhaze.media.containers import MPEG_CLOCK
from unhaze.media.sound.aac import Sound
from unhaze.media.writing.muxing import Muxer, StreamMuxer
from unhaze.media.writing.packets import Packet
from unhaze.runtime.config.endpoints import TRUST_ANY, Endpoint, Playlist
from unhaze.runtime.config.jobs import CameraJob
from unhaze.runtime.io.tls import url_options
from unhaze.runtime.live import srt
from unhaze.runtime.live.outputs.publisher import STALL_SECONDS, TAGS, Publisher

_AT_ONCE = {"flush_packets": "1"}
_PLAYLIST = {
    "hls_time": "2",
    "hls_list_size": "6",
    # Numbers go on rising after a restart, so a player that waits takes up the stream again.
    "hls_start_number_source": "epoch",
    "hls_flags": "delete_segments+discont_start+omit_endlist+temp_file",
}
_LONGEST_GAP_SECONDS = 12


class RtmpOutput(Publisher):
    recovery_seconds = 10.0  # A server takes frames for some seconds before it hangs up on a wrong key.

    @classmethod
    def check(cls, endpoint: Endpoint) -> None:
        # Earlier releases open an output's URL with no options, so its key would go to whoever answers.
        verifies = tuple(map(int, re.findall(r"\d+", av.__version__))) >= (18, 1, 1)
        if endpoint.label.startswith("rtmps:") and endpoint.trust.value != TRUST_ANY and not verifies:
            raise InputError(
                f"{endpoint}: PyAV {av.__version__} cannot verify its certificate; "
                "run `pip install 'av>=18.1.1'`, which needs Python 3.11, or use an rtsps:// or srt:// output"
            )

    @staticmethod
    def connect(endpoint: Endpoint, keyframe: Packet) -> Muxer:
        options = url_options(endpoint) | _AT_ONCE | {"flvflags": "no_duration_filesize"}
        return StreamMuxer(endpoint.target, "flv", keyframe, options, TAGS)


class SrtOutput(Publisher):
    @classmethod
    def check(cls, endpoint: Endpoint) -> None:
        srt.library()

    @staticmethod
    def connect(endpoint: Endpoint, keyframe: Packet) -> Muxer:
        return _SrtMuxer(srt.Connection(endpoint, STALL_SECONDS), keyframe)


class _SrtMuxer(StreamMuxer):
    def __init__(self, connection: srt.Connection, keyframe: Packet) -> None:
        self._connection = connection
        # A reader then need not wait for the next frame to know that one is whole.
        options = _AT_ONCE | {"omit_video_pes_length": "0", "pes_payload_size": "0"}
        super().__init__(connection, "mpegts", keyframe, options, TAGS)

    def close(self) -> None:
        with closing(self._connection):
            super().close()


class HlsOutput(Publisher):
    """A playlist of the last seconds, with its segments beside it."""

    def __init__(self, endpoint: Endpoint, job: CameraJob) -> None:
        super().__init__(replace(endpoint, target=str(Path(endpoint.target).absolute())), job)
        self._last_pts = 0

    def write(self, packet: Packet | Sound) -> None:
        if isinstance(packet, Packet):
            # Or else an outage would be one segment, for whose length players would wait between requests.
            if packet.keyframe and (packet.pts - self._last_pts) * MPEG_CLOCK > _LONGEST_GAP_SECONDS:
                self.close()
            self._last_pts = packet.pts
        super().write(packet)

    @staticmethod
    def connect(endpoint: Endpoint, keyframe: Packet) -> Muxer:
        assert isinstance(endpoint, Playlist)
        playlist, prefix = Path(endpoint.target), endpoint.segment_prefix
        playlist.parent.mkdir(parents=True, exist_ok=True)
        os.chdir(playlist.parent)  # FFmpeg would take a % in a folder's name for a pattern.
        for earlier in Path().glob(f"{prefix}*"):
            if re.fullmatch(rf"{prefix}\d+\.ts(\.tmp)?", earlier.name):
                earlier.unlink(missing_ok=True)
        options = _PLAYLIST | {"hls_segment_filename": f"./{prefix}%d.ts"}
        return Muxer(f"./{playlist.name}", "hls", keyframe, options, TAGS)
