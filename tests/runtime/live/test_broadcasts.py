"""RTMP, SRT and HLS as sources and outputs, against MediaMTX and FFmpeg."""

import subprocess
from contextlib import closing
from itertools import islice

import pytest

from benchmarks.rig.servers import FFMPEG, HOST, Process, Server, free_port, wait_until
from tests.runtime.jobs import camera_job
from tests.runtime.live.checks import assert_plays, finish, need
from tests.runtime.player import H264, record
from unhaze.base.errors import InputError
from unhaze.runtime.config.endpoints import parse_output
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.config.srt import srt_settings
from unhaze.runtime.live import srt
from unhaze.runtime.live.sources.feed import camera_frames

PASSPHRASE = "Zq7+xK#9-phrase"
LOCK = "passphrase=" + PASSPHRASE


@pytest.fixture
def relay(stack, tmp_path):
    """MediaMTX with every protocol. It has `rtmp`, `srt` and `hls`, where URLs start."""
    need("mediamtx")
    relay = stack.enter_context(Server(tmp_path))
    addresses = {kind: f"{HOST}:{free_port()}" for kind in ("rtmp", "srt", "hls")}
    relay.configure(
        **dict.fromkeys(addresses, True),
        **{f"{kind}Address": address for kind, address in addresses.items()},
        hlsAlwaysRemux=True,
        pathDefaults={"srtReadPassphrase": PASSPHRASE, "srtPublishPassphrase": PASSPHRASE},
    )
    relay.rtmp, relay.srt = (f"{kind}://{addresses[kind]}" for kind in ("rtmp", "srt"))
    relay.hls = f"http://{addresses['hls']}"
    relay.start()
    return relay


@pytest.fixture
def with_sound(tmp_path):
    return record(tmp_path / "clip.mp4", f"{H264} -g 10 -bf 0", frames=20, rate="10", sound=True)


def tracks(source, *options):
    command = ["ffprobe", "-v", "error", *options, "-of", "csv=p=0", "-show_entries", "stream=codec_name"]
    return set(subprocess.run([*command, source], capture_output=True, text=True, timeout=60).stdout.split())


def first_frames(url):
    with closing(camera_frames(camera_job(url, timeout=10))) as frames:
        return [frame.size for frame in islice(frames, 3)]


def test_each_is_a_camera_with_its_sound(run, stack, relay, with_sound, tmp_path):
    publish = ("-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", relay.url("open"))
    stack.enter_context(Process()).launch(*FFMPEG, "-re", "-stream_loop", "-1", "-i", with_sound, *publish)
    wait_until(lambda: relay.publishings("open"), "the camera")
    urls = (
        f"{relay.rtmp}/open",
        f"{relay.srt}?streamid=#!::m=request,r=open&{LOCK}",
        f"{relay.hls}/open/index.m3u8",
    )

    result = run(*urls, "--max-frames", 15, "--timeout", 10, "-o", tmp_path / "out" / "{name}.mp4")

    assert result.status == 0
    assert "Zq7" not in result.err
    recordings = list((tmp_path / "out").iterdir())
    assert [len(assert_plays(path, "-select_streams", "v").times) for path in recordings] == [15] * 3
    assert [tracks(path) for path in recordings] == [{"h264", "aac"}] * 3
    with pytest.raises(InputError, match=r"passphrase is not the other side's|server refuses it"):
        first_frames(f"{relay.srt}?streamid=read:open&passphrase=not-the-phrase")


@pytest.mark.parametrize("sound", [False, True])
def test_srt_waits_longer_than_its_timeout_for_a_relays_next_keyframe(stack, relay, tmp_path, sound):
    slow = record(tmp_path / "slow.mp4", f"{H264} -g 100 -bf 0", frames=75, sound=sound)
    publish = ("-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", relay.url("open"))
    stack.enter_context(Process()).launch(*FFMPEG, "-re", "-stream_loop", "-1", "-i", slow, *publish)
    wait_until(lambda: relay.publishings("open"), "the camera")
    job = camera_job(f"{relay.srt}?streamid=read:open&{LOCK}", timeout=1, outputs=(parse_output("a.mp4"),))

    with closing(camera_frames(job)) as frames:
        assert next(frames).size == (96, 64)


