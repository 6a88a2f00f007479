"""Reloads, and what outlasts a restart. All but the last test run `stream` in this process."""

import gc
import hashlib
import json
import logging
import re
import signal
import threading
from contextlib import contextmanager
from queue import SimpleQueue

import psutil
import pytest

from benchmarks.rig.servers import wait_until
from benchmarks.rig.service import fetch
from tests.runtime.fakes import stretch, use_fake
from tests.runtime.live.checks import assert_plays, finish, states
from tests.runtime.live.test_retention import earlier
from tests.runtime.web.test_controls import TRIANGLE, put
from unhaze.base.errors import InputError
from unhaze.base.threads import in_background
from unhaze.media.writing.packets import PacketEncoder
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.live.camera import Camera
from unhaze.runtime.status.stream import StreamStatus
from unhaze.runtime.stream import stream


def has_settled(camera):
    return camera["state"] != "connecting"


class Run:
    """Cameras are given as names with their keys, and play the clip."""

    def __init__(self, folder, clip, caplog):
        self.config, self._clip, self._caplog = folder / "cameras.yaml", str(clip), caplog

    def write(self, cameras, **top):
        listed = [{"name": name, "source": self._clip, "loop": True, **own} for name, own in cameras.items()]
        self.config.write_text(json.dumps({"cameras": listed, "preview": 0, **top}))

    @contextmanager
    def started(self, cameras, **top):
        self.write(cameras, **top)
        self._caplog.clear()
        stop, self._reloads = threading.Event(), SimpleQueue()
        self.outcome = in_background("stream", lambda: stream(self._plan(), stop, self._reloads))
        try:
            wait_until(lambda: self.outcome.done() or "preview at" in self._caplog.text, "the preview")
            self.url = re.search(r"preview at (\S+)", self._caplog.text)[1] + "cameras"
            wait_until(lambda: all(map(has_settled, self.cameras().values())), "the cameras")
            yield self
        finally:
            stop.set()
            self.statistics = self.outcome.result(60)

    def reload(self, cameras=None, **top):
        """Returns the log since."""
        if cameras:
            self.write(cameras, **top)
        self._caplog.clear()
        self._reloads.put(self._plan)
        wait_until(lambda: "reloaded" in "".join(self._caplog.messages), "the reload")
        return "\n".join(self._caplog.messages)

    def cameras(self):
        return {camera["name"]: camera for camera in json.loads(fetch(self.url)[1])}

    def wait_for_frames(self, name, count=2):
        goal = self.cameras()[name]["frames_out"] + count
        wait_until(lambda: self.cameras()[name]["frames_out"] >= goal, f"frames from {name}")

    def _plan(self):
        return make_plan(load_settings(self.config), self.config)


