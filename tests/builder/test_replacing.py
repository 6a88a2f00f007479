"""No command replaces a file that unhaze did not write, unasked."""

from pathlib import Path

import onnx
import pytest

from tests.networks import tiny_network
from unhaze.base.catalog import find_model
from unhaze.export.graphs import make_graph
from unhaze.model.fourier_rwkv import checkpoint

INT8 = "build --precision int8 --calib demo -o m.onnx"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("build -o m.onnx", "m.onnx"),
        ("build -o m.engine", "m.engine"),
        ("build -o m.engine", "m.engine.json"),
        (INT8, "m.onnx.calib.json"),
        (f"{INT8} --calib-file labels.json", "labels.json"),
        ("import last.pth -o best.safetensors", "best.safetensors"),
        ("compare graph.onnx demo --report index.html", "index.html"),
    ],
)
def test_the_users_file_is_refused_and_stays(cli, trt_double, monkeypatch, command, name):
    monkeypatch.setattr(checkpoint, "read_checkpoint", lambda _: tiny_network("fourier-rwkv"))
    Path("graph.onnx").symlink_to(find_model().graph)
    Path(name).write_text('{"mine": 1}')
    cli(*command.split()).refused(name, "that unhaze wrote", "--overwrite")
    assert Path(name).read_text() == '{"mine": 1}'


def test_a_build_replaces_its_own_graph_but_not_one_that_was_joined_to_another(cli):
    onnx.save(graph := make_graph(), "m.onnx")
    assert cli("build", "-o", "m.onnx").status == 0
    graph.graph.node.append(onnx.helper.make_node("Relu", ["clear"], ["boxes"]))
    graph.graph.output[0].name = "boxes"
    onnx.save(graph, "m.onnx")
    cli("build", "-o", "m.onnx").refused("--overwrite")
    assert cli("build", "-o", "m.onnx", "--overwrite").status == 0
    assert onnx.load("m.onnx").graph.output[0].name == "clear"
