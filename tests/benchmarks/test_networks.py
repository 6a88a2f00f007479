"""The benchmarks that need a GPU, rehearsed, and the counts of benchmarks/costs.py."""

import ctypes
import json
import shutil
import sys

import pytest
import torch
from torch import nn

from benchmarks import costs, frames, networks, rows
from benchmarks.stand_in import compile_kernel
from tests.kernels.builds import host_library
from tests.networks import tiny_network
from tests.runtime.fakes import FakeBackend
from unhaze import Dehazer, kernels
from unhaze.base.catalog import DEFAULT
from unhaze.base.info import Size
from unhaze.model.ops import use_library
from unhaze.runtime.backends import open_backend
from unhaze.runtime.bench.footage import Footage
from unhaze.runtime.dehaze.factory import create_corrector


@pytest.fixture
def rehearse(monkeypatch, tmp_path):
    def run(*arguments):
        monkeypatch.setattr(kernels, "load", host_library)
        monkeypatch.setattr(
            sys, "argv", ["networks", *map(str, arguments), "--json", str(tmp_path / "rows.json")]
        )
        with use_library(host_library()):
            status = networks.main()
        return status, json.loads((tmp_path / "rows.json").read_text())

    return run


@pytest.fixture(scope="module")
def counting_library():
    return costs.CountingLibrary(host_library().path.parents[1])


def test_the_stand_in_agrees_and_is_labelled(rehearse):
    status, result = rehearse("authors")
    assert (status, result["machine"]) == (0, "a rehearsal on the CPU")
    for row in result["rows"]:
        assert row["agrees"]
        assert "a stand-in for the authors' code" in row["speed_over"]


def test_nvcc_compiles_the_stand_in(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    compile_kernel("cuda", tmp_path / "stand_in.so", "-arch=sm_90")
    assert ctypes.CDLL(tmp_path / "stand_in.so").stand_in


def test_a_baseline_that_disagrees_fails_the_run(rehearse, monkeypatch):
    monkeypatch.setattr(
        networks, "stand_in", lambda network: lambda hazy: hazy + 1.1 * (network(hazy) - hazy)
    )
    status, result = rehearse("authors")
    assert (status, result["rows"][0]["agrees"]) == (1, False)


@pytest.mark.parametrize(("gain", "agrees"), [(1, True), (0.9, False)])
def test_frames_on_the_gpu_are_checked_against_the_cpu(library_double, gain, agrees):
    with open_backend(DEFAULT, "onnxruntime") as real:

        def network(rgb):
            return gain * real.maps(rgb.transpose(2, 0, 1)[None])[0].transpose(1, 2, 0)

        backend = FakeBackend(network, on_gpu=True, batch=2)
        backend.info = real.info
        with create_corrector(backend) as corrector:
            row = frames.resident_row(corrector, Footage(Size(96, 64), frames.RATE), 2, repeats=1)
    assert rows.finish(row)["agrees"] == agrees


@pytest.mark.parametrize("strength", [1, 0.9])
def test_each_way_into_a_dehazer_is_checked_against_the_cpu(monkeypatch, strength):
    def dehazer(**options):
        return Dehazer(strength=1 if "backend" in options else strength, **options)

    monkeypatch.setattr(frames, "Dehazer", dehazer)
    verdicts = [rows.finish(row)["agrees"] for row in frames.dehazer("cpu")]
    assert verdicts == [strength == 1] * len(frames.WAYS)


def test_costs_of_a_convolution_are_those_worked_out_by_hand(counting_library):
    network = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.Flatten(), nn.ReLU()).half()
    counted = costs.count(network, Size(20, 10), counting_library)
    assert counted.multiply_adds == 200 * 8 * 27
    assert counted.launches == {"aten._to_copy": 1, "aten.convolution": 1, "aten.relu": 1}
    assert counted.bytes["aten.convolution"] == 2 * (200 * 3 + 8 * 27 + 200 * 8)


@pytest.mark.parametrize("architecture", ["fourier-rwkv", "laplace-mamba"])
def test_fusing_saves_launches_and_bytes(counting_library, architecture):
    with torch.no_grad():
        row = costs.measure(tiny_network(architecture, width=8), Size(64, 64), counting_library)
    for cost in ("launches", "bytes"):
        assert 0 < row["fused"][cost] < row["unfused"][cost]
    assert bool(row["scan_multiply_adds"]) == (architecture == "laplace-mamba")


def test_the_launches_of_a_fused_kernel_are_counted(counting_library):
    row = costs.measure(tiny_network("fourier-rwkv", width=8), Size(64, 64), counting_library)
    launches = {name: counts["launches"] for name, counts in row["fused"]["by_operation"].items()}
    assert (launches["unhaze.fourier_mix"], launches["unhaze.channel_mix"]) == (10, 2)
    assert launches["unhaze.semantic_bridge"] == 3 * 4
