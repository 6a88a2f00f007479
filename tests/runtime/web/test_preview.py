"""The preview's port: access rules, metrics, health and pictures."""

import json
import socket
import threading
from urllib.parse import urlsplit

import cv2
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig.servers import HOST, wait_until
from benchmarks.rig.service import fetch
from tests.runtime.live.checks import wait_for_frames
from tests.runtime.web.names import MARKUP, TOKEN
from unhaze.runtime.status.fog import FogRecord, Grounds, Visibility

DATA_PATHS = ("cameras", "cameras/0.jpg", "metrics", "healthz")
HALF = b'{"strength": 0.5}'


def test_it_listens_on_loopback_alone_by_default(start, clip):
    service = start(clip())
    service.wait_for_frames(31)  # more than the clip has: with a preview and no output, it loops

    (listener,) = (c for c in service.tree()[0].net_connections() if c.status == psutil.CONN_LISTEN)
    assert listener.laddr.ip == "127.0.0.1"


def test_a_port_that_is_taken_is_refused_before_anything_is_recorded(run, clip, tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        result = run(clip(), "--loop", "-o", tmp_path / "out.mp4", "--preview", taken.getsockname()[1])
    result.refused("already in use", "another port")
    assert not list(tmp_path.iterdir())


def test_with_a_token_all_data_needs_it(serve, statuses):
    url = serve(TOKEN)
    for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Bearer é"}):
        assert {fetch(url + path, headers)[0] for path in ("", *DATA_PATHS)} == {401}
        assert fetch(url + "cameras/0", headers, put=HALF)[0] == 401
    assert b"missing" in fetch(url + "cameras")[1]
    assert fetch(url + "cameras", {"Authorization": "Bearer guess"})[1] == b"The token is wrong.\n"
    assert statuses[0].dehazer.strength == 1
    assert {fetch(url + path, {"Authorization": f"Bearer {TOKEN}"})[0] for path in DATA_PATHS} == {200}


def test_requests_that_name_another_site_are_refused(serve, statuses):
    url = serve()
    for headers in ({"Origin": "http://other.test"}, {"Origin": "null"}, {"Host": "other.test"}):
        assert {fetch(url + path, headers)[0] for path in DATA_PATHS} == {403}
        assert fetch(url + "cameras/0", headers, put=HALF)[0] == 403
    assert statuses[0].dehazer.strength == 1


def test_bad_controls_change_nothing(serve, statuses):
    url = serve()
    for body in (b'{"strength": 2}', b'{"strength": NaN}', b'{"strength": "1"}', b"[]", b"\xff", b""):
        assert fetch(url + "cameras/0", put=body)[0] == 400
    assert fetch(url + "cameras/0", put=b" " * 300_000)[0] == 413
    assert fetch(url + "cameras/2", put=HALF)[0] == 404
    assert [status.dehazer.strength for status in statuses] == [1, 1]


def test_metrics(serve, statuses):
    url, frames = serve(), statuses[0].meter["frames_out"]
    statuses[1].fog = FogRecord()
    statuses[1].fog.grounds = Grounds("learnt view", visibility=Visibility(min=200, max=None))
    families = text_string_to_metric_families(fetch(url + "metrics")[1].decode())
    samples = [sample for family in families for sample in family.samples]
    values = {sample.name: sample.value for sample in samples if sample.labels.get("camera") == MARKUP}

    assert frames <= values["unhaze_frames_out_total"] <= statuses[0].meter["frames_out"]
    assert values["unhaze_latency_seconds_count"] >= frames
    assert (values["unhaze_camera_up"], values["unhaze_reconnects_total"]) == (1, 0)
    assert 0 < values["unhaze_haze"] < 1
    assert [s.value for s in samples if s.name == "unhaze_fog_view_learnt"] == [1]
    metres = {s.labels["bound"]: s.value for s in samples if s.name == "unhaze_visibility_metres"}
    assert metres == {"min": 200, "max": np.inf}


def test_health_fails_when_frames_stop_though_the_camera_is_there(serve, statuses, monkeypatch):
    url, thaw, dehazer = serve(), threading.Event(), statuses[1].dehazer
    assert fetch(url + "healthz")[0] == 200
    render = dehazer.render
    monkeypatch.setattr(dehazer, "render", lambda analysed: thaw.wait() and render(analysed))
    try:
        wait_until(lambda: fetch(url + "healthz")[0] == 503, "the health check to fail")
        assert json.loads(fetch(url + "healthz")[1])["problems"] == {"yard": "frames have stopped"}
    finally:
        thaw.set()
    wait_until(lambda: fetch(url + "healthz")[0] == 200, "the health check to pass")


def test_viewers_that_never_read_hold_up_nothing(stack, serve, statuses):
    url = serve()
    for _ in range(10):
        viewer = stack.enter_context(socket.socket())
        viewer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        viewer.connect((HOST, urlsplit(url).port))
        viewer.sendall(b"GET /cameras/0.jpg HTTP/1.1\r\nHost: localhost\r\n\r\n" * 30)

    wait_for_frames(statuses[0], 20)

    assert fetch(url + "cameras/0.jpg")[0] == 200


def test_pictures_come_small_or_at_full_size_and_not_from_a_disabled_camera(serve, statuses, monkeypatch):
    monkeypatch.setattr("unhaze.runtime.web.pictures.MAX_SIDE", 80)
    url = serve() + "cameras/yard"
    for query, shape in (("", (48, 160)), ("?full", (96, 320))):
        assert cv2.imdecode(np.frombuffer(fetch(f"{url}.jpg{query}")[1], np.uint8), 0).shape == shape
    fetch(url, put=b'{"enabled": false}')
    assert fetch(f"{url}.jpg")[0] == 204
    assert b'unhaze_haze{camera="yard"}' not in fetch(url.replace("cameras/yard", "metrics"))[1]