@pytest.fixture
def site(tmp_path, clip, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_fake(monkeypatch, stretch)
    caplog.set_level(logging.INFO, "unhaze")
    return Run(tmp_path, clip(), caplog)


def frames_in(paths):
    return sum(len(assert_plays(path).times) for path in paths)


def test_cameras_come_change_and_go_beside_one_that_is_left_running(site, tmp_path):
    top = {"output": "{name}.mp4", "overwrite": True}
    with site.started({"gate": {}, "yard": {}, "door": {}}, **top):
        for name in ("gate", "yard", "door"):
            site.wait_for_frames(name)
        gate = {"strength": 0.5, "defog": "manual", "regions": [TRIANGLE], "every": 2}
        log = site.reload({"new": {}, "gate": gate, "yard": {"size": "80x48"}}, **top)

        assert "door: removed" in log and "yard: starts again" in log and "gate: starts" not in log
        assert_plays(tmp_path / "door.mp4")
        assert list(site.cameras()) == ["new", "gate", "yard"]
        assert site.cameras()["gate"]["regions"] == [TRIANGLE]
        for name in ("new", "gate", "yard"):
            site.wait_for_frames(name)
        metrics = fetch(site.url.replace("cameras", "metrics"))[1].decode()
        assert 'camera="new"' in metrics and 'camera="door"' not in metrics

    counts = {report.name: report.frames_out for report in site.statistics.streams}
    assert list(counts) == ["new", "gate", "yard"]
    assert frames_in([tmp_path / "gate.mp4"]) == counts["gate"]
    # Despite `overwrite`, what it recorded before the change is still there.
    before, after = sorted(tmp_path.glob("yard*.mp4"))
    assert (assert_plays(before).sizes, assert_plays(after).sizes) == ({(160, 96)}, {(80, 48)})
    assert frames_in([before, after]) == counts["yard"]


def test_a_newcomer_takes_its_share_of_the_disk_without_a_restart(site, tmp_path):
    top = {"output": "{name}.mp4", "max_disk": 150_000, "bitrate": "2M"}
    resting = {name: {"enabled": False} for name in "abc"}

    def used():
        return sum(path.stat().st_size for path in tmp_path.glob("gate*.mp4"))

    with site.started({"gate": {}}, **top):
        wait_until(lambda: len(list(tmp_path.glob("gate*.mp4"))) > 1 and used() > 75_000, "two segments")
        oldest = min(tmp_path.glob("gate*.mp4"))
        assert "starts again" not in site.reload({"gate": {}, **resting}, **top)
        wait_until(lambda: not oldest.exists(), "the oldest segment to go")
        assert used() < 75_000


def test_only_a_removed_cameras_segments_are_said_to_be_beyond_the_limit(site, tmp_path, caplog):
    (folder := tmp_path / "rec").mkdir()
    for name in ("gate", "yard"):
        earlier(folder / f"{name}.mp4", age=0)
    top, resting = {"output": "rec/{name}.mp4", "max_age": "7d"}, {"enabled": False}
    with site.started({"gate": {}, "yard": resting}, **top):
        assert "other files" not in caplog.text
        assert "other files" not in site.reload({"gate": resting, "yard": resting, "door": {}}, **top)
        assert "(1 of them)" in site.reload({"gate": resting, "door": resting}, **top)


def test_a_bad_config_is_reported_and_changes_nothing(site, clip):
    changed = {"gate": {"strength": 0.1}}
    with site.started({"gate": {}}):
        for cameras, top, cause in [
            ({"gate": {"strenght": 0.1}}, {}, "strenght: unknown key"),
            (changed | {"yard": {"source": "absent.mp4"}}, {}, "absent.mp4: no such file"),
            (changed | {"yard": {"source": "rtsp://a:${ABSENT}@127.0.0.1/"}}, {}, "ABSENT is not set"),
            (changed | {"film": {"loop": False, "output": "a.mp4"}}, {}, "film: is a file"),
            (changed, {"fps": "1e999999999"}, "fps: write frames a second"),
            (changed, {"output": [f"{n}.mp4" for n in range(17)]}, "at most 16"),
            (changed | {"yard": {"source": "rtsp://?" + "${HOME}" * 2000}}, {}, "over 4096 characters"),
            (changed, {"preview": 8080, "mode": "native"}, "mode and preview cannot change"),
            (changed, {"preview_token": "Zq7-correct-horse"}, "preview_token cannot change"),
        ]:
            log = site.reload(cameras, **top)
            assert "not reloaded" in log and cause in log and "Zq7" not in log
        site.config.write_text("cameras: [")
        assert "not valid YAML" in site.reload()
        site.config.unlink()
        assert "no such file" in site.reload()

        site.wait_for_frames("gate")
        assert [camera["strength"] for camera in site.cameras().values()] == [1]
        assert "not reloaded" not in site.reload(changed)
        assert site.cameras()["gate"]["strength"] == 0.1


def test_an_encoder_or_a_pipeline_that_cannot_be_built_stops_no_camera(site, gstreamer, tmp_path):
    with site.started({"gate": {}}, output="{name}.mp4"):
        for keys, cause in [
            ({"codec": "h264_v4l2m2m"}, "gate: --codec h264_v4l2m2m: cannot encode"),
            ({"codec": "gst:absent"}, 'no element "absent"'),
            ({"source": "gst:videotestsrc absent=1"}, 'no property "absent"'),
            ({"output": "gst:absent"}, 'no element "absent"'),
        ]:
            log = site.reload({"gate": keys}, output="{name}.mp4")
            assert "not reloaded" in log and cause in log
        site.wait_for_frames("gate")
        assert "not reloaded" not in site.reload(
            {"gate": {}, "yard": {"source": "gst:videotestsrc is-live=true", "codec": "libx264"}},
            output="{name}.mp4",
        )
    assert frames_in([tmp_path / "gate.mp4"]) == site.statistics.streams[0].frames_out


def test_a_size_that_the_encoder_refuses_stops_only_its_camera_even_after_a_restart(site, monkeypatch):
    def picky(first, *others):
        if first.size.width in refused:
            raise InputError("cannot encode that")
        return PacketEncoder(first, *others)

    def wait_for_the_failure():
        wait_until(lambda: site.cameras()["yard"]["problem"] == "failed: cannot encode that", "the failure")

    refused = {64, 80}
    monkeypatch.setattr("unhaze.runtime.live.camera.PacketEncoder", picky)
    with site.started({"gate": {}, "yard": {}}, output="{name}.mp4"):
        site.reload({"gate": {}, "yard": {"size": "80x48"}}, output="{name}.mp4")
        wait_for_the_failure()
        put(site.url, "yard", size="64x64")
        wait_for_the_failure()
        site.wait_for_frames("gate")
    with site.started({"yard": {"size": "80x48"}}, output="{name}.mp4"):
        wait_for_the_failure()
        refused.clear()
        site.reload()
        site.wait_for_frames("yard")


def test_a_file_beside_the_cameras_is_done_once_and_cannot_be_resized(site, tmp_path):
    cameras = {"film": {"loop": False, "output": "film.mp4"}, "gate": {}}
    with site.started(cameras):
        wait_until(lambda: site.cameras()["film"]["state"] == "finished", "the file")
        assert put(site.url, "film", size="64x64")[0] == 400
        assert "not reloaded" not in site.reload(cameras | {"yard": {}})
        assert "not reloaded" not in site.reload({"gate": {}})
    assert [(report.name, report.state) for report in site.statistics.streams][1:] == [("film", "finished")]


def test_a_camera_on_stdout_is_never_started_twice(site, capfdbinary):
    piped = {"output": "-", "pipe_format": "y4m"}
    with site.started({"gate": piped}):
        site.wait_for_frames("gate")
        assert put(site.url, "gate", size="64x64")[0] == put(site.url, "gate", enabled=False)[0] == 400
        for change in ({"size": "64x64"}, {"enabled": False}, {"output": []}):
            assert "stdin or stdout" in site.reload({"gate": piped | change})
        assert "not reloaded" not in site.reload({"gate": piped | {"strength": 0.5}, "yard": {}})
        site.wait_for_frames("gate")
    assert capfdbinary.readouterr().out.count(b"YUV4MPEG2") == 1

    with site.started({"gate": {}}):
        assert "stdin or stdout" in site.reload({"gate": piped})
        site.wait_for_frames("gate")


def test_a_reload_that_breaks_midway_does_not_bar_the_next(site, monkeypatch):
    cameras = {"gate": {}, "yard": {}}
    with site.started({"gate": {}}):
        with monkeypatch.context() as patch:
            patch.setattr(Camera, "__init__", lambda *_: 1 / 0)
            assert "only in part: ZeroDivisionError" in site.reload(cameras)
        assert "only in part" not in site.reload(cameras)
        site.wait_for_frames("yard")


def test_many_reloads_leave_nothing_behind(site):
    def held():
        kinds = [type(thing) for thing in gc.get_objects()]
        return (
            kinds.count(Camera),
            kinds.count(StreamStatus),
            threading.active_count(),
            psutil.Process().num_fds(),
        )

    def replace_one(number):
        site.reload({"gate": {}, f"cam{number}": {"output": "{name}.mp4"}})
        site.wait_for_frames(f"cam{number}", 1)
        assert fetch(f"{site.url}/cam{number}.jpg")[0] == 200

    with site.started({"gate": {}}):
        replace_one(0)
        replace_one(1)
        gc.collect()
        before = held()
        for number in range(2, 8):
            replace_one(number)
        wait_until(
            lambda: all(now <= then for now, then in zip(held(), before, strict=True)), "no growth", 20
        )


def test_the_later_of_the_page_and_the_config_wins(site):
    def controls():
        gate = site.cameras()["gate"]
        return gate["strength"], gate["defog"], gate["regions"], gate["size"], gate["state"]

    configured = {"strength": 0.8, "size": "64x64"}
    with site.started({"gate": configured}):
        text = site.config.read_text()
        put(site.url, "gate", strength=0.3, defog="off", regions=[TRIANGLE], size=None, enabled=False)
        site.reload()
        assert controls() == (0.3, "off", [TRIANGLE], None, "disabled")
        assert site.config.read_text() == text
    with site.started({"yard": {"enabled": False}, "gate": configured}):
        assert controls() == (0.3, "off", [TRIANGLE], None, "disabled")
        assert "the edit of strength replaces" in site.reload({"gate": configured | {"strength": 0.6}})
        site.reload({"yard": {"enabled": False}})
        site.reload({"gate": configured})
        assert controls() == (0.8, "off", [TRIANGLE], None, "disabled")
    # An edit counts while it is stopped too, and even if it only spells out the default.
    with site.started({"gate": configured | {"defog": "auto"}}):
        assert controls() == (0.8, "auto", [TRIANGLE], None, "disabled")


def test_the_day_of_fog_outlasts_a_restart(site, tmp_path):
    state, cameras = tmp_path / "state.json", {"gate": {"enabled": False}}
    with site.started(cameras, state=state.name):
        pass
    stored = json.loads(state.read_text())
    steps = stored["fog"]["gate"]
    steps.insert(0, older := {"time": steps[0]["time"] - 3600, "fog": "dense", "haze": 0.6})
    state.write_text(json.dumps(stored))

    with site.started(cameras | {"yard": {"enabled": False}}, state=state.name):
        assert json.loads(fetch(f"{site.url}/gate/history")[1])[0] == older
    gate, yard = json.loads(state.read_text())["fog"].values()
    assert gate[0] == older and older not in yard


@pytest.mark.parametrize("flag", ["-o", "--stats-json"])
def test_a_state_that_would_replace_an_output_is_refused(run, clip, tmp_path, flag):
    place = tmp_path / "gate.mp4"
    run(clip(), "--loop", flag, place, "--state", place).refused("both an output and the state file")


def test_fog_is_stored_early_in_case_the_run_is_killed(site, tmp_path, monkeypatch):
    monkeypatch.setattr("unhaze.runtime.live.reloading._FIRST_SAVE_SECONDS", 0.05)
    state = tmp_path / "state.json"
    with site.started({"gate": {"enabled": False}}, state=state.name):
        wait_until(lambda: state.exists() and json.loads(state.read_text())["fog"], "the fog")


def unnamed(*sources):
    return {index: {"name": None, "source": source} for index, source in enumerate(sources)}


def strengths(site):
    return {name: camera["strength"] for name, camera in site.cameras().items()}


def test_a_camera_without_a_name_keeps_its_number_and_its_settings(site):
    a, b, c = (f"gst:videotestsrc pattern={n}" for n in range(3))
    with site.started(unnamed(a, b), enabled=False):
        put(site.url, "camera", strength=0.3)
        put(site.url, "camera-2", strength=0.6)
    with site.started(unnamed(b), enabled=False):
        assert strengths(site) == {"camera-2": 0.6}
        site.reload(unnamed(c, b, a), enabled=False)
        assert list(strengths(site).items()) == [("camera-3", 1), ("camera-2", 0.6), ("camera", 0.3)]


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ("rtsp://127.0.0.1:9/main", "rtsp://127.0.0.1:9/sub", "127.0.0.1"),
        ("rtsp://localhost:9/main", "rtsp://127.0.0.1:9/main", "127.0.0.1"),
    ],
)
def test_settings_stay_when_a_source_is_edited(site, before, after, name):
    with site.started(unnamed(before), enabled=False):
        put(site.url, "0", strength=0.3)
        site.reload(unnamed(after), enabled=False)
        assert strengths(site) == {name: 0.3}
        site.reload({name: {"source": before}}, enabled=False)
        assert strengths(site) == {name: 0.3}, "and when it is given that name"


