"""Building, caching and loading engines: with the real TensorRT-RTX where it can, or else the double."""

import json
import shlex

import numpy as np
import onnx
import pytest

from tests.doubles.graphs import pictures, tiny_graph
from tests.networks import decibels
from unhaze import kernels
from unhaze.base.catalog import DEFAULT, PRESETS
from unhaze.base.errors import InputError, UnhazeError
from unhaze.export import engine as engines
from unhaze.export.engine import NotChecked, default_lowering, load_engine, obtain_engine, write_engine
from unhaze.export.graphs import graph_info, make_graph, read_info, with_info
from unhaze.export.manifest import manifest_path
from unhaze.export.norms import spell_out_norms
from unhaze.export.plan import build_plan
from unhaze.export.tensor_rt import load_tensorrt
from unhaze.runtime.backends.engine_check import check_engine
from unhaze.runtime.backends.onnx_runtime import OnnxRuntimeBackend, open_session


def obtain(proto):
    return obtain_engine(proto, check_engine)


def edit_manifest(path, change):
    manifest = json.loads(manifest_path(path).read_text())
    change(manifest)
    manifest_path(path).write_text(json.dumps(manifest))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("model", [name for name, preset in PRESETS.items() if preset.trained])
def test_tensorrt_rtx_builds_each_shipped_model(rtx, cli, tmp_path, model, precision):
    path, whole = tmp_path / "m.engine", ["--size=1279x719", "--io=uint8"] if model == DEFAULT else []
    result = cli("build", "--model", model, "--precision", precision, *whole, "-o", path)
    assert result.status == 0, result.err
    plan, manifest = load_engine(path)
    assert manifest.graph.input_size == ((1279, 719) if whole else manifest.graph.size)
    assert plan.startswith(b"vtrt")
    assert (manifest.graph.precision, manifest.graph.lowering) == (precision, "portable")
    assert (manifest.target.product, manifest.target.version) == ("TensorRT-RTX", rtx.version)
    assert manifest.model.weights_hash == read_info(make_graph(model)).weights_hash


def test_without_the_plugins_their_graph_is_refused_before_it_can_abort_tensorrt_rtx(rtx, cli, tmp_path):
    assert default_lowering() == "portable"
    cli("build", "--lowering", "plugins", "-o", tmp_path / "m.engine").refused("headers of TensorRT 11")
    assert not list(tmp_path.glob("*.engine*"))


@pytest.mark.parametrize("domain", ["", "unhaze", "other"])
def test_so_is_any_unknown_node_in_a_graph_that_says_it_is_portable(rtx, domain):
    with pytest.raises(InputError, match="--lowering portable"):
        obtain(tiny_graph(op_type="UnhazeDeformShift", domain=domain))


def test_a_graph_that_the_parser_refuses_gives_its_reason_in_one_line(rtx):
    proto = tiny_graph()
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones(5, np.float32), "gain"))
    with pytest.raises(UnhazeError, match=r"cannot read the graph.*broadcast") as caught:
        obtain(proto)
    assert "\n" not in str(caught.value)


def test_tensorrt_rtx_is_told_to_build_an_engine_that_a_cuda_graph_can_record(rtx, monkeypatch):
    flags, build = [], rtx.api.Builder.build_serialized_network

    def watched(builder, network, config):
        flags.append(config.get_flag(rtx.api.BuilderFlag.REQUIRE_USER_ALLOCATION))
        return build(builder, network, config)

    monkeypatch.setattr(rtx.api.Builder, "build_serialized_network", watched)
    obtain(tiny_graph())
    assert flags == [True]


def test_the_network_is_strongly_typed_with_tf32_off(trt_double):
    obtain(tiny_graph())
    ((network, config),) = trt_double.builds
    assert network.flags == 1 << trt_double.NetworkDefinitionCreationFlag.STRONGLY_TYPED
    assert not config.flags


