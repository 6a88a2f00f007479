"""The alarm from its settings to its receivers, on running cameras."""

import json
import signal
import socket

import numpy as np
import pytest

from benchmarks.rig.broker import Listener
from benchmarks.rig.servers import HOST, PASSWORD, wait_until
from benchmarks.rig.service import fetch
from tests.runtime.alarm.valley import Camera, valley
from tests.runtime.fakes import fake_dehazer, scene, stretch
from unhaze.base.errors import InputError
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.alarm.monitor import Monitor
from unhaze.runtime.alarm.view_file import read_views, write_views
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.io.checks import check_plan
from unhaze.runtime.status.statistics import Statistics
from unhaze.runtime.status.stream import StreamStatus

# The stand-in networks read more than `fog` and less than `dense` on any hazy picture.
ALARM = {"hold": 0, "hysteresis": 0, "haze": 0.01, "fog": 0.02, "dense": 1}


@pytest.fixture
def plan_of(tmp_path):
    def plan_of(text):
        (tmp_path / "site.yaml").write_text(f"loop: true\n{text}")
        check_plan(plan := make_plan(load_settings(tmp_path / "site.yaml")))
        return plan

    return plan_of


def test_a_cameras_own_keys_add_to_the_shared_ones(plan_of):
    cameras = "[{name: a, source: demo, alarm: {fog: 0.4}}, {name: b, source: demo, alarm: No}, demo]"
    alarms = plan_of(f"alarm: {{hold: 60, dense: 0.7}}\ncameras: {cameras}").alarm.cameras
    assert {name: (own.hold, own.fog) for name, own in alarms.items()} == {"a": (60, 0.4), "demo": (60, 0.3)}
    assert list(plan_of(f"alarm: false\ncameras: {cameras}").alarm.cameras) == ["a"]
    assert plan_of("alarm:\n  # hold: 60\ncameras: [demo]").alarm.cameras["demo"].hold == 30


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("alarm: {fog: 0.6}", "must rise"),
        ("alarm: {fog: 30}", "alarm.fog"),
        ("alarm: {hold: -1}", "alarm.hold"),
        ("mqtt: 'admin:hunter2@broker'", "mqtt://"),
        ("mqtt: 'http://admin:hunter2@broker'", "mqtt://"),
        ("mqtt: 'mqtt://admin:hunter2@broker/north'", "`topic`"),
        ("mqtt: {url: 'mqtt://broker', topic: 'a/#'}", "mqtt.topic"),
        ("mqtt: {url: 'mqtt://broker', topic: homeassistant}", "Home Assistant's own"),
        ("mqtt: {url: 'mqtts://broker', trust: absent.pem}", "absent.pem"),
        ("webhook: 'rtsp://host/hunter2'", "http://"),
        ('webhook: {url: "http://host", headers: {A: "hunter2\\nB: c"}}', "one line"),
        ("webhook: {url: 'http://host', headers: {Authorization Bearer hunter2}}", "headers.Authorization"),
        ("webhook: {url: 'http://host', headers: {X-Key:hunter2}}", "headers.X-Key"),
        ("mqtt: {url: 'mqtt://broker', password=hunter2}", "mqtt.password"),
    ],
)
def test_bad_settings_are_refused_without_their_secrets(plan_of, line, words):
    with pytest.raises(InputError, match=words) as refusal:
        plan_of(f"cameras: [demo]\n{line}")
    assert "hunter2" not in str(refusal.value)


def test_discovery_and_hold_as_people_type_them(plan_of):
    prefixes = dict.fromkeys(("yes", "On", "true"), "homeassistant") | dict.fromkeys(("No", "off", "0", ""))
    for typed, prefix in (prefixes | {"ha": "ha"}).items():
        plan = plan_of(f"cameras: [demo]\nmqtt: {{url: 'mqtt://broker', discovery: {typed} }}")
        assert plan.alarm.mqtt.discovery == prefix
    assert plan_of("cameras: [demo]\nalarm: {hold: 0s}").alarm.cameras["demo"].hold == 0


def test_a_receiver_with_only_files_is_refused(run, clip, tmp_path):
    run(clip(), "-o", tmp_path / "out.mp4", "--webhook", f"http://{HOST}:9").refused("camera", "--loop")


def test_statistics_without_fog_still_open():
    stored = {"version": 1, "streams": [{"name": "a", "source": "demo", "state": "live", "haze": 0.2}]}
    assert Statistics.model_validate(stored).streams[0].fog is None


