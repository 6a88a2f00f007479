"""`--serve`, with the real MediaMTX and FFmpeg as the player."""

import json
import signal
import socket
import subprocess
import time
from contextlib import closing
from fractions import Fraction
from types import SimpleNamespace
from urllib.parse import quote

import psutil
import pytest

from benchmarks.rig.servers import FFMPEG, HOST, Process, free_port, wait_until
from tests.runtime.fakes import scene
from tests.runtime.live.checks import assert_plays, need
from unhaze.media.sound.aac import Sound
from unhaze.media.writing.encoding import EncoderSettings
from unhaze.media.writing.packets import PacketEncoder
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.serving import LOGIN_VARIABLE, PUBLISHER_LOGIN, path_of
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.config.urls import Address
from unhaze.runtime.doctor.installation import _mediamtx
from unhaze.runtime.live import mediamtx
from unhaze.runtime.live.outputs.served import ServedOutput

PASSWORD = "Zq7@x K#9%vW/ü"
A_FEW_FRAMES = ("-rtsp_transport", "tcp", "-analyzeduration", "1", "-read_intervals", "%+#5")


@pytest.fixture(autouse=True)
def no_login(monkeypatch):
    monkeypatch.delenv(LOGIN_VARIABLE, raising=False)


def refusal(url):
    """What the server says to a player, or nothing if it offers the stream."""
    command = ["ffprobe", "-v", "fatal", "-show_error", *A_FEW_FRAMES, url]
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def listening(process):
    """UDP sockets have no state, and count too."""
    return [tuple(c.laddr) for c in process.net_connections() if c.status in ("LISTEN", "NONE")]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_site_is_served_under_a_login_through_the_death_of_its_server(start, clip, tmp_path, monkeypatch):
    need("mediamtx")
    port, names = free_port(), ["Front gate", "北门"]
    monkeypatch.setenv(LOGIN_VARIABLE, f"any:{PASSWORD}")
    monkeypatch.setenv("MTX_RTMP", "yes")
    cameras = [{"name": name, "source": str(clip())} for name in names]
    (config := tmp_path / "site.yaml").write_text(json.dumps({"serve": port, "cameras": cameras}))
    service = start("--config", config)
    login = f"any:{quote(PASSWORD, safe='')}@"
    urls = [f"rtsp://{HOST}:{port}/{path_of(name)}" for name in names]
    gate, north = (url.replace("//", f"//{login}") for url in urls)

    def server():
        return next((child for child in service.tree() if child.name() == "mediamtx"), None)

    assert service.url
    for name, url, locked in zip(names, urls, (gate, north), strict=True):
        wait_until(lambda: not refusal(locked), name)  # noqa: B023
        assert f"{name} is served at {url}\n" in service.log
    assert assert_plays(north, *A_FEW_FRAMES[:-1], "%+#20").sizes == {(160, 96)}
    assert "401" in refusal(urls[0])
    first = server()
    assert listening(first) == [(HOST, port)]
    shown = service.log + str([process.cmdline() for process in service.tree()]) + str(first.environ())
    assert "Zq7" not in shown

    first.kill()
    wait_until(lambda: "MediaMTX has ended (signal 9)" in service.log, "the notice")
    wait_until(lambda: not refusal(gate), "the stream's return")

    second = server()
    service.process.kill()
    wait_until(lambda: is_gone(second), "MediaMTX to end with its parent")


def test_a_camera_that_a_reload_adds_is_served_with_no_gap_for_a_viewer(start, stack, clip, tmp_path):
    need("mediamtx")
    port, config, seen = free_port(), tmp_path / "site.yaml", tmp_path / "seen.ts"

    def write(*names):
        config.write_text(json.dumps({"cameras": [{"name": name, "source": str(clip())} for name in names]}))

    write("gate")
    service = start("--config", config, "--serve", port)
    gate, yard = (f"rtsp://{HOST}:{port}/{name}" for name in ("gate", "yard"))
    wait_until(lambda: service.url and not refusal(gate), "the first camera")
    viewer, before = stack.enter_context(Process()), {process.pid for process in service.tree()}
    viewer.launch(*FFMPEG, *A_FEW_FRAMES[:4], "-i", gate, "-c", "copy", "-flush_packets", "1", seen)
    wait_until(lambda: seen.exists() and seen.stat().st_size, "the viewer's first picture")

    write("yard", "gate")
    service.process.send_signal(signal.SIGHUP)
    wait_until(lambda: not refusal(yard), "the new camera")
    size = seen.stat().st_size
    wait_until(lambda: seen.stat().st_size > size, "more pictures on the same connection")

    assert f"yard is served at {yard}\n" in service.log
    assert service.log.count("gate is served") == 1
    assert before < {process.pid for process in service.tree()}, "the same server and publisher"


