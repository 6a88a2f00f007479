"""Setting a camera over HTTP, by its name or its number."""

import json
import unicodedata
from urllib.parse import quote

import pytest

from benchmarks.rig.servers import HOST
from benchmarks.rig.service import fetch
from tests.runtime.fakes import FakeBackend, stretch
from tests.runtime.live.checks import wait_for_frames
from unhaze.runtime.config.urls import Address
from unhaze.runtime.web.server import PreviewServer

NAMES = ["Café 北门", "0", "007", "a{b}%2F?#\\c", "x.jpg"]
TRIANGLE = [[0, 0], [1, 0], [1, 0.25]]


@pytest.fixture
def site(stack, watch, clip):
    def site(*names, **options):
        cameras = ({"source": str(clip()), "name": name} for name in names)
        statuses = watch(FakeBackend(stretch), *cameras, **options)
        return statuses, stack.enter_context(PreviewServer(statuses, Address(HOST, 0))).url + "cameras"

    return site


def put(url, camera, **changes):
    code, body = fetch(f"{url}/{quote(camera, safe='')}", put=json.dumps(changes).encode())
    return json.loads(body) if code == 200 else (code, body.decode())


def test_routes_take_a_name_before_a_number(site):
    _, url = site(*NAMES, enabled=False)
    for name in NAMES:
        assert put(url, name, strength=0.5)["name"] == name
        assert fetch(f"{url}/{quote(name, safe='')}.jpg")[0] == 204
    assert put(url, "2", strength=0.5)["name"] == "007"
    assert put(url, unicodedata.normalize("NFD", NAMES[0]), strength=0.5)["name"] == NAMES[0]
    assert {put(url, name, strength=0.5)[0] for name in ("5", "7", "-1", "a/b", "gate")} == {404}


def test_each_control_is_set_alone_and_answered_as_it_is_listed(site):
    _, url = site("gate", enabled=False)
    expected = {"strength": 1, "defog": "auto", "regions": [], "enabled": False, "size": None}
    for change in ({"strength": 0.5}, {"defog": "off"}, {"regions": [TRIANGLE]}, {"size": "64x48"}):
        expected |= change
        answer = put(url, "gate", **change)
        assert {key: answer[key] for key in expected} == expected
        assert json.loads(fetch(url)[1]) == [answer]
    assert put(url, "gate", size=None)["size"] is None


def test_a_bad_control_is_named_and_changes_nothing(site):
    (status,), url = site("gate", enabled=False)
    before = status.controls
    for key, value, cause in [
        ("defog", "on", "'auto', 'manual' or 'off'"),
        ("enabled", "yes", "boolean"),
        ("size", "641x360", "even"),
        ("size", 640, "WIDTHxHEIGHT"),
        ("regions", TRIANGLE, "polygon 1 needs 3"),
        ("regions", [TRIANGLE, TRIANGLE[:2]], "polygon 2 needs 3"),
        ("regions", [[[0, 0], [640, 0], [640, 90]]], "divide pixels"),
        ("regions", [[[0, 0], [0.5, 0.5], [1, 1]]], "on one line"),
        ("regions", [[[0, 0], [1, 0], [1, float("nan")]]], "from 0 to 1"),
        ("regions", {"a": 1}, "a list"),
        ("source", "demo", "unknown key"),
    ]:
        code, message = put(url, "gate", strength=0.5, **{key: value})
        assert (code, key in message, cause in message) == (400, True, True), message
    assert status.controls is before


def test_a_disabled_camera_rests_and_is_no_fault(site):
    (gate, yard), url = site("gate", "yard")
    wait_for_frames(gate)
    assert put(url, "gate", enabled=False)["state"] == "disabled"
    counts = gate.meter["frames_out"]
    wait_for_frames(yard, 5)
    assert (gate.meter["frames_out"], gate.latest, gate.problem()) == (counts, None, None)

    assert put(url, "gate", enabled=True)["frames_out"] >= counts
    wait_for_frames(gate)
    assert gate.state == "live"
