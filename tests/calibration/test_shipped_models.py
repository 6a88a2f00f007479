"""From a fog clip to an INT8 model that runs, with default settings, for each network."""

import json
from functools import cache

import pytest

from unhaze.base.catalog import DEFAULT, PRESETS
from unhaze.calibration.calibration_file import read_calibration
from unhaze.cli import main
from unhaze.export.graphs import graph_info, read_graph
from unhaze.export.manifest import read_manifest
from unhaze.training.evaluation import evaluate

each_network = pytest.mark.parametrize("model", [name for name, preset in PRESETS.items() if preset.trained])


@pytest.fixture(scope="module")
def clip(shared):
    return shared / "data" / "video" / "fog_city_pan.mp4"


@pytest.fixture(scope="module")
def built(clip, tmp_path_factory):
    @cache
    def build(model):
        path = tmp_path_factory.mktemp(model) / "int8.onnx"
        assert (
            main(["build", "--model", model, "--precision", "int8", "--calib", str(clip), "-o", str(path)])
            == 0
        )
        return path, path.with_name("int8.onnx.calib.json")

    return build


@each_network
def test_stream_runs_it_and_compare_passes(cli, built, clip, tmp_path, model):
    path, stats = built(model)[0], tmp_path / "stats.json"
    options = ["--max-frames", 5, "--stats-json", stats, "-o", tmp_path / "out.mp4"]
    assert cli("stream", clip, "--model", path, *options).status == 0
    assert json.loads(stats.read_text())["streams"][0]["frames_out"] == 5

    result = cli("compare", path, clip, "--json", "--frames", 7)
    found = json.loads(result.out)
    assert result.status == 0, result.err
    assert (found["tolerance"], found["first_layer"]) == (42, None)
    assert found["psnr"] < 70  # or nothing was quantised


@each_network
def test_its_file_builds_the_plugins_lowering(cli, built, clip, tmp_path, model):
    options = ["--calib-file", built(model)[1], "--lowering", "plugins", "-o", path := tmp_path / "m.onnx"]
    assert cli("build", "--model", model, *options).status == 0
    proto = read_graph(path)
    assert (graph_info(proto).precision, graph_info(proto).lowering) == ("int8", "plugins")
    assert any(node.domain == "unhaze" for node in proto.graph.node)
    weights = [x for x in proto.graph.initializer if x.name.endswith("/int8")]
    assert len(weights) == len(read_calibration(built(model)[1]).int8_ranges)
    assert cli("compare", path, clip, "--frames", 1).status == 0


@each_network
def test_tensorrt_rtx_builds_it(cli, built, tmp_path, model):
    pytest.importorskip("tensorrt_rtx")
    result = cli("build", "--model", model, "--calib-file", built(model)[1], "-o", tmp_path / "m.engine")
    assert result.status == 0, result.err
    graph = read_manifest(tmp_path / "m.engine").graph
    assert (graph.precision, graph.min_psnr) == ("int8", 45)


def test_the_default_model_loses_at_most_a_fifth_of_a_decibel_with_half_of_it_in_int8(built, shared):
    path, ranges = built(DEFAULT)
    assert read_calibration(ranges).int8_share >= 0.5
    pairs = shared / "data" / "sots_outdoor"
    assert evaluate(pairs, path).psnr >= evaluate(pairs, backend="onnxruntime").psnr - 0.2