def test_only_a_live_and_readable_picture_gives_a_level(plan_of, hook, caplog):
    plan = plan_of(f"cameras: [demo]\nalarm: {json.dumps(ALARM)}\nwebhook: {hook.url}").alarm
    status = StreamStatus("demo", "demo", fake_dehazer(stretch), timeout=600)

    def show(picture):
        status.dehazer.reset()
        status.frame_out(frame := Frame((picture,)), status.dehazer.process(frame), 0)
        status.state = "live"

    def expect(state):
        wait_until(lambda: hook.changes and hook.changes[-1]["fog"] == state, state)
        assert (status.report().fog, status.reading is not None) == (state, state in ("fog", "clear"))
        assert f"demo: fog state is {state}" in caplog.text

    blocks = np.random.default_rng(0).integers(130, 200, (8, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with Monitor(lambda: plan, [status]):
        assert status.report().fog == "unknown"
        status.state = "wrong login"
        expect("offline")
        for picture, state in ((blocks, "fog"), (scene() // 8, "dark"), (0 * blocks + 200, "covered")):
            show(picture)
            expect(state)
        status.dehazer.corrector.backend.network = lambda rgb: rgb
        show(blocks)
        expect("clear")
        status.dehazer.regions = (((0, 0), (1, 0), (1, 1), (0, 1)),)
        show(blocks)
        expect("unknown")
        status.dehazer.regions, status.dehazer.defog = (), "off"
        show(blocks)
        expect("clear")
        status.dehazer.corrector.backend.network = lambda rgb: rgb * np.nan
        show(blocks)
        expect("unknown")
        status.state = "disabled"
        expect("disabled")


def test_one_config_reaches_every_receiver_and_a_kill_leaves_the_will(
    start, clip, broker, hook, stack, tmp_path, monkeypatch
):
    monkeypatch.setenv("BROKER_PASSWORD", PASSWORD)
    config = {
        "mqtt": f"mqtt://admin:${{BROKER_PASSWORD}}@{HOST}:{broker.port}",
        "webhook": hook.url,
        "alarm": ALARM,
        "cameras": [{"name": "gate", "source": str(clip())}],
    }
    (tmp_path / "site.yaml").write_text(json.dumps(config))
    service, seen = start("--config", tmp_path / "site.yaml"), stack.enter_context(Listener(broker))

    seen.wait_for("unhaze/gate/alarm", "ON")
    seen.wait_for("unhaze/status", "online")
    wait_until(lambda: hook.changes and hook.changes[-1]["fog"] == "fog", "the webhook")
    assert service.cameras()[0]["fog"] == "fog"
    assert "gate: fog state is fog" in service.log
    assert b'unhaze_fog_state{camera="gate",state="fog"} 1' in fetch(service.url + "metrics")[1]
    assert json.loads(fetch(service.url + "cameras/gate/history")[1])[-1]["fog"] == "fog"

    config["cameras"][0]["name"], config["alarm"] = "pier", ALARM | {"fog": 0.99}
    (tmp_path / "site.yaml").write_text(json.dumps(config))
    service.reload()
    seen.wait_for("unhaze/pier/fog", "haze")
    assert not any("gate" in topic for topic in seen.topics)

    service.stop(signal.SIGKILL)
    seen.wait_for("unhaze/status", "offline")


def test_silent_receivers_hold_up_neither_frames_nor_the_end(run, clip, hook, tmp_path, monkeypatch):
    """`run` fails after a minute, and neither receiver would give up by then."""
    monkeypatch.setattr("unhaze.runtime.alarm.webhook.TIMEOUT_SECONDS", 600)
    monkeypatch.setattr("unhaze.runtime.alarm.mqtt.KEEPALIVE_SECONDS", 600)
    hook.awake.clear()
    (tmp_path / "site.yaml").write_text(json.dumps({"alarm": ALARM, "cameras": [str(clip())]}))
    with socket.create_server((HOST, 0)) as silent:
        receivers = ("--webhook", hook.url, "--mqtt", f"mqtt://{HOST}:{silent.getsockname()[1]}")
        options = ("--loop", "--max-frames", 15, "--stats-json", tmp_path / "stats.json")
        run("--config", tmp_path / "site.yaml", *options, *receivers)
    (stream,) = json.loads((tmp_path / "stats.json").read_text())["streams"]
    assert stream["frames_out"] == 15
    assert hook.requests


def test_a_running_camera_keeps_its_view_across_a_restart_until_it_is_reset(plan_of, tmp_path):
    camera, path = Camera().learn(valley()), tmp_path / "view.safetensors"
    plan, status = (
        plan_of("cameras: [demo]\nalarm: {hold: 0}").alarm,
        StreamStatus("demo", "", camera.dehazer, 600),
    )
    status.state = "live"
    status.frame_out(frame := camera.frame_of(valley()), frame, 0)
    write_views(path, camera.watch.learner.views)

    with Monitor(lambda: plan, [status], views_path_of=lambda _: path):
        assert (status.fog.state, status.fog.grounds.method) == ("clear", "learnt view")
        status.fog.relearn.set()
        wait_until(lambda: (status.fog.state, status.fog.grounds.method) == ("fog", "network"), "the reset")
    assert not path.exists()


def test_what_a_run_learns_is_stored_beside_the_state_file(run, clip, tmp_path, monkeypatch):
    monkeypatch.setattr("unhaze.runtime.alarm.watch.STUDY_SECONDS", 0)
    monkeypatch.setattr("unhaze.runtime.alarm.monitor.LEAST_SAVED_SECONDS", 0)
    run(clip(), "--loop", "--max-frames", 8, "--state", tmp_path / "site.json")
    (path,) = tmp_path.glob("site-view-*.safetensors")
    assert read_views(path)[0].seconds > 0