@pytest.mark.parametrize(
    ("precision", "lowering", "least"), [("fp32", "plugins", 100), ("fp16", "portable", 60)]
)
def test_tensorrt_10_3_is_given_no_layer_norm(trt_double, precision, lowering, least):
    proto = make_graph(precision=precision, lowering=lowering)
    tensor_rt, hazy = load_tensorrt(), pictures(1, graph_info(proto).size)
    given = onnx.load_model_from_string(build_plan(proto, tensor_rt, tensor_rt.prepare(plugins=False)))
    onnx.checker.check_model(given, full_check=True)
    has_norms = [any(node.op_type == "LayerNormalization" for node in x.graph.node) for x in (proto, given)]
    assert has_norms == [True, False]
    assert decibels(*(OnnxRuntimeBackend(x, 1).infer(hazy) for x in (given, proto))) > least


def test_tensorrt_rtx_builds_the_norms_as_10_3_gets_them(rtx):
    proto = spell_out_norms(make_graph(precision="fp16", lowering="portable"))
    assert build_plan(proto, rtx, rtx.prepare(plugins=False)).startswith(b"vtrt")


def test_the_cache_serves_only_the_same_graph_version_and_gpu(trt_double, cuda_double, install):
    first = obtain(tiny_graph())
    assert obtain(tiny_graph()) == first
    assert len(trt_double.builds) == 1
    obtain(tiny_graph(gain=1.1))
    cuda_double.name = b"Another"
    obtain(tiny_graph())
    trt_double.__version__ = "11.4.0.106"
    install(tensorrt=trt_double)
    assert str(obtain(tiny_graph()).manifest.target) == "TensorRT 11.4.0.106 on Another (sm_89, 8 SMs)"
    assert len(trt_double.builds) == 4


@pytest.mark.parametrize("pattern", ["*.engine", "*.json"])
@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(path.read_bytes()[:-9]), lambda path: path.unlink()]
)
def test_a_damaged_cached_engine_is_built_again(trt_double, empty_cache, pattern, damage):
    first = obtain(tiny_graph())
    damage(next((empty_cache / "engines").glob(pattern)))
    assert obtain(tiny_graph()) == first
    assert len(trt_double.builds) == 2


def test_the_cache_keeps_the_engines_used_last(trt_double, empty_cache, monkeypatch):
    monkeypatch.setattr(engines, "MAX_CACHED_ENGINES", 2)
    for gain in (1, 2, 1, 3, 1):
        obtain(tiny_graph(gain))
    assert len(trt_double.builds) == 3
    assert len(list((empty_cache / "engines").glob("*.engine*"))) == 4


def test_timings_carry_over_to_the_next_build_unless_they_are_damaged(trt_double, empty_cache):
    for gain in (1, 2, 3):
        obtain(tiny_graph(gain))
    (stored,) = (path for path in (empty_cache / "timings").iterdir() if not path.suffix)
    stored.write_bytes(stored.read_bytes()[:-1])
    obtain(tiny_graph(4))
    assert [config.cache.lent for _, config in trt_double.builds] == [b"", b"t", b"tt", b""]


def test_a_failed_build_gives_tensorrts_reason(trt_double, cli, tiny_model, tmp_path):
    trt_double.build_error = "no tactic\nfits"
    result = cli("build", "--model", tiny_model, "-o", tmp_path / "m.engine")
    assert result.status == 1
    assert "(no tactic fits)" in result.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda output: output + 0.002, "54.0 dB, under 60"),
        (lambda output: output * np.nan, "NaN"),
        (lambda output: output[[0, 1, 1]], "under 60"),
    ],
)
def test_an_engine_that_differs_from_its_graph_is_not_kept(trt_double, tmp_path, spoil, found):
    (path := tmp_path / "m.engine").write_bytes(b"earlier")
    trt_double.spoil = spoil
    with pytest.raises(UnhazeError, match=found):
        write_engine(tiny_graph(gain=1, batch=3), path, check=check_engine)
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.rglob("*.engine*")) == [path]


def test_an_int8_engine_is_held_to_its_own_budget(trt_double):
    trt_double.spoil = lambda output: output + 0.01
    assert obtain(with_info(tiny_graph(gain=1), precision="int8", min_psnr=45)).manifest.checked_psnr == 40
    with pytest.raises(UnhazeError, match=r"40\.0 dB, under 44"):
        obtain(with_info(tiny_graph(gain=1), precision="int8", min_psnr=50))


