"""Model files as other tools save them: what ONNX Runtime or safetensors takes whole, we take too."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch

from tests.doubles.graphs import darken, pictures, tiny_graph
from unhaze.base.catalog import find_model, terms_of
from unhaze.base.errors import InputError
from unhaze.base.info import METADATA_KEY
from unhaze.model.weights import load_network
from unhaze.runtime.backends import open_backend


def save_apart(proto, path):
    (path.parent / "weights.data").unlink(missing_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location="weights.data", size_threshold=0)


def assert_gain(path, gain):
    with open_backend(path, "onnxruntime") as backend:
        np.testing.assert_allclose(backend.infer(pictures(1)), darken(pictures(1), gain), rtol=1e-6)


def test_weights_in_another_file_are_read_afresh_and_built_into_one(cli, tmp_path):
    path, contents = tmp_path / "m.onnx", set()
    for gain in (1.3, 0.7):
        save_apart(tiny_graph(gain), path)
        contents.add(path.read_bytes())
        assert_gain(path, gain)
    assert len(contents) == 1
    assert cli("build", "--model", path, "-o", tmp_path / "whole.onnx").status == 0
    (tmp_path / "weights.data").unlink()
    assert_gain(tmp_path / "whole.onnx", 0.7)


@pytest.mark.parametrize("damage", [os.remove, lambda data: os.truncate(data, 2)], ids=["gone", "cut"])
def test_that_file_is_named_when_it_is_at_fault(tmp_path, damage):
    save_apart(tiny_graph(), path := tmp_path / "m.onnx")
    damage(tmp_path / "weights.data")
    with pytest.raises(InputError, match="its weights are in another file"):
        open_backend(path)


def test_a_graph_with_no_name_and_its_nodes_out_of_order(tmp_path):
    proto = tiny_graph()
    proto.graph.name = ""
    proto.graph.node.reverse()
    onnx.save(proto, path := tmp_path / "m.onnx")
    onnxruntime.InferenceSession(path)
    assert_gain(path, 1.3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_that_were_saved_again_in_another_type(tmp_path, dtype):
    network, info = load_network()
    tensors = {name: tensor.to(dtype).contiguous() for name, tensor in network.state_dict().items()}
    metadata = {METADATA_KEY: info.model_dump_json(), "format": "pt"}
    safetensors.torch.save_file(tensors, path := tmp_path / "m.safetensors", metadata)
    loaded, described = load_network(path)
    assert all(torch.equal(tensors[name].float(), value) for name, value in loaded.state_dict().items())
    assert (described.weights_hash == info.weights_hash) == (dtype == torch.float64)
    assert terms_of(described) == terms_of(info)


def test_a_link_with_a_name_that_is_not_utf8(tmp_path):
    for original in find_model().paths:
        (link := tmp_path / os.fsdecode(b"caf\xe9" + original.suffix.upper().encode())).symlink_to(original)
        backend = "torch" if original.suffix == ".safetensors" else "onnxruntime"
        with open_backend(link, backend) as opened:
            assert opened.info.weights_hash == load_network()[1].weights_hash
