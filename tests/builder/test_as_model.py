"""A whole-frame graph or engine in unhaze's own commands."""

import json
import shlex

import numpy as np
import onnx
import pytest

from tests.builder.frames import foggy, run_ours
from tests.runtime.fakes import psnr
from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.export.manifest import read_manifest

SIZE = Size(192, 128)


@pytest.mark.parametrize("size", [SIZE, Size(301, 97)], ids=str)
def test_a_graph_gives_what_its_network_gives_at_any_size(build, veil, size):
    whole, frame = build("--model", veil, "--size", SIZE, "--io", "uint8"), foggy(size)
    np.testing.assert_array_equal(run_ours(whole, frame, 0.5)[0], run_ours(veil, frame, 0.5)[0])


@pytest.mark.parametrize("io", ["float32", "uint8"])
def test_an_engine_is_run_whole_or_refused_with_the_command_for_the_other_kind(
    trt_double, cli, build, veil, io, monkeypatch, tmp_path
):
    engine = build("--model", veil, "--size", SIZE, "--io", io, name="whole.engine")
    assert read_manifest(engine).checked_psnr > 60
    for fog, strength in [(0.5, 1), (0.12, 1), (0.5, 0.4)]:
        clear, haze = run_ours(engine, frame := foggy(SIZE, fog), strength)
        expected, expected_haze = run_ours(veil, frame, strength, backend="onnxruntime")
        assert psnr(clear, expected) > 50 > psnr(frame, expected)
        assert haze == pytest.approx(expected_haze, abs=0.02)
    with pytest.raises(InputError, match="192x128 and the picture is 301x211") as refusal:
        run_ours(engine, other := foggy((301, 211)))
    monkeypatch.chdir(tmp_path)
    assert cli(*shlex.split(str(refusal.value).split("`")[1])[1:]).status == 0
    assert psnr(run_ours("network.engine", other)[0], run_ours(veil, other, backend="onnxruntime")[0]) > 50
    np.testing.assert_array_equal(run_ours(engine, frame := foggy(SIZE, 0))[0], frame)
    with pytest.raises(InputError, match="trained for guided mode"):
        run_ours(engine, frame, mode="native")


def test_a_native_engine_is_gated_once(trt_double, build, native_veil):
    engine = build("--model", native_veil, "--size", "48x32", "--mode", "native", name="whole.engine")
    frame = foggy((48, 32), 0.1)
    expected, haze = run_ours(native_veil, frame, backend="onnxruntime")
    assert 0.11 < haze < 0.19
    assert psnr(run_ours(engine, frame)[0], expected) > 50 > psnr(frame, expected)
    with pytest.raises(InputError, match="built in native mode"):
        run_ours(engine, frame, mode="guided")


@pytest.mark.parametrize(
    "options", [(), ("--size", SIZE, "--io", "uint8"), ("--size=48x32", "--mode=native")]
)
def test_the_command_in_a_refusal_builds_the_same_engine(trt_double, cli, build, veil, native_veil, options):
    model = native_veil if "--mode=native" in options else veil
    manifest = read_manifest(engine := build("--model", model, *options, name="m.engine"))
    engine.unlink()
    assert cli(*shlex.split(manifest.rebuild_command(engine))[1:]).status == 0
    assert read_manifest(engine) == manifest


def test_bench_times_the_whole_graph_too(cli, build, veil):
    whole = build("--model", veil, "--size", SIZE, "--io", "uint8")
    quick = ("--size", "96x64", "--seconds", "0.02", "--backend", "onnxruntime")
    result = json.loads(cli("bench", "--model", whole, *quick, "--json").out)
    assert (result["whole_frame"]["size"], result["network"]["size"]) == ("192x128", "48x32")
    assert result["whole_frame"]["median_ms"] > 0


def test_a_graph_that_another_tool_renamed_is_refused(build, veil):
    whole = build("--model", veil, "--size", SIZE)
    onnx.save(
        onnx.compose.add_prefix(onnx.load(whole), "x/", rename_inputs=False, rename_outputs=False), whole
    )
    with pytest.raises(InputError, match="another tool"):
        run_ours(whole, foggy(SIZE))