def test_the_settings_of_an_unnamed_camera_are_found_in_an_earlier_releases_file(site, tmp_path):
    digest = hashlib.sha256(b"127.0.0.1:9/main").hexdigest()[:4]
    entry = {"set": {"strength": 0.3}, "instead_of": {}}
    (tmp_path / "state.json").write_text(
        json.dumps({"version": 1, "cameras": {f"127.0.0.1/{digest}": entry}})
    )
    with site.started(unnamed("rtsp://a:b@127.0.0.1:9/main"), enabled=False, state="state.json"):
        assert strengths(site) == {"127.0.0.1": 0.3}


def test_cameras_are_not_renumbered_by_a_reload_if_their_numbers_cannot_be_stored(site, tmp_path, caplog):
    (tmp_path / "folder").touch()
    a, b, top = "rtsp://127.0.0.1:9/a", "rtsp://127.0.0.1:9/b", {"enabled": False, "state": "folder/s.json"}
    with site.started(unnamed(a, b), **top):
        assert "their numbers may change" in caplog.text
        assert "would be numbered anew" in site.reload(unnamed(b), **top)


def test_a_state_that_cannot_be_written_is_reported_and_written_later(site, tmp_path, caplog):
    (tmp_path / "folder").touch()
    with site.started({"gate": {"enabled": False}}, state="folder/state.json"):
        assert put(site.url, "gate", strength=0.3)["strength"] == 0.3
        assert "folder/state.json: cannot be written" in caplog.text
        (tmp_path / "folder").unlink()
    stored = json.loads((tmp_path / "folder" / "state.json").read_text())
    assert stored["cameras"] == {"gate": {"set": {"strength": 0.3}, "instead_of": {}}}


