"""Cameras of one host keep their names, whatever becomes of the list."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhaze.base.errors import InputError
from unhaze.runtime.config.endpoints import Gstreamer
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.roster import Roster, name_cameras
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.live.state_file import StateFile


def run(*cameras, **options):
    """The names that a command gives to these paths of one host."""
    listed = [f"rtsp://nvr/{path}" if isinstance(path, str) else path for path in cameras]
    plan = make_plan(load_settings(cameras=listed, **options))
    StateFile(plan).follow(plan)
    return " ".join(job.name for job in plan.jobs)


@pytest.mark.parametrize(
    ("cameras", "names"),
    [
        ("b", "nvr-2"),
        ("ba", "nvr-2 nvr"),
        ("cab", "nvr-3 nvr nvr-2"),
        ("bc", "nvr-2 nvr-3"),
        ("cb", "nvr nvr-2"),
        ("cd", "nvr nvr-2"),
        ("abb", "nvr nvr-2 nvr-3"),
        (["a", {"source": "rtsp://new:login@nvr/b"}], "nvr nvr-2"),
        (["c", {"source": "rtsp://nvr/a", "name": "gate"}, "b"], "nvr-3 gate nvr-2"),
        ([{"source": "rtsp://nvr-3/a"}, *"abc"], "nvr-3 nvr nvr-2 nvr-4"),
    ],
)
def test_names_at_the_next_start(cameras, names):
    assert run(*"ab") == "nvr nvr-2"
    assert run({"source": "rtsp://elsewhere/a"}) == "elsewhere"
    assert run(*cameras) == names


class Camera(Gstreamer):
    digest = property(lambda self: self.target)


@given(st.lists(st.lists(st.sampled_from("abcdef"), min_size=1, unique=True), max_size=6))
def test_a_camera_that_stays_keeps_its_name_and_no_two_share_one(lists):
    roster, before = Roster(), {}
    for listed in lists:
        names, roster = name_cameras([Camera(key, "", "nvr") for key in listed], [], set(), roster)
        now = dict(zip(listed, names, strict=True))
        assert len(set(names)) == len(names)
        assert all(now[key] == before[key] for key in now.keys() & before.keys())
        before = now


def test_a_damaged_roster_is_refused_unless_every_camera_has_a_name(tmp_path):
    (tmp_path / "state-names.json").write_text("{")
    with pytest.raises(InputError, match=r"state-names\.json: cannot be read"):
        run("a", state=tmp_path / "state.json")
    assert run({"source": "rtsp://nvr/a", "name": "gate"}, state=tmp_path / "state.json") == "gate"
