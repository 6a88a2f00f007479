"""The backend's tuned forms: our operators on each instruction set, and the CUDA provider."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from tests.builder.frames import veil_graph
from tests.networks import decibels, pictures, tiny_network
from unhaze.base.catalog import PRESETS
from unhaze.base.errors import InputError
from unhaze.base.info import InferenceSettings, ModelInfo, Size
from unhaze.export import graph_cache
from unhaze.export.graphs import export_graph, lower, lower_for_cpu, make_graph
from unhaze.export.surgery import DOMAIN
from unhaze.kernels import cpu
from unhaze.kernels.cuda import GpuError
from unhaze.model.fusable import is_fusable
from unhaze.model.weights import load_network
from unhaze.runtime.backends import onnx_runtime, open_backend
from unhaze.runtime.backends.onnx_runtime import CPU, CUDA, OnnxRuntimeBackend

SHIPPED = [name for name, preset in PRESETS.items() if preset.trained]
FUSED = {
    "fourier-rwkv": {"UnhazeFourierMix", "UnhazeChannelMix", "UnhazeSemanticBridge"},
    "laplace-mamba": {"UnhazeFeedForward", "UnhazeStateSpace"},
}
CELLS = {"UnhazeCellStatistics", "UnhazeAirlightSummary", "UnhazeAirlightHead"}
AIRLIGHT = {"head": "airlight", "cell": 6}


@pytest.fixture(autouse=True)
def providers(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)
    return (names := [CPU])


@pytest.fixture
def opened_graphs(monkeypatch):
    """The nodes of ours in each graph that a session is opened for."""
    graphs, open_session = [], onnx_runtime.open_session

    def noting(graph, *arguments, **keywords):
        proto = onnx.load_model_from_string(graph)
        graphs.append(Counter(node.op_type for node in proto.graph.node if node.domain == DOMAIN))
        return open_session(graph, *arguments, **keywords)

    monkeypatch.setattr(onnx_runtime, "open_session", noting)
    return graphs


@pytest.mark.parametrize("preset", SHIPPED)
@pytest.mark.parametrize("instruction_set", [*cpu.libraries(), cpu.NONE])
def test_a_preset_runs_fused_and_gives_pytorchs_result(preset, instruction_set, opened_graphs, monkeypatch):
    monkeypatch.setenv(cpu.VARIABLE, instruction_set)
    hazy = 0.4 + 0.5 * pictures(3, 128, 128)
    with open_backend(preset, "onnxruntime") as backend, torch.no_grad():
        assert decibels(backend.infer(hazy.numpy()), load_network(preset)[0](hazy)) > 110
    expected = set() if instruction_set == cpu.NONE else {*FUSED[PRESETS[preset].architecture], *CELLS}
    if expected and PRESETS[preset].architecture == "fourier-rwkv":
        expected.add("UnhazeConvolution")
    assert list(map(set, opened_graphs)) == [expected]


@pytest.mark.parametrize(("architecture", "changes"), [("fourier-rwkv", {}), ("laplace-mamba", AIRLIGHT)])
def test_an_odd_width_and_size_on_several_threads(architecture, changes, opened_graphs):
    network, hazy = tiny_network(architecture, width=5, **changes), pictures(2, 210, 333)
    info = ModelInfo(
        architecture=architecture, config=network.config, usage=InferenceSettings(), weights_hash=""
    )
    proto = export_graph(network, info, Size(333, 210), batch=2)
    with OnnxRuntimeBackend(proto, threads=3, tuned=True) as backend, torch.no_grad():
        expected = network(hazy).numpy()
        assert np.abs(backend.infer(hazy.numpy()) - expected).max() < 1e-4 * np.abs(expected).max()
    assert set(opened_graphs[0]) == FUSED[architecture] | (CELLS if changes else set())


@pytest.mark.parametrize("threads", [None, 3])
def test_only_a_network_with_work_for_more_gets_a_second_thread(threads, monkeypatch):
    def threads_of(proto):
        return OnnxRuntimeBackend(proto, threads)._session.get_session_options().intra_op_num_threads

    monkeypatch.setattr("cv2.getNumberOfCPUs", lambda: 5)
    assert threads_of(make_graph()) == 1
    assert threads_of(veil_graph()) == (threads or 5)
    monkeypatch.setattr(onnx_runtime, "FEW_CELLS", 16 * 16 - 1)
    assert threads_of(make_graph()) == (threads or 5)


def test_only_fp32_graphs_that_still_have_our_operators_are_fused():
    def fused(proto):
        return sum(node.domain == DOMAIN for node in lower_for_cpu(proto).graph.node)

    assert fused(make_graph()) == fused(make_graph(lowering="plugins")) == 27
    assert fused(make_graph(precision="fp16")) == fused(lower(make_graph(), "portable")) == 0


def test_the_cache_follows_the_file_and_outlives_damage(tmp_path, monkeypatch, caplog):
    def result():
        with open_backend(path, "onnxruntime") as backend:
            return backend.infer(hazy)

    monkeypatch.setenv("UNHAZE_CACHE", str(tmp_path / "cache"))
    path, hazy = tmp_path / "model.onnx", pictures(1, 128, 128).numpy()
    for preset in SHIPPED:
        onnx.save(proto := make_graph(preset), path)
        assert decibels(expected := result(), OnnxRuntimeBackend(proto).infer(hazy)) > 110
    for entry in (entries := list(tmp_path.glob("cache/graphs/*"))):
        entry.write_bytes(entry.read_bytes()[:100_000] + bytes(4096) + entry.read_bytes()[104_096:])
    assert len(entries) == len(SHIPPED)
    assert np.array_equal(result(), expected)
    monkeypatch.setenv("UNHAZE_CACHE", str(path / "cannot exist"))
    assert np.array_equal(result(), expected)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_the_cache_follows_each_module_whose_lines_a_network_runs(tmp_path, monkeypatch):
    """Or after an upgrade it would serve a graph of the old formula."""
    network, ran = load_network()[0], set()
    sys.setprofile(lambda frame, *_: ran.add(Path(frame.f_code.co_filename)))
    try:
        network(pictures(1, 128, 128))
    finally:
        sys.setprofile(None)
    package = graph_cache.PACKAGE
    sources = {path.relative_to(package) for path in ran if path.is_relative_to(package)}
    assert Path("picture/formula.py") in sources
    monkeypatch.setenv("UNHAZE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(graph_cache, "PACKAGE", tmp_path)
    graph_cache.cached_graph(b"", lambda: b"stale")
    for source in sources:
        (tmp_path / source).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / source).write_bytes(changed := bytes(source))
        assert graph_cache.cached_graph(b"", lambda changed=changed: changed) == changed


def test_a_second_start_imports_no_onnx():
    code = "import sys, unhaze; unhaze.Dehazer(backend='onnxruntime'); sys.exit('onnx' in sys.modules)"
    open_backend(backend="onnxruntime").close()
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_variant_or_another_network_is_never_fused():
    assert is_fusable("fourier-rwkv", {"ablation": {"shift": "deformable"}})
    assert not is_fusable("fourier-rwkv", {"ablation": {"shift": "ungated"}})
    assert not is_fusable("laplace-mamba", {"ablation": {"mdfm": False}})
    assert not is_fusable("toy", {})


def test_doctor_names_the_instruction_set(cli, monkeypatch):
    def finding():
        return next(row for row in json.loads(cli("doctor", "--json").out) if row["name"] == "CPU kernels")

    flags = set(Path("/proc/cpuinfo").read_text().split())
    by_flag = {"asimd": "neon", "avx512bw": "avx512", "avx2": "avx2", "sse2": "sse2"}
    assert finding()["detail"].split()[0] == next(name for flag, name in by_flag.items() if flag in flags)
    monkeypatch.setenv(cpu.VARIABLE, "None")
    assert not finding()["ok"]


def test_an_instruction_set_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv(cpu.VARIABLE, "sve")
    with pytest.raises(InputError, match=r"UNHAZE_SIMD=sve.*none"):
        open_backend(backend="onnxruntime")


class CudaSession:
    """Stands for a session of `onnxruntime-gpu`, and does its work on the CPU."""

    real = onnxruntime.InferenceSession

    def __init__(self, fault, graph, options, providers, provider_options, **keywords):
        if providers == [CUDA] and fault == "no driver":
            raise RuntimeError("CUDA failure 35: driver is insufficient\nfile=cuda_call.cc")
        self.fault, self.asked = fault, dict(zip(providers, provider_options, strict=True))
        self.session = self.real(graph, options, [CPU], **keywords)

    def disable_fallback(self):
        self.session.disable_fallback()

    def __getattr__(self, name):
        return getattr(self.session, name)

    def get_providers(self):
        return [CPU] if self.fault == "no cuDNN" else [*self.asked, CPU]

    def run(self, *arguments):
        if self.fault == "fails later":
            raise RuntimeError("CUDA failure 700: an illegal memory access")
        return self.session.run(*arguments)


@pytest.fixture
def with_cuda(providers, monkeypatch):
    def install(fault=None):
        providers.insert(0, CUDA)
        monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: CudaSession(fault, *a, **k))

    return install


def test_the_cuda_provider_gets_the_portable_graph_in_full_fp32(with_cuda, opened_graphs):
    with_cuda()
    with open_backend(backend="onnxruntime") as backend:
        assert backend.on_gpu
        assert backend._session.asked == {CUDA: {"use_tf32": "0"}}
    assert opened_graphs == [{}]
    assert not OnnxRuntimeBackend(make_graph()).on_gpu  # the reference for engines


@pytest.mark.parametrize(("fault", "cause"), [("no driver", "insufficient)"), ("no cuDNN", "did not load")])
def test_a_cuda_provider_that_cannot_start_leaves_the_tuned_cpu(
    with_cuda, opened_graphs, caplog, fault, cause
):
    with_cuda(fault)
    assert not open_backend(backend="onnxruntime").on_gpu
    assert set(opened_graphs[-1]) == {*FUSED["fourier-rwkv"], *CELLS, "UnhazeConvolution"}
    assert cause in caplog.text


def test_a_failure_on_the_gpu_is_one_line(with_cuda):
    with_cuda("fails later")
    with pytest.raises(GpuError, match="illegal memory"):
        open_backend(backend="onnxruntime").infer(pictures(1, 128, 128).numpy())
