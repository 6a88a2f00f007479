"""Planning decides, and leaves the doing to the run."""

import pickle
import socket
from pathlib import Path

import pytest

from unhaze.base.errors import InputError
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.io.checks import check_plan


def test_a_plan_is_made_without_a_connection_or_a_change_on_the_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (draft := Path(".unhaze-0123456789ab.mp4")).write_text("left by a killed run")
    changed = tmp_path.stat().st_mtime_ns
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"127.0.0.1:{server.getsockname()[1]}"
        cameras = ["demo", "absent.mp4", *(f"{scheme}://{address}/a.mp4" for scheme in ("https", "rtsps"))]
        plan = make_plan(
            load_settings(cameras=cameras, output="{name}.mkv", stats_json="s.json", trust="any")
        )
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (list(Path().iterdir()), tmp_path.stat().st_mtime_ns) == ([draft], changed)
    check_plan(plan)
    assert not draft.exists()


def test_options_are_spelled_for_the_caller_and_a_files_name_is_left_alone():
    with pytest.raises(InputError) as refusal:
        make_plan(load_settings(cameras=["a --fps {--fps}.mp4"], fps=5))
    error = pickle.loads(pickle.dumps(refusal.value))
    assert str(error).startswith("a --fps {--fps}.mp4: has its own times, and --fps is")
    error.spell_options(str.upper)
    assert str(error).startswith("a --fps {--fps}.mp4: has its own times, and --FPS is")
