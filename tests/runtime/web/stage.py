"""Cameras that a test plays, and what a browser does with their page."""

import base64
import threading
import time
from contextlib import ExitStack

import cv2
import numpy as np

from benchmarks.rig.servers import HOST
from tests.runtime.fakes import fake_dehazer, scene, stretch
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.urls import Address
from unhaze.runtime.status.fog import FogRecord
from unhaze.runtime.status.registry import Registry
from unhaze.runtime.status.stream import StreamStatus
from unhaze.runtime.web.server import PreviewServer

DESKTOP = {"width": 1280, "height": 720}


class Stage:
    """A service whose cameras the test plays. Each shows a still until it is put in `silent`."""

    def __init__(self, stack, token):
        self.registry, self.silent, self.running = Registry(), set(), stack.enter_context(ExitStack())
        self.url = self.running.enter_context(PreviewServer(self.registry, Address(HOST, 0), token)).url
        self.frame, self._ended = Frame((scene(160, 90),)), threading.Event()
        threading.Thread(target=self._play, daemon=True).start()
        stack.callback(self._ended.set)

    def show(self, *names):
        known = {status.name: status for status in self.registry}
        self.registry.replace([known.get(name) or self._camera(name) for name in names])

    def _camera(self, name):
        status = StreamStatus(name, "demo", fake_dehazer(stretch), timeout=30)
        status.frame_out(self.frame, status.dehazer.process(self.frame), 0.01)
        status.state, status.fog = "live", FogRecord()
        status.fog.add("clear", 0.03, time.monotonic())
        return status

    def _play(self):
        while not self._ended.wait(0.1):
            for status in self.registry:
                if status.name not in self.silent:
                    status.frame_out(self.frame, self.frame, 0.01)


def shown_contrast(card):
    script = "canvas => canvas.toDataURL().split(',')[1]"
    png = np.frombuffer(base64.b64decode(card.locator("canvas").evaluate(script)), np.uint8)
    return cv2.imdecode(png, cv2.IMREAD_GRAYSCALE).std()


def swipe(page, slider, share, across, down):
    """A finger lands `share` of the way along a slider, and moves by so many pixels."""
    box, touch = slider.bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + share * box["width"], box["y"] + box["height"] / 2
    for step in range(11):
        point = {"x": x + across * step / 10, "y": y + down * step / 10}
        touch.send(
            "Input.dispatchTouchEvent",
            {"type": "touchMove" if step else "touchStart", "touchPoints": [point]},
        )
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
