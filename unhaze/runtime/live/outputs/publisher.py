"""Publishing. PyAV's outputs ignore timeouts and hold the GIL to connect, so a child does the work."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import av
import cv2

from unhaze.media.sound.aac import Sound
from unhaze.media.writing.muxing import Muxer, StreamMuxer
from unhaze.media.writing.packets import Packet
from unhaze.runtime.config.endpoints import Endpoint
from unhaze.runtime.io.tls import url_options
from unhaze.runtime.live.children import reap, spawn
from unhaze.runtime.live.faults import Fault, explain, silence
from unhaze.runtime.live.outputs.sink import Output

# Longer than a server delays its answer to a wrong password.
CONNECT_SECONDS = 6
STALL_SECONDS = 3
TAGS = {"title": "unhaze"}

# A child's imports keep a core busy. Many at once would cost the running cameras frames.
_starting = threading.Semaphore(max(1, cv2.getNumberOfCPUs() // 2))


class Publisher(Output):
    """Over RTSP. Other protocols change `connect`."""

    _child: "subprocess.Popen[bytes] | None" = None

    @staticmethod
    def connect(endpoint: Endpoint, keyframe: Packet) -> Muxer:
        """Called in the child."""
        options = url_options(endpoint) | {"rtsp_transport": "tcp"}
        return StreamMuxer(endpoint.target, "rtsp", keyframe, options, TAGS)

    def prepare(self) -> None:
        self._send(None)

    def write_sound(self, sound: Sound) -> None:
        self.write(sound)

    def write(self, packet: Packet | Sound) -> None:
        self._send(packet)

    def _send(self, packet: Packet | Sound | None) -> None:
        """None ends the connection but keeps the child, which is slow to start."""
        try:
            if self._child is None:
                with _starting:
                    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # NumPy would spin on every core.
                    self._child = spawn(__name__, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env)
                    self._ask(None)
            self._ask(packet)
        except (OSError, EOFError):
            self.close()
            raise silence() from None

    def _ask(self, packet: Packet | Sound | None) -> None:
        assert self._child and self._child.stdin and self._child.stdout
        pickle.dump((self.connect, self.endpoint, packet), self._child.stdin)
        self._child.stdin.flush()
        if failure := pickle.load(self._child.stdout):
            raise Fault(*failure)

    def close(self) -> None:
        if self._child:
            reap(self._child, patience=0.3)
            self._child = None


def main() -> None:
    """The child: answer each packet on stdin with None, or with the arguments of a Fault."""
    muxer = None
    with suppress(EOFError):
        while True:
            connect, endpoint, packet = pickle.load(sys.stdin.buffer)
            # The alarm's default action ends this process wherever it hangs, even if the parent is gone.
            changed = muxer and isinstance(packet, Packet) and packet.keyframe and packet.shape != muxer.shape
            signal.alarm(STALL_SECONDS if muxer and not changed else CONNECT_SECONDS)
            try:
                if muxer and (changed or packet is None):
                    muxer, earlier = None, muxer
                    earlier.close()
                if packet is not None:
                    muxer = muxer or connect(endpoint, packet)
                    muxer.write(packet)
                failure = None
            except (av.FFmpegError, OSError, Fault) as error:
                fault = error if isinstance(error, Fault) else explain(error, endpoint)
                failure = (str(fault), fault.state, fault.retry_after)
                if muxer:
                    with suppress(av.FFmpegError, OSError, Fault):
                        muxer.close()
                muxer = None
            signal.alarm(0)
            pickle.dump(failure, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    if muxer:
        signal.alarm(STALL_SECONDS)
        muxer.close()
