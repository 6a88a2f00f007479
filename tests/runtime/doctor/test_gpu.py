import json

import pytest

from tests.kernels.builds import build, cuda_library
from unhaze import kernels
from unhaze.base.catalog import PRESETS
from unhaze.export.tensor_rt import is_installed, load_tensorrt
from unhaze.runtime.doctor.gpu import self_test

SHIPPED = [name for name, preset in PRESETS.items() if preset.trained]


def test_the_self_test_runs_each_engine_and_names_what_fails(trt_double, library_double, monkeypatch):
    monkeypatch.setattr("unhaze.runtime.doctor.gpu.PRESETS", {SHIPPED[0]: PRESETS[SHIPPED[0]]})
    monkeypatch.setattr("unhaze.runtime.doctor.gpu.PRECISIONS", ["fp32"])
    results = list(self_test())
    assert [finding.ok for finding in results] == [True, True, False, True]
    assert "without plugins" in results[2].detail
    trt_double.spoil = lambda output: output[..., ::-1]
    assert "does not match its graph" in list(self_test())[1].detail


@pytest.mark.parametrize("flags", [[], ["--self-test"]])
def test_the_columns_line_up(trt_double, library_double, cli, monkeypatch, flags):
    monkeypatch.setattr("unhaze.runtime.doctor.gpu._engine", lambda *_: "70 dB")
    monkeypatch.setattr("unhaze.runtime.doctor.gpu._frame_kernels", lambda: "the same")
    rows = json.loads(cli("doctor", "--json", *flags).out)
    lines = cli("doctor", *flags).out.splitlines()
    starts = {line.rindex(f"  {row['detail']}") for line, row in zip(lines, rows, strict=True)}
    assert len(rows) > 10
    assert len(starts) == 1


@pytest.mark.gpu
def test_the_self_test_passes_on_a_gpu(monkeypatch):
    if not is_installed() or load_tensorrt().why_cannot_run():
        pytest.skip("needs a TensorRT that runs on this GPU")
    monkeypatch.setenv("UNHAZE_KERNELS", str(build("cuda", "-DUNHAZE_CUDA=ON", target="all")))
    monkeypatch.setattr(kernels, "load", cuda_library)
    if not (load_tensorrt().is_rtx or load_tensorrt().plugin_library()):
        pytest.skip("needs TensorRT's headers")
    assert [finding for finding in self_test() if not finding.ok] == []
