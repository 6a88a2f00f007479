"""Stand-in networks whose right answer is known, and pictures to give them."""

import time

import cv2
import numpy as np

from unhaze.base.info import InferenceSettings, ModelInfo
from unhaze.kernels import cuda
from unhaze.kernels.device import Device
from unhaze.picture.accelerators.gpu import CapturedNetwork
from unhaze.picture.frames.frame import Colour, Frame, to_yuv
from unhaze.runtime.backends.base import GpuBackend
from unhaze.runtime.dehaze import factory
from unhaze.runtime.dehaze.stream import StreamDehazer

GAIN, OFFSET = np.float32([1.15, 1.25, 1.35]), np.float32([-0.1, -0.15, -0.2])  # RGB


def lift(rgb):
    """What the usual stand-in does, to RGB in [0, 1] with the channels last."""
    return rgb * GAIN + OFFSET


def stretch(rgb):
    """More contrast, alike in each channel."""
    return 1.6 * rgb - 0.6


class FakeBackend(GpuBackend):
    """Runs `network` on each picture, as `lift` takes them. `usage` overrides its `InferenceSettings`."""

    name = "fake"

    def __init__(self, network=lift, *, seconds=0.0, on_gpu=False, batch=1, **usage):
        usage = InferenceSettings(**{"mode": "guided", "working_size": "32x32", "eps": 1e-6, **usage})
        self.info = ModelInfo(architecture="fake", config={}, usage=usage, weights_hash="")
        self.network, self.seconds, self.on_gpu, self.batch = network, seconds, on_gpu, batch
        self.batches = []  # how many pictures each run had
        self.seen = None  # the last run's
        self.closed = False
        self._device = Device()

    def infer(self, images):
        self.batches.append(len(images))
        self.seen = images
        time.sleep(self.seconds)
        return np.float32([self.network(image.transpose(1, 2, 0)).transpose(2, 0, 1) for image in images])

    def capture(self, count, size):
        """The network reads and writes device memory by way of the host, `batch` pictures at a time."""
        shape = (self.batch, 3, size.height, size.width)
        staging = self._device.allocate_pinned(4 * int(np.prod(shape)))
        hazy, clear = self._buffers = [self._device.allocate(staging.size) for _ in range(2)]
        cells = self.info.graph.cells if self.info.graph else None
        kind = cuda.runtime().cudaMemcpyKind.cudaMemcpyDefault

        def launch(stream):
            cuda.call("cudaMemcpyAsync", staging.address, hazy.address, staging.size, kind, stream)
            cuda.call("cudaStreamSynchronize", stream)
            values = staging.view(np.float32)
            output = self.infer(values.reshape(shape).copy()).ravel()
            values[: output.size] = output
            cuda.call("cudaMemcpyAsync", clear.address, staging.address, staging.size, kind, stream)

        return CapturedNetwork(self.batch, hazy.address, clear.address, launch, cells)

    def close(self):
        self.closed = True
        self._device.close()


def use_fake(monkeypatch, network=lift, **options):
    """Whatever model is opened from now on, a new `FakeBackend` runs in its place."""
    monkeypatch.setattr(factory, "open_backend", lambda *_, **__: FakeBackend(network, **options))


def fake_dehazer(network=lift, mode=None, clear_below=0, **options):
    backend = FakeBackend(network, clear_below=clear_below)
    return StreamDehazer(factory.create_corrector(backend, mode), **options)


def scene(width=96, height=64, seed=0):
    """Smooth, colourful BGR that `lift` keeps in range."""
    coarse = np.random.default_rng(seed).uniform(70, 190, (4, 5, 3))
    return (
        cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
        .clip(50, 210)
        .round()
        .astype(np.uint8)
    )


def yuv_frame(bgr, time=0.0, colour=None):
    frame = Frame((bgr,), colour or Colour(), time)
    return frame.with_planes(*to_yuv(frame))


def lifted(bgr):
    return 255 * lift(bgr[..., ::-1] / 255)[..., ::-1]


def psnr(a, b):
    assert a.shape == b.shape
    return 10 * np.log10(255**2 / max(np.mean((np.float64(a) - b) ** 2), 1e-9))
