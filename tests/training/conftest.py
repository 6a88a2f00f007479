import json

import cv2
import numpy as np
import pytest
import skimage.data

from unhaze.training.config import Weather

TINY = {"architecture": "fourier-rwkv", "config": {"width": 4, "depths": [0, 0, 0, 1, 0, 0, 0]}}


def scene(index, width=48, height=40):
    """A different view of a public-domain photograph for each index, as BGR."""
    view = skimage.data.astronaut()[20 * index :, 15 * index :, ::-1][:280, :330]
    return cv2.resize(view, (width, height), interpolation=cv2.INTER_AREA)


def hazed(clear):
    return (0.6 * clear + 0.4 * 230).round().astype(np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())


def only(weather):
    return {name: float(name == weather) for name in Weather.model_fields}


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    for index in range(8):
        save(folder / "gt" / f"{index}.png", scene(index))
        save(folder / "hazy" / f"{index}.png", hazed(scene(index)))
    return folder


@pytest.fixture
def configure(tmp_path, pairs):
    """Write a config for a run of seconds, whose output is the folder of the same name."""

    def write(name="run", **changes):
        settings = {
            "output": tmp_path / name,
            "network": TINY,
            "usage": {"mode": "guided", "working_size": "16x16"},
            "data": {"clear": [pairs / "gt"]},
            "loss": {"guided": 1},
            "optimizer": {"name": "muon", "rate": 0.003},
            "batch": 4,
            "steps": 4,
            "checkpoint_every": 2,
        }
        path = tmp_path / f"{name}.yaml"
        path.write_text(json.dumps(settings | changes, default=str))
        return path

    return write