@pytest.mark.parametrize("login", [None, "nvr:long-enough"])
def test_viewers_cannot_publish_but_a_camera_that_comes_later_can(clip, login):
    need("mediamtx")
    address = Address(HOST, free_port())

    def publish(login):
        url = f"rtsp://{login}{'@' * bool(login)}{address}/later"
        command = [*FFMPEG, "-i", clip(), "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", url]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stderr

    with mediamtx.MediaMtx(address, login):
        assert "401" in publish(login or "")
        assert publish(PUBLISHER_LOGIN) == ""
    socket.create_server(address).close()


def test_a_slow_camera_stays_served_and_one_that_has_gone_does_not(stack, monkeypatch):
    need("mediamtx")
    plan = make_plan(load_settings(cameras=["demo"], serve=free_port(), timeout=30))
    (endpoint,), now, packets = plan.jobs[0].outputs, time.monotonic(), []
    stack.enter_context(mediamtx.MediaMtx(plan.serve, None))
    output = stack.enter_context(closing(ServedOutput(endpoint, plan.jobs[0])))
    PacketEncoder(picture := Frame((scene(),)), Fraction(1), EncoderSettings(), packets.append).write(picture)

    def answer_after(seconds):
        clock.monotonic = lambda: now + seconds
        output.flush()
        with socket.create_connection(plan.serve) as viewer:
            viewer.sendall(f"DESCRIBE {endpoint} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
            return int(viewer.recv(4096).split()[1])

    monkeypatch.setattr(
        "unhaze.runtime.live.outputs.served.time", clock := SimpleNamespace(monotonic=lambda: now)
    )
    output.write(packets[0])
    assert answer_after(29) == 200
    wait_until(lambda: answer_after(31) == 404, "the camera to be withdrawn")
    output.write_sound(Sound(b"", 0))
    output.write(packets[0])
    assert answer_after(32) == 200


def test_a_port_in_use_is_refused(run):
    need("mediamtx")
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        run("demo", "--serve", port).refused(f"{HOST}:{port}", "already in use", "choose another port")


def test_a_server_that_cannot_start_is_quoted(run, tmp_path, monkeypatch):
    (program := tmp_path / "mediamtx").write_text("#!/bin/sh\necho 'ERR: unknown field'; exit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    result = run("demo", "--serve", free_port())

    assert result.status == 1
    assert "did not start (unknown field)" in result.err


def test_a_missing_server_is_named_with_the_way_to_get_it(run, monkeypatch):
    monkeypatch.setattr(mediamtx.shutil, "which", lambda *_, **__: None)

    run("demo", "--serve", free_port()).refused("needs MediaMTX", "conda install")
    assert not _mediamtx().ok
    assert "conda install" in _mediamtx().detail


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"serve": "0.0.0.0:8554"}, f"needs a login; set {LOGIN_VARIABLE}"),
        ({"serve": "[::]:8554"}, "needs a login"),
        ({"serve": 8554, "serve_login": "nvr:"}, "8 or more characters"),
        ({"serve": 8554, "serve_login": "only-a-password"}, "a user name, a colon and a password"),
        ({"serve": "rtsp://127.0.0.1:8554"}, "PORT or HOST:PORT"),
        ({"serve": "nvr:long-enough@127.0.0.1:8554"}, "PORT or HOST:PORT"),
        ({"serve": 0}, "a port that stays the same"),
        ({"serve": 8554, "output": "out.mp4"}, "add --loop"),
        ({"serve": 8554, "cameras": [{"source": "demo", "name": n} for n in ("a b", "a_b")]}, "rename one"),
    ],
)
def test_what_cannot_be_served_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        make_plan(load_settings(**{"cameras": ["demo"]} | settings))


def test_a_cameras_job_does_not_depend_on_the_others():
    def plan(*names):
        cameras = [{"source": "rtsp://192.0.2.10/", "name": name} for name in names]
        return make_plan(load_settings(cameras=cameras, serve="0.0.0.0:8554", serve_login="nvr:long-enough"))

    before, after = plan("北门"), plan("南门", "北门")

    assert before.jobs[0] == after.jobs[1]
    assert before.preview is None
    assert before.jobs[0].outputs[0].target.endswith(f"@127.0.0.1:8554/{path_of('北门')}")
    assert "long-enough" not in repr(before)


def test_every_name_has_a_path_of_its_own_that_mediamtx_takes():
    names = [
        "gate",
        "Gate",
        "192.0.2.10",
        "a b",
        "a?b",
        "a#b",
        "a%20b",
        "Süd",
        "Sud",
        "北门",
        "南门",
        "..",
        "\udcff",
    ]
    paths = list(map(path_of, names))

    assert paths[:4] == ["gate", "Gate", "192.0.2.10", "a_b"]
    assert len(set(paths)) == len(names)
    assert all(quote(path, safe="") == path and path.strip(".") for path in paths)