def test_each_is_an_output_with_sound_that_outlives_its_server(start, relay, with_sound, tmp_path):
    playlist = tmp_path / "100% live" / "Front gate.m3u8"
    outputs = f"{relay.rtmp}/open1", f"{relay.srt}?streamid=publish:open2&{LOCK}", playlist
    service = start(with_sound, "--loop", *(word for output in outputs for word in ("-o", output)))

    for _ in range(2):
        relay.start()
        for path in ("open1", "open2"):
            wait_until(lambda: relay.publishings(path), path)  # noqa: B023
    for path in ("open1", "open2"):
        few = ("-rtsp_transport", "tcp", "-analyzeduration", "1", "-read_intervals", "%+#20")
        assert assert_plays(relay.url(path), *few, "-select_streams", "v").sizes == {(96, 64)}
    assert relay.mentions("2 tracks (H264, MPEG-4 Audio)") >= 2
    assert "Zq7" not in service.log + str([process.cmdline() for process in service.tree()])
    wait_until(playlist.exists, "the playlist")
    finish(service)

    (segment, *_) = (playlist.with_name(line) for line in playlist.read_text().split() if line[0] != "#")
    assert assert_plays(segment, "-select_streams", "v").keyframes[0] == 0
    assert tracks(segment) == {"h264", "aac"}


def test_an_rtmp_server_that_refuses_a_key_is_never_said_to_work(start, relay, clip):
    url = f"{relay.rtmp}/locked?user=admin&pass=Zq7-wrong"
    service = start(clip(), "--loop", "-o", url)
    with pytest.raises(InputError, match=r"hung up.*key and login"):
        first_frames(url)

    wait_until(lambda: relay.mentions("closed: ") >= 3, "two refusals of the output")

    assert service.log.count("(retrying)") == 1
    assert "works again" not in service.log
    assert "Zq7" not in service.log


def test_a_playlist_replaces_only_its_own_earlier_run(run, clip, tmp_path):
    playlist, own = tmp_path / "live.m3u8", tmp_path / "live0.ts"
    playlist.write_text("#EXTM3U\n#EXTINF:2,\nlive0.ts\n")
    own.write_text("the user's")
    command = (clip(), "--loop", "--max-frames", 8, "-o", playlist)

    run(*command).refused("live.m3u8", "not made by unhaze", "--overwrite")
    assert run(*command, "--overwrite").status == 0
    (first,) = tmp_path.glob("unhaze-*.ts")
    stale = first.rename(first.with_name(first.name.rpartition("-")[0] + "-7.ts"))
    assert run(*command).status == 0

    assert not stale.exists()
    assert own.read_text() == "the user's"


def test_srt_listens_for_a_camera_that_calls(stack, clip):
    url, camera = f"srt://{HOST}:{free_port()}?passphrase=long-enough", stack.enter_context(Process())
    camera.launch(
        *FFMPEG,
        "-re",
        "-stream_loop",
        "-1",
        "-i",
        clip(),
        "-c",
        "copy",
        "-f",
        "mpegts",
        f"{url}&connect_timeout=60000",
    )

    def frames():
        try:
            return first_frames(f"{url}&mode=listener")
        except InputError as error:
            if "nobody has called" not in str(error):
                raise

    assert wait_until(frames, "the camera's call") == [(160, 96)] * 3


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("srt://192.0.2.10?streamid=a", "has a port"),
        ("srt://192.0.2.10:9000/path", "no login or path"),
        ("srt://192.0.2.10:9000?passphrase=SECRET", "10 to 79"),
        ("srt://192.0.2.10:9000?passphrase=long-enough&SECRET", "write & as %26"),
        ("srt://0.0.0.0:9000?mode=listener", "needs a passphrase"),
        ("srt://192.0.2.10:9000?mode=rendezvous", "caller or listener"),
        ("srt://192.0.2.10:9000?latency=0.2s", "milliseconds"),
    ],
)
def test_a_bad_srt_url_is_refused_before_any_connection(url, message):
    with pytest.raises(InputError, match=message) as refusal:
        make_plan(load_settings(cameras=[url]))
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize("latency", [200, 200_000])
def test_srts_latency_may_be_in_ffmpegs_unit(latency):
    assert srt_settings(f"srt://192.0.2.10:9000?latency={latency}", "camera").latency_ms == 200


def test_a_missing_libsrt_is_named(run, monkeypatch):
    monkeypatch.setattr(srt, "find", lambda: None)
    srt.library.cache_clear()
    run("demo", "--loop", "-o", f"srt://{HOST}:{free_port()}").refused("needs libsrt", "apt install")
