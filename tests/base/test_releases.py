import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.calibration.toys import toy_graph
from unhaze.base import catalog
from unhaze.base.catalog import read_weights_info, terms_of
from unhaze.base.errors import InputError
from unhaze.base.releases import RELEASED
from unhaze.calibration.calibrate import load_calibration

CHECKOUT = Path(__file__).parents[2]


def git(*arguments):
    result = subprocess.run(["git", *arguments], cwd=CHECKOUT, capture_output=True, check=False)
    if result.returncode:
        pytest.skip("needs the repository's history")
    return result.stdout


@pytest.mark.parametrize("commit", sorted({weights.commit for weights in RELEASED.values()}))
def test_a_file_for_any_released_weights_is_told_how_to_get_them(commit, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "PRESETS", {})  # as when all have been trained again
    names = git("ls-tree", "--name-only", commit, "unhaze/weights/").decode().split()
    released = [name for name in names if name.endswith(".safetensors")]
    assert released
    weights, ranges = tmp_path / "weights.safetensors", tmp_path / "ranges.json"
    for name in released:
        weights.write_bytes(git("show", f"{commit}:{name}"))
        info = read_weights_info(weights)
        assert terms_of(info) == ("Apache 2.0" if "open" in name else "research only")
        figures = dict.fromkeys(("frames", "held_out_frames", "min_psnr", "psnr", "int8_share"), 1)
        stored = {"weights_hash": info.weights_hash, "size": [16, 16], "method": "minmax", "layers": []}
        ranges.write_text(json.dumps(stored | figures))
        with pytest.raises(InputError, match="calibrate again") as refusal:
            load_calibration(toy_graph(), ranges, None)
        weights.write_bytes(git("show", re.search(r"`git show (\S+)", str(refusal.value))[1]))
        assert read_weights_info(weights).weights_hash == info.weights_hash


def test_a_name_that_no_longer_ships_is_told_how_to_get_its_weights(cli, tmp_path):
    result = cli("build", "--model", "laplace-mamba-small-base", "-o", tmp_path / "model.onnx")
    result.refused("no longer ships", "git show 7c57402:unhaze/weights/laplace-mamba-small.safetensors")