def test_an_engine_that_could_not_be_checked_is_checked_once_it_can_be(trt_double):
    assert obtain_engine(tiny_graph(gain=1), lambda *_: None).manifest.checked_psnr is None
    trt_double.spoil = lambda output: output + 1e-4
    assert obtain(tiny_graph(gain=1)).manifest.checked_psnr == 80.0
    assert len(trt_double.builds) == 1


def test_a_checker_that_cannot_run_is_named_and_is_no_verdict(trt_double, monkeypatch, caplog):
    proto = tiny_graph(gain=1)
    with monkeypatch.context() as patch:
        patch.setattr("unhaze.runtime.backends.engine_check.OnnxRuntimeBackend", lambda _: open_session(b"?"))
        engine = obtain(proto)
        assert engine.manifest.checked_psnr is None
        assert "not checked against its graph, because ONNX Runtime cannot run that" in caplog.text
        with pytest.raises(NotChecked):  # which is how the self-test comes to say "no"
            check_engine(engine, proto)
    assert obtain(proto).manifest.checked_psnr > 100


def test_an_engine_for_another_gpu_is_refused_with_a_command_that_mends_it(
    trt_double, cuda_double, cli, tiny_model, tmp_path
):
    path = tmp_path / "front door.engine"
    assert cli("build", "--model", tiny_model, "-o", path).status == 0
    cuda_double.name = b"Another"
    with pytest.raises(InputError, match=r"built for TensorRT 10.3.0 on Double .* on Another") as caught:
        load_engine(path)
    program, *arguments = shlex.split(str(caught.value).split("`")[1])
    assert (program, cli(*arguments).status) == ("unhaze", 0)
    assert load_engine(path).manifest.target.gpu.startswith("Another")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "is damaged"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: manifest_path(path).unlink(), "copy m.engine.json beside it"),
        (lambda path: manifest_path(path).write_text("{"), "not JSON"),
        (lambda path: edit_manifest(path, lambda m: m.update(version=2)), "upgrade unhaze"),
        (lambda path: edit_manifest(path, lambda m: m["model"].pop("graph")), "size and precision"),
        (lambda path: edit_manifest(path, lambda m: m["model"]["graph"].update(batch=2)), "shape"),
        (lambda path: edit_manifest(path, lambda m: m["target"].update(version="10.0")), "unhaze build"),
        (
            lambda path: edit_manifest(path, lambda m: m["target"].update(plugins_hash="ab")),
            "with plugins ab",
        ),
    ],
)
def test_a_named_engine_that_cannot_be_trusted_is_refused(trt_double, cli, tmp_path, damage, cause):
    write_engine(tiny_graph(), path := tmp_path / "m.engine", check=check_engine)
    damage(path)
    cli("stream", "demo", "--model", path, "-o", tmp_path / "out.mp4").refused(cause)


def test_plugins_are_the_default_where_they_are_built_for_this_major_version(
    trt_double, tmp_path, monkeypatch
):
    monkeypatch.setattr(kernels, "find_folder", lambda: tmp_path)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libunhaze_tensorrt11.so").touch()
    assert default_lowering() == "portable"
    with pytest.raises(InputError, match=r"without plugins for TensorRT 10.3"):
        obtain(tiny_graph(op_type="UnhazeDeformShift", domain="unhaze"))
    (tmp_path / "lib/libunhaze_tensorrt10.so").touch()
    assert default_lowering() == "plugins"


def test_a_tensorrt_that_is_missing_or_too_old_is_named(trt_double, install, cli, tmp_path):
    trt_double.__version__ = "8.6.2"
    cli("build", "-o", tmp_path / "m.engine").refused("TensorRT 8.6.2 is too old", "JetPack 6.1")
    trt_double.__version__ = "1.4.0.76"
    install(tensorrt_rtx=trt_double)
    cli("build", "-o", tmp_path / "m.engine").refused("TensorRT-RTX 1.4.0.76 is too old", "1.7")
    install()
    cli("build", "-o", tmp_path / "m.engine").refused("not installed", "pip install")
    cli("stream", "demo", "--backend", "tensorrt", "-o", tmp_path / "o.mp4").refused("not installed")