@pytest.mark.parametrize(
    ("text", "cause"), [("cameras: [demo]", "not JSON"), ("{}", "cameras"), ('{"version": 2}', "newer")]
)
def test_a_state_that_cannot_be_read_is_refused_and_left_alone(run, clip, tmp_path, text, cause):
    (state := tmp_path / "state.json").write_text(text)
    run(clip(), "--loop", "--state", state).refused("state.json", cause, "--state")
    assert state.read_text() == text


def test_sighup_leaves_a_cameras_connection_alone_and_the_page_outlasts_a_kill(
    start, server, camera, tmp_path
):
    config = tmp_path / "cameras.yaml"
    gate = f"cameras:\n  - name: gate\n    source: {server.url('open')}\n    output: {tmp_path}/gate.mp4\n"
    config.write_text(gate)
    service = start("--config", config)
    service.wait_for_frames()
    config.write_text(f"{gate}    defog: off\n  - source: demo\n    enabled: no\n")

    assert service.reload() == f"reloaded {config}"
    assert [(c["defog"], c["state"]) for c in service.cameras()] == [("off", "live"), ("auto", "disabled")]
    assert (states(service, "gate"), server.mentions("is reading from path")) == (["live"], 1)

    put(service.url + "cameras", "gate", strength=0.3)
    service.stop(signal.SIGKILL)
    service = start("--config", config)
    assert service.cameras()[0]["strength"] == 0.3
    finish(service)
