import onnx
import pytest

from tests.builder.frames import veil_graph


@pytest.fixture
def veil(tmp_path):
    onnx.save(veil_graph(), path := tmp_path / "veil.onnx")
    return path


@pytest.fixture
def native_veil(tmp_path):
    onnx.save(veil_graph(mode="native"), path := tmp_path / "native veil.onnx")
    return path


@pytest.fixture
def build(cli, tmp_path):
    def run(*options, name="whole.onnx"):
        result = cli("build", *options, "-o", tmp_path / name)
        assert result.status == 0, result.err
        return tmp_path / name

    return run
