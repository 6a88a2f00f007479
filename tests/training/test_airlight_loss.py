"""Training a network with the airlight head, through the command."""

import cv2
import numpy as np
import pytest
import torch

from tests.training.conftest import TINY, hazed, scene
from unhaze.model.weights import load_network
from unhaze.training import run_folder
from unhaze.training.fine_tuning import fine_tuning

NETWORK = TINY | {"config": TINY["config"] | {"cell": 2, "head": "airlight"}}
USAGE = {"mode": "guided", "working_size": "32x32"}


def reading(network, picture):
    rgb = np.ascontiguousarray(cv2.resize(picture, (32, 32))[..., ::-1])
    return network.maps(torch.from_numpy(rgb).permute(2, 0, 1)[None] / 255)[0, 6, 0, 0].item()


def test_it_learns_to_read_haze_and_can_be_fine_tuned(cli, configure, pairs, tmp_path):
    data = {"clear": [pairs / "gt"], "fog": pairs / "hazy", "drawn_fog": 0.5, "turned": 0.5, "detail": 1}
    config = configure(
        network=NETWORK,
        usage=USAGE,
        data=data,
        synthesis={
            "weather": {"clear": 0.5},
            "surfaces": 0,
            "from_above": 0.1,
            "washed_out": 0.1,
            "collages": 0.3,
        },
        loss={"guided": 1, "real_fog": 0.015},
        optimizer={"name": "muon", "rate": 0.01},
        batch=8,
        steps=40,
        checkpoint_every=40,
    )
    assert cli("train", config).status == 0
    network, _ = load_network(weights := tmp_path / "run" / run_folder.LAST)
    assert reading(network, hazed(scene(0))) > 2 * reading(network, scene(0))
    assert fine_tuning(str(weights), {"clear": pairs / "gt"}, tmp_path / "tuned").data.turned > 0


def test_it_learns_from_pairs_alone(cli, configure, pairs):
    assert cli("train", configure(network=NETWORK, usage=USAGE, data={"pairs": pairs}, steps=1)).status == 0


@pytest.mark.parametrize("usage", [None, {"mode": "native"}])
def test_native_mode_is_refused(cli, configure, usage):
    cli("train", configure(network=NETWORK, usage=usage, loss={"pixel": 1})).refused("needs guided mode")
