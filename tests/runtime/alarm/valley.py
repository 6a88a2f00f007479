"""A drawn valley whose depth is known, in any weather, and a camera that looks at it."""

from functools import cache

import cv2
import numpy as np

from tests.runtime.fakes import fake_dehazer
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.alarm.watch import Watch
from unhaze.runtime.config.alarm import AlarmSettings
from unhaze.runtime.dehaze.controls import Controls

WIDTH, HEIGHT, HOUR = 256, 192, 3600
AIRLIGHT = np.array([205, 200, 190])
# Of each row, from 3 km at the top to 10 m at the bottom.
METRES = np.geomspace(3000, 10, HEIGHT)[:, None, None]


@cache
def valley(seed=0):
    blocks = np.random.default_rng(seed).uniform(60, 170, (HEIGHT // 6, WIDTH // 6, 1)) * (0.8, 1, 0.9)
    return cv2.resize(blocks, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)


def fogged(picture, visibility):
    """By Koschmieder's law: at the visibility, 5% of a contrast is left."""
    return AIRLIGHT + (picture - AIRLIGHT) * 0.05 ** (METRES / visibility)


def misted(picture):
    return 0.35 * cv2.GaussianBlur(picture, (0, 0), 0.7) + 0.65 * AIRLIGHT


def with_patch(picture, rows, columns, colour):
    picture = picture.copy()
    picture[slice(*rows), slice(*columns)] = colour
    return picture


def row_at(metres):
    return float(np.abs(np.log(METRES / metres)).argmin()) / HEIGHT


def pale(rgb):
    """A network that takes any picture for fog, as one does behind a dirty lens."""
    return 1.55 * rgb - 0.2


class Camera:
    def __init__(self, network=pale, learner=None, **controls):
        self.watch, self.controls = Watch(learner), Controls(**controls)
        self.dehazer = fake_dehazer(network, regions=self.controls.regions)
        self._random = np.random.default_rng(0)

    def frame_of(self, picture):
        noisy = picture + self._random.normal(0, 1.5, (HEIGHT, WIDTH, 1))
        return Frame((noisy.clip(0, 255).astype(np.uint8),))

    def show(self, picture, looks=1, seconds=60):
        """The state after so many looks, each so long after the last."""
        for _ in range(looks):
            self.dehazer.reset()
            self.dehazer.process(frame := self.frame_of(picture))
            self.watch.look(frame, self.dehazer, self.controls, AlarmSettings(), seconds)
        return self.watch.state

    def learn(self, picture):
        self.show(picture, 3, 12 * HOUR)
        assert self.method == "learnt view"
        return self

    @property
    def method(self):
        return self.watch.grounds.method
