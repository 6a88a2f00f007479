"""Weights whose head gives maps, through every way of running them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import unhaze
from tests.builder.frames import foggy, run_ours, run_plain
from tests.networks import decibels, tiny_network
from tests.runtime.fakes import psnr
from unhaze.base.info import InferenceSettings, Size
from unhaze.cli import main
from unhaze.export.graphs import make_graph
from unhaze.model.weights import load_network, save_weights
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.gpu import GpuCorrector
from unhaze.runtime.dehaze.stream import dehaze_still

WORKING, SIZE = Size(128, 128), Size(334, 201)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("head") / "head.safetensors"
    usage = InferenceSettings(mode="guided", working_size=WORKING, clear_below=0.001)
    save_weights(tiny_network("fourier-rwkv", cell=8, head="airlight"), usage, path)
    return path


@pytest.fixture(scope="module")
def graph(weights):
    path = weights.with_suffix(".onnx")
    assert main(["build", "--model", str(weights), "-o", str(path)]) == 0
    return path


def test_the_network_alone_gives_its_picture_and_its_maps(weights, graph):
    hazy = np.float32(foggy(WORKING).transpose(2, 0, 1)[None] / 255)
    found = onnxruntime.InferenceSession(graph).run(["clear", "maps"], {"hazy": hazy})
    with torch.no_grad():
        expected = load_network(weights)[0](torch.from_numpy(hazy), with_maps=True)
    assert all(decibels(*pair) > 90 for pair in zip(found, expected, strict=True))


def test_at_its_working_size_a_frame_gets_the_networks_own_picture_and_reading(weights):
    frame = foggy(WORKING)
    with torch.no_grad():
        clear, maps = load_network(weights)[0](
            torch.from_numpy(frame / np.float32(255)).permute(2, 0, 1)[None], with_maps=True
        )
    expected = 255 * clear[0].permute(1, 2, 0).clamp(0, 1).numpy()
    for backend in ("onnxruntime", "torch"):
        found, haze = run_ours(weights, frame, backend=backend)
        assert psnr(found, expected) > 55 > 40 > psnr(frame, expected)
        assert haze == pytest.approx(maps[0, 6].mean().item(), abs=1e-4)


def test_a_whole_frame_graph_a_tensor_and_an_array_agree(build, graph):
    frame = foggy(SIZE)
    frame[:, :40] = frame[70:110, 150:220] = 0
    whole = build("--model", graph, "--size", SIZE)
    expected, expected_haze = run_ours(graph, frame)
    (clear,), (haze,) = run_plain(whole, frame)
    tensor = unhaze.dehaze_images(torch.from_numpy(frame) / 255, graph, format="rgb")
    assert min(psnr(clear, expected), psnr(255 * tensor.numpy(), expected)) > 53
    assert haze == pytest.approx(expected_haze, abs=1e-4)
    np.testing.assert_array_equal(run_ours(whole, frame)[0], expected)
    onnx.checker.check_model(inner := make_graph(whole))
    assert [output.name for output in inner.graph.output] == ["clear", "maps"]


def test_a_graph_for_the_cpu_keeps_the_networks_own_picture_but_does_not_run_it(build, graph, tmp_path):
    whole, options = build("--model", graph, "--size", SIZE, "--io", "uint8"), onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(whole, options)
    session.run(None, {"hazy": foggy(SIZE)[None]})
    ran, nodes = Path(session.end_profiling()).read_text(), onnx.load(graph).graph.node
    clear, maps = (next(node.name for node in nodes if name in node.output) for name in ("clear", "maps"))
    assert f"{maps}_kernel_time" in ran
    assert f"{clear}_kernel_time" not in ran
    hazy = {"hazy": np.float32(foggy(WORKING).transpose(2, 0, 1)[None] / 255)}
    found, expected = (
        onnxruntime.InferenceSession(model).run(None, hazy)
        for model in (make_graph(whole).SerializeToString(), graph)
    )
    assert all(map(np.array_equal, found, expected))


def forks(path):
    """The `If` nodes that have work on both sides."""
    branches = (
        [one.g for one in node.attribute] for node in onnx.load(path).graph.node if node.op_type == "If"
    )
    return sum(all("MatMul" in {node.op_type for node in side.node} for side in both) for both in branches)


@pytest.mark.parametrize("size", [Size(640, 362), Size(334, 401), Size(333, 90), Size(48, 48)], ids=str)
def test_each_branch_of_a_graph_for_the_cpu_gives_the_picture_of_one_with_none(build, graph, size):
    options, (width, height) = ("--model", graph, "--size", size, "--io", "uint8"), size
    forked, straight = build(*options), build(*options, "--tune-for", "gpu", name="straight.onnx")
    # One corrects the frame, and one shrinks it where cells have whole columns.
    assert (forks(forked), forks(straight)) == (1 + (width % WORKING.width == 0), 0)
    frames = bare, barred, masked = [foggy(size) for _ in range(3)]
    bare[-4:, -4:] = 255
    barred[:, : width // 8] = masked[height // 3 : 2 * height // 3, width // 4 : width // 2] = 0
    for frame in frames:
        (found, haze), (expected, expected_haze) = run_plain(forked, frame), run_plain(straight, frame)
        difference = abs(np.int16(found) - expected)
        assert frame is bare or not found[0, (frame == 0).all(2)].any()
        assert difference.max() <= 1
        assert difference.mean() < 0.01 < 1 < abs(np.int16(found) - frame).mean()
        assert haze == pytest.approx(expected_haze, abs=1e-5)


@pytest.mark.parametrize("options", [("--precision", "fp16"), ("--size", SIZE)], ids=["fp16", "whole"])
def test_compare_passes(cli, build, weights, options):
    result = cli("compare", build("--model", weights, *options), "demo", "--model", weights, "--frames", 2)
    assert result.status == 0, result.out


def test_an_engines_maps_come_from_the_gpu(trt_double, library_double, build, graph):
    frame = foggy(SIZE)[..., ::-1].copy()
    with open_corrector(build("--model", graph, name="head.engine")) as corrector:
        assert isinstance(corrector, GpuCorrector)
        (found,) = dehaze_still(corrector, Frame((frame,)), "").planes
    assert psnr(found, unhaze.dehaze_images(frame, graph, backend="onnxruntime")) > 53
