import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.calibration.toys import save_pictures, scene, toy_graph
from tests.comparison.faults import LAYER, scale_input
from unhaze.base.catalog import DEFAULT, PRESETS
from unhaze.base.info import GraphInfo
from unhaze.calibration.placement import quantise
from unhaze.calibration.ranges import measure_ranges
from unhaze.comparison.probe import Probe
from unhaze.comparison.tolerance import LAYER_FLOOR, tolerance
from unhaze.export.graphs import graph_info, lower, make_graph, to_half
from unhaze.export.scopes import scope
from unhaze.kernels import cpu, cuda
from unhaze.picture.accelerators.host import network_input
from unhaze.runtime.backends import open_backend
from unhaze.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from unhaze.sampling import sample_frames

torch = pytest.importorskip("torch")

TRAINED = [name for name, preset in PRESETS.items() if preset.trained]


@pytest.fixture
def empty_cache():
    """The stand-in for TensorRT asks for one, but it would cost another export."""


@pytest.fixture
def good_graph(graph, tmp_path):
    onnx.save(graph, path := tmp_path / "good.onnx")
    return path


def demo_inputs(proto):
    return [network_input([sample.frame], graph_info(proto).size) for sample in sample_frames(["demo"], 2)]


def failed(result, found, *phrases):
    assert (result.status, found["passed"]) == (1, False)
    assert found["cause"] in result.err.splitlines()[-1]
    for phrase in phrases:
        assert phrase in found["cause"]


@pytest.mark.parametrize("model", TRAINED)
@pytest.mark.parametrize(
    ("precision", "lowering", "least"), [("fp32", "portable", 70), ("fp16", "plugins", 50)]
)
def test_a_sound_graph_passes_and_finds_its_own_weights(compare, shared, model, precision, lowering, least):
    proto = make_graph(model, precision=precision, lowering=lowering)
    result, found = compare(proto, model=None, source=shared / "data" / "dawn_val")
    assert (result.status, found["cause"], found["first_layer"]) == (0, None, None)
    assert (found["reference"]["name"], found["tolerance"]) == (model, least)
    assert found["psnr"] >= found["worst_psnr"] >= least
    assert {"head", LAYER, "tail", "network"} < {layer["name"] for layer in found["layers"]}


def test_the_figures_are_those_of_the_two_outputs(compare, graph, weights):
    proto = scale_input(graph, "Conv", 1, 1.2)
    result, found = compare(proto)
    with open_backend(weights, "torch") as pytorch:
        errors = [Probe(proto).output(x).clip(0, 1) - pytorch.infer(x).clip(0, 1) for x in demo_inputs(proto)]
    decibels = [-10 * np.log10(np.mean(error**2)) for error in errors]
    assert [frame["psnr"] for frame in found["frames"]] == pytest.approx(decibels, abs=0.1)
    assert (found["psnr"], found["worst_psnr"]) == pytest.approx((np.mean(decibels), min(decibels)), abs=0.1)
    assert found["max_error"] == pytest.approx(np.abs(errors).max(), rel=0.01)
    failed(result, found, "under 70", f"at layer {LAYER};")


def test_without_json_it_prints_the_verdict_and_figures(cli, good_graph, weights):
    result = cli("compare", good_graph, "demo", "--frames", 1, "--model", weights)
    assert result.status == 0
    assert all(word in result.out for word in ("PASS", "PSNR", "largest error", "must reach 70"))


