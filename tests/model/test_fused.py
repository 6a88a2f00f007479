"""Whole networks, fused in PyTorch, against themselves unfused."""

import copy
from functools import cache

import numpy as np
import pytest
import torch

from tests.model.test_conformance import network as paper_network  # noqa: F401
from tests.networks import decibels, pictures, tiny_network
from unhaze.base.catalog import PRESETS
from unhaze.base.info import Size
from unhaze.media.demo import demo_frames
from unhaze.model.fused import fuse, modules
from unhaze.model.ops import use_library
from unhaze.model.weights import load_network
from unhaze.picture.accelerators.host import network_input

SHIPPED = [name for name, preset in PRESETS.items() if preset.trained]
# In dB, the limits of `unhaze compare` for FP16, and far above them for FP32.
LEAST = {"fp32": 100, "fp16": 50}
DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
each_precision = pytest.mark.parametrize("precision", LEAST)
each_architecture = pytest.mark.parametrize("architecture", ["fourier-rwkv", "laplace-mamba"])


def fused_parts(network):
    return [module for module in network.modules() if type(module).__module__ == modules.__name__]


def run_fused(network, hazy, precision, device):
    fused = fuse(copy.deepcopy(network).to(device), DTYPES[precision])
    assert fused_parts(fused)
    with torch.autocast(device, torch.float16, enabled=precision == "fp16"):
        return fused(hazy.to(device)).cpu()


def run_unfused(network, hazy):
    with torch.no_grad(), use_library(None):
        return network(hazy)


@cache
def foggy(size):
    return torch.from_numpy(network_input([next(demo_frames())], size))


@each_architecture
@each_precision
def test_pytorch_gives_the_unfused_picture(device, architecture, precision):
    network, hazy = tiny_network(architecture, width=8), pictures(2, 19, 26)
    expected = run_unfused(network, hazy)
    # Random weights make a far larger correction than trained ones, so the error is relative to it.
    scale = (expected - hazy).std()
    assert (
        decibels(run_fused(network, hazy, precision, device) / scale, expected / scale)
        > LEAST[precision] - 10
    )


@pytest.mark.parametrize("preset", SHIPPED)
def test_shipped_weights_meet_the_fp16_limit_in_pytorch(device, preset):
    network, hazy = load_network(preset)[0], foggy(Size(32, 16))
    expected = run_unfused(network, hazy)
    assert decibels(run_fused(network, hazy, "fp16", device), expected) > LEAST["fp16"]


def test_the_fused_network_conforms_to_the_authors(device, paper_network, shared):  # noqa: F811
    vectors = np.load(shared / "conformance/fourier_rwkv.npz")
    result = run_fused(paper_network, torch.from_numpy(vectors["small/input"]), "fp32", device)
    assert np.abs(result.numpy() - vectors["small/output"]).max() < 1e-4


def test_one_fused_network_takes_more_sizes_than_it_keeps_constants_for(device):
    network = tiny_network("fourier-rwkv", width=8).to(device)
    fused = fuse(network, torch.float32)
    for size in [(16, 16), (16, 24), (24, 16), (16, 16), (24, 16)]:
        hazy = pictures(1, *size).to(device)
        torch.testing.assert_close(fused(hazy), run_unfused(network, hazy), rtol=1e-3, atol=1e-3)


def test_fusing_leaves_the_network_itself_alone(device):
    network = tiny_network("laplace-mamba", width=8).to(device)
    fuse(network, torch.float16)
    assert not fused_parts(network)
    assert all(weight.dtype == torch.float32 and weight.requires_grad for weight in network.parameters())


@pytest.mark.parametrize(
    "ablation", [{"shift": "dynamic"}, {"mix": "row-order"}, {"bridge": "summed"}], ids=str
)
def test_an_ablated_network_stays_unfused(device, ablation):
    network = tiny_network("fourier-rwkv", width=8, ablation=ablation).to(device)
    assert not fused_parts(fuse(network, torch.float32))


def test_nothing_is_fused_without_kernels():
    with use_library(None):
        assert not fused_parts(fuse(tiny_network("fourier-rwkv", width=8), torch.float32))


@pytest.mark.parametrize(("precision", "levels"), [("fp32", [1, 2]), ("fp16", [1, 2, 3])])
def test_only_widths_that_gain_are_fused(device, precision, levels):
    fused = fuse(tiny_network("fourier-rwkv", width=12).to(device), DTYPES[precision])
    assert [level for level in range(4) if isinstance(fused.stages[level], modules.FusedStage)] == levels