def test_a_fault_that_only_one_of_many_sources_shows_is_found(compare, graph, tmp_path, monkeypatch):
    pictures = [scene(0) // 4, *map(scene, range(1, 6))]
    dark, *others = sorted(save_pictures(tmp_path / "stills", pictures).iterdir())
    infer = OnnxRuntimeBackend.infer
    monkeypatch.setattr(OnnxRuntimeBackend, "infer", lambda self, x: infer(self, x) + 0.1 * (x.max() < 0.3))
    result, found = compare(graph, source=dark, more=others)
    assert [source["sampled"] for source in found["sources"]] == [1] * 6
    failed(result, found, str(dark), "no layer of its graph is at fault, so onnxruntime runs it wrongly")
    assert found["first_layer"] is None


def test_every_place_in_a_batch_is_compared(compare, weights, monkeypatch):
    proto = make_graph(weights, batch=2)
    assert compare(proto)[0].status == 0
    infer = OnnxRuntimeBackend.infer
    monkeypatch.setattr(OnnxRuntimeBackend, "infer", lambda self, x: infer(self, x)[[0] * len(x)])
    failed(*compare(proto), "under 70")


def test_a_cut_off_video_does_not_pass_and_is_named_in_every_output(
    cli, compare, graph, good_graph, weights, cut_off_video
):
    result, found = compare(graph, more=[cut_off_video])
    failed(result, found, str(cut_off_video), "not all could be read")
    assert found["first_layer"] is None
    demo, video = found["sources"]
    assert (demo["damage"], demo["sampled"], video["sampled"]) == (None, 1, 1)
    assert video["damage"].startswith("is cut off at")
    assert f"{cut_off_video}: {video['damage']}" in result.err
    printed = cli("compare", good_graph, cut_off_video, "--frames", 1, "--model", weights).out
    assert f"{cut_off_video}: 1 of {video['frames']}; it {video['damage']}" in printed


def test_our_cpu_operators_are_named_only_where_they_ran(compare, graph, monkeypatch):
    def software(proto):
        return compare(proto)[1]["model"]["software"]

    plain = f"ONNX Runtime {onnxruntime.__version__}"
    assert software(graph) == f"{plain} with our {cpu.load().instruction_set.upper()} operators"
    assert software(lower(graph, "portable")) == software(to_half(graph)) == plain
    monkeypatch.setenv(cpu.VARIABLE, "none")
    assert software(graph) == plain


@pytest.mark.parametrize("has_cuda_python", [True, False])
def test_onnx_runtime_on_a_gpu_is_named_and_nothing_is_emulated(compare, graph, monkeypatch, has_cuda_python):
    def open_on_gpu(*arguments, **options):
        backend = open_backend(*arguments, **options)
        backend.on_gpu = True
        return backend

    monkeypatch.setattr("unhaze.comparison.compare.open_backend", open_on_gpu)
    monkeypatch.setattr(cuda, "why_no_gpu", lambda: None if has_cuda_python else "cuda-python is absent")
    monkeypatch.setattr(cuda, "gpu_name", lambda: "T4")
    _, found = compare(to_half(graph))
    assert found["model"]["software"] == f"ONNX Runtime {onnxruntime.__version__}, CUDA provider"
    assert found["model"]["device"].startswith("GPU: T4" if has_cuda_python else "GPU: unnamed")
    assert found["reference"]["device"].startswith("CPU: ")
    assert not found["emulated_fp16"]
    assert not any(frame["emulated"] for frame in found["frames"])


def test_other_weights_fail(compare, graph, weights, tmp_path):
    from unhaze.model.weights import load_network, save_weights

    network, info = load_network(weights)
    with torch.no_grad():
        network.get_submodule(LAYER).weight.mul_(0.5)
    save_weights(network, info.usage, other := tmp_path / "other.safetensors")
    result, found = compare(graph, model=other)
    failed(result, found, "other weights", info.weights_hash[:12], "other.safetensors")
    assert found["first_layer"] == LAYER


def test_weights_of_the_other_network_fail(compare, graph):
    failed(*compare(graph, model="laplace-mamba-small"), "other weights", "laplace-mamba-small")


def test_a_graph_of_unknown_weights_asks_for_them(compare):
    failed(*compare(toy_graph(), model=None), "other weights", "--model")


@pytest.mark.parametrize("factor", [1 / 64, 256])
def test_a_wrong_scale_fails(compare, weights, factor):
    proto = make_graph(weights)
    (tensor,) = (node.input[0] for node in proto.graph.node if scope(node) == LAYER)
    right = measure_ranges(proto, [tensor], demo_inputs(proto), "minmax")[tensor]
    assert compare(quantise(proto, {LAYER: right}, 50))[0].status == 0
    result, found = compare(quantise(proto, {LAYER: right * factor}, 50))
    failed(result, found, "under 47", f"at layer {LAYER} (its INT8 scale covers")
    assert found["first_layer"] == LAYER


def test_a_harmless_dip_takes_no_blame(compare, weights, monkeypatch):
    monkeypatch.setitem(LAYER_FLOOR, "int8", 70)  # so that plain rounding dips under it
    proto, earlier = make_graph(weights), "downs.1"
    inputs = {scope(node): node.input[0] for node in proto.graph.node if node.op_type == "Conv"}
    ranges = measure_ranges(proto, [inputs[earlier], inputs[LAYER]], demo_inputs(proto), "minmax")
    ranges = {name: ranges[inputs[name]] for name in (earlier, LAYER)}
    result, found = compare(quantise(proto, ranges, 50))
    assert (result.status, found["first_layer"]) == (0, None)
    assert next(layer["name"] for layer in found["layers"] if layer["snr"] < 70) != LAYER
    assert compare(quantise(proto, ranges | {LAYER: 256 * ranges[LAYER]}, 50))[1]["first_layer"] == LAYER


@pytest.mark.parametrize("factor", [np.nan, np.inf])
def test_a_nan_fails(compare, graph, factor):
    result, found = compare(scale_input(graph, "Conv", 2, factor))
    failed(result, found, "NaN or infinity", f"at layer {LAYER};")
    assert (found["psnr"], found["max_error"], found["first_layer"]) == (None, None, LAYER)


def test_fp16_is_really_rounded_and_really_overflows():
    proto = toy_graph()
    inner = [node.output[0] for node in proto.graph.node if node.op_type in ("Conv", "Mul", "Tanh")]
    exact, half, image = Probe(proto, inner), Probe(to_half(proto), inner), demo_inputs(proto)[0]
    assert all((x == x.astype(np.float16)).all() for x in half.tensors(image).values())
    assert all(np.isfinite(x).all() for x in exact.tensors(image * 1e6).values())
    assert any(np.isinf(x).any() for x in half.tensors(image * 1e6).values())


def test_an_int8_tolerance_follows_the_budget():
    assert [tolerance(GraphInfo(size="16x16", precision="int8", min_psnr=db)) for db in (35, 55)] == [32, 52]


def test_an_engine_is_compared_and_traced_in_its_graph(cli, trt_double, weights, tmp_path, monkeypatch):
    from unhaze.runtime.backends.tensor_rt import TensorRtBackend

    engine = tmp_path / "m.engine"
    assert cli("build", "--model", weights, "-o", engine).status == 0
    found = json.loads(cli("compare", engine, "demo", "--json", "--frames", 1).out)
    assert (found["passed"], found["reference"]["name"]) == (True, str(weights))
    assert found["model"]["software"].startswith("TensorRT")
    assert found["model"]["device"].startswith("GPU: ")
    assert found["traced_in"] == f"the fp16 graph of {weights}"

    monkeypatch.setattr(TensorRtBackend, "infer", lambda _, images: images / 2)
    result = cli("compare", engine, "demo", "--json", "--frames", 1)
    failed(result, json.loads(result.out), "no layer of its graph is at fault")


def test_bad_input_is_refused_and_a_file_of_the_reports_name_stays(cli, good_graph, tmp_path, monkeypatch):
    (report := tmp_path / "report.html").write_text("earlier")
    (cut := tmp_path / "cut.onnx").write_bytes(good_graph.read_bytes()[:5000])
    onnx.save(onnx.ModelProto(ir_version=10), foreign := tmp_path / "foreign.onnx")

    def compare(*arguments):
        return cli("compare", "--report", report, *arguments)

    compare(tmp_path / "absent.onnx", "demo").refused("no such file")
    compare(cut, "demo").refused("cut off")
    compare(foreign, "demo").refused("no unhaze model")
    compare(DEFAULT, "demo").refused("not an .onnx or .engine file")
    compare(good_graph, tmp_path / "absent.mp4").refused("no such file")
    compare(good_graph, tmp_path).refused("no pictures or videos")
    compare(good_graph, "demo", "--model", good_graph).refused("needs weights")
    compare(good_graph, "demo", "--report", cut).refused(".html")
    compare(good_graph, "demo", "--report", cut / "r.html").refused("Not a directory")
    monkeypatch.setitem(sys.modules, "torch", None)
    compare(good_graph, "demo").refused("needs torch", "[torch]")
    assert report.read_text() == "earlier"
