"""Nothing of the user's is replaced or deleted, and status 0 means that all is there."""

import io
import itertools
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import av
import pytest
from PIL import Image

from benchmarks.rig.servers import HOST
from tests.runtime.fakes import lift, lifted, psnr, scene, use_fake
from tests.runtime.player import H264, ffmpeg, probe, record, shown
from unhaze.base.files import drafting
from unhaze.runtime.config.planning import make_plan
from unhaze.runtime.config.settings import load_settings
from unhaze.runtime.files.partial import DiskSpace

FRAMES = 50
BOTH = pytest.mark.parametrize(("command", "suffix"), [("stream", ".mp4"), ("image", ".png")])


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    record(folder / "in.mp4", frames=2)
    record(folder / "long.mp4", f"{H264} -g 10 -vf noise=alls=9:allf=t", frames=FRAMES, sound=True)
    Image.fromarray(scene()).save(folder / "in.png")
    return folder


@pytest.fixture(autouse=True)
def folder(originals, tmp_path, monkeypatch):
    use_fake(monkeypatch)
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "work"))


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def frames(path):
    with av.open(str(path)) as container:
        return sum(1 for _ in container.decode(video=0))


def sound(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


def streams():
    return json.loads(Path("s.json").read_text())["streams"]


def into(command, folder):
    return f"{folder}/{{name}}.mp4" if command == "stream" else f"{folder}/"


@BOTH
def test_an_existing_output_is_refused_skipped_or_replaced_as_asked(cli, command, suffix):
    shutil.copy(f"in{suffix}", f"new{suffix}")
    Path("out").mkdir()
    (existing := Path(f"out/in{suffix}")).write_bytes(b"evidence")
    run, before = (
        partial(cli, command, f"new{suffix}", f"in{suffix}", "-o", into(command, "out")),
        everything(),
    )

    run().refused(str(existing), "--overwrite", "--skip-existing")
    run("--overwrite", "--skip-existing").refused("not allowed")
    assert everything() == before

    result = run("--skip-existing")
    assert (result.status, existing.read_bytes()) == (0, b"evidence")
    assert result.err.endswith("written in full, 1 skipped\n")
    assert run("--overwrite").status == 0
    assert existing.read_bytes() == Path(f"out/new{suffix}").read_bytes()


def test_a_flag_wins_over_both_keys_of_a_config(cli):
    Path("c.yaml").write_text("cameras: [{source: in.mp4, overwrite: true}]\noutput: out.mp4")
    Path("out.mp4").write_bytes(b"evidence")
    assert cli("stream", "--config", "c.yaml", "--skip-existing", "--stats-json", "s.json").status == 0
    assert (Path("out.mp4").read_bytes(), streams()[0]["state"]) == (b"evidence", "skipped")
    assert cli("stream", "--config", "c.yaml").status == 0
    assert frames("out.mp4") == 2


def test_statistics_replace_only_statistics_and_leave_the_default_output(cli):
    assert cli("stream", "in.mp4", "--stats-json", "s.json").status == 0
    assert frames("in-dehazed.mp4") == 2
    cli("stream", "in.mp4", "--stats-json", "s.json").refused("in-dehazed.mp4: already exists")
    assert cli("stream", "long.mp4", "--stats-json", "s.json").status == 0
    assert streams()[0]["frames_out"] == FRAMES

    Path("other.json").write_text('{"version": 1}')
    before = everything()
    for taken in ("long.mp4", "other.json"):
        cli("stream", "--overwrite", "--stats-json", taken, "in.mp4").refused(taken, "not a statistics file")
    assert everything() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("flag", ["--overwrite", "--skip-existing"])
@pytest.mark.parametrize("precious", ["long.mp4", "c.yaml", "m.onnx"])
def test_no_output_is_an_input_the_config_or_the_model(cli, link, flag, precious):
    Path("c.yaml").write_text("cameras: [in.mp4, {source: long.mp4, output: other.mp4}]\nmodel: m.onnx")
    Path("m.onnx").write_bytes(b"weights")
    link(precious, "in-dehazed.mp4")
    before = everything()
    cli("stream", "--config", "c.yaml", flag).refused("also an input")
    assert everything() == before


def test_a_picture_never_replaces_another_input(cli):
    Path("out").mkdir()
    shutil.copy("in.png", "out/in.png")
    Path("other.png").symlink_to("out/in.png")
    cli("image", "in.png", "other.png", "-o", "out", "--overwrite").refused("also an input")


def test_files_of_one_stem_keep_their_names_in_any_order():
    expected = {
        "mon/clip.mp4": "mon-clip",
        "tue/clip.mp4": "tue-clip-mp4",
        "tue/clip.mov": "tue-clip-mov",
        "tue/clip-2.mp4": "clip-2",
    }
    for order in (list(expected), list(expected)[::-1]):
        assert {
            job.source.target: job.name for job in make_plan(load_settings(cameras=order)).jobs
        } == expected
    twice = make_plan(load_settings(cameras=["clip.mp4", "clip.mp4", "clip-2.mp4"]))
    assert [job.name for job in twice.jobs] == ["clip", "clip-3", "clip-2"]


@pytest.mark.parametrize(
    "arguments",
    [
        "stream in.mp4 -o a/b/out.mp4",
        "stream in.mp4 --loop --max-frames 1 -o a/b/out.mp4",
        "stream in.mp4 --stats-json a/b/s.json",
        "image in.png -o a/b/out.png",
        "build -o a/b/out.onnx",
    ],
)
def test_a_missing_folder_is_made(cli, arguments):
    assert cli(*arguments.split()).status == 0
    assert Path(arguments.split()[-1]).stat().st_size


@BOTH
def test_a_killed_runs_draft_is_deleted_by_the_next_and_a_running_ones_is_not(cli, command, suffix):
    killed = "import os, pathlib; from unhaze.base.files import drafting\n"
    killed += "with drafting(pathlib.Path('out.mp4')): os._exit(0)"
    subprocess.run([sys.executable, "-c", killed], check=True, env={"PYTHONPATH": os.pathsep.join(sys.path)})
    assert len(list(Path().glob(".*"))) == 1
    with drafting(Path("other.mp4")) as running:
        assert cli(command, f"in{suffix}", "-o", f"out{suffix}").status == 0
        assert [path.name for path in Path().glob(".*")] == [running.name]


def test_a_file_that_appears_during_the_job_is_kept(cli, monkeypatch):
    use_fake(monkeypatch, lambda rgb: Path("out.mp4").write_bytes(b"another's") and lift(rgb))
    assert cli("stream", "in.mp4", "-o", "out.mp4").status == 1
    assert (Path("out.mp4").read_bytes(), frames("out.partial.mp4")) == (b"another's", 2)


def cut_off(data):
    return data[: len(data) * 17 // 20]


def scratched(data):
    start, end = len(data) // 3, len(data) * 6 // 10
    return data[:start] + bytes(end - start) + data[end:]


@pytest.mark.parametrize(
    ("name", "options", "harm", "countable"),
    [
        ("bad.mp4", "-movflags faststart", cut_off, True),
        ("bad.mp4", "", scratched, True),
        ("bad.mp4", "-movflags frag_keyframe+empty_moov", scratched, False),
        ("bad.mkv", "", cut_off, True),
        ("bad.mkv", "", scratched, True),
        ("bad.ts", "", scratched, True),
        ("bad.avi", "-an -c:v mjpeg", cut_off, False),
        ("bad.avi", "-an -c:v mjpeg", scratched, True),
    ],
)
def test_a_damaged_input_is_counted_and_saved_and_replaces_nothing(cli, name, options, harm, countable):
    ffmpeg("-i long.mp4 -c copy", options, source := Path(name))
    source.write_bytes(harm(source.read_bytes()))
    Path("out.mp4").write_bytes(b"the whole result")

    result = cli("stream", name, "-o", "out.mp4", "--overwrite", "--stats-json", "s.json")

    (stats,), saved = streams(), frames("out.partial.mp4")
    assert (result.status, stats["state"], stats["frames_out"]) == (1, "incomplete", saved)
    assert Path("out.mp4").read_bytes() == b"the whole result"
    assert f"{name}: is " in result.err.splitlines()[-1]
    assert 10 <= saved < FRAMES
    if countable:
        assert stats["frames_dropped"] == FRAMES - saved
        assert f"{FRAMES - saved} frames are lost" in result.err


H265 = "-c:v libx265 -preset ultrafast -x265-params log-level=0:keyint=25:qp=10"


def without_a_frame(data):
    """The sixth is cut out cleanly, and the next ones depend on it."""
    starts = [found.start() for found in re.finditer(b"\0\0\0\1[\x41\x02]", data)]
    return data[: starts[4]] + data[starts[5] :]


def with_a_wiped_sector(data):
    with av.open(io.BytesIO(data)) as container:
        largest = max(container.demux(video=0), key=lambda packet: packet.size)
        end = largest.pos + largest.size - 20
    return data[: end - 512] + bytes(512) + data[end:]


def with_a_wiped_end(data, skipped=0):
    start, cues = data.rindex(b"\x1fC\xb6u"), data.rindex(b"\x1cS\xbbk")
    start += round((cues - start) * skipped)
    return data[:start] + bytes(cues - start) + data[cues:]


@pytest.mark.parametrize(
    ("name", "options", "harm"),
    [
        ("a.h264", f"{H264} -bf 0", without_a_frame),
        ("a.h264", f"{H264} -profile:v baseline", without_a_frame),
        ("a.h264", f"{H264} -flags +ildct -x264-params b-pyramid=normal", with_a_wiped_sector),
        ("a.hevc", f"{H265}:bframes=0", without_a_frame),
        ("a.hevc", H265, with_a_wiped_sector),
        ("a.mp4", H265, with_a_wiped_sector),
        ("a.mkv", "-c copy", with_a_wiped_end),
        ("a.mkv", "-c copy", partial(with_a_wiped_end, skipped=0.6)),
    ],
)
def test_damage_that_ffmpeg_passes_over_is_found(cli, name, options, harm):
    ffmpeg("-i long.mp4 -an", options, source := Path(name))
    assert cli("stream", name, "-o", "whole.mp4").status == 0
    source.write_bytes(harm(source.read_bytes()))
    assert cli("stream", name, "-o", "out.mp4").status == 1
    assert frames("out.partial.mp4") >= 10


@pytest.mark.parametrize(("name", "options"), [("a.h264", "-c copy"), ("a.hevc", H265)])
def test_a_raw_stream_that_is_padded_joined_or_begun_midway_is_no_damage(cli, name, options):
    ffmpeg("-i long.mp4 -an", options, source := Path(name))
    data = source.read_bytes()
    midway = data.index(b"\0\0\0\1", len(data) // 4)
    source.write_bytes(data[midway:] + bytes(4096) + data + bytes(4096))
    assert cli("stream", name, "-o", "out.mp4").status == 0


def test_a_roomy_disk_is_not_asked_for_each_packet(tmp_path, monkeypatch):
    asked, disk = [], SimpleNamespace(f_bavail=1 << 30, f_bfree=1 << 30, f_blocks=1 << 30, f_frsize=4096)
    monkeypatch.setattr(os, "statvfs", lambda path: asked.append(path) or disk)
    clock = SimpleNamespace(monotonic=itertools.count(0, 1 / 32).__next__)
    monkeypatch.setattr("unhaze.runtime.files.partial.time", clock)
    room = DiskSpace(draft := tmp_path / "draft", draft)
    for size in range(1, 100):
        draft.write_bytes(bytes(size))
        room.check()
    assert len(asked) == 4


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_pause_in_a_whole_file_is_no_damage(cli, suffix):
    pause = r"-vf select=not(between(n\,13\,25)) -fps_mode passthrough -muxrate 2M"
    ffmpeg("-i long.mp4", pause, f"paused{suffix}")
    assert cli("stream", f"paused{suffix}", "-o", "out.mp4").status == 0
    assert frames("out.mp4") == FRAMES - 13


def test_a_half_copied_file_is_done_again_once_it_is_whole(cli):
    ffmpeg("-i long.mp4 -c copy whole.mkv")
    run = partial(cli, "stream", "copy.mkv", "-o", "out.mp4", "--skip-existing")
    Path("copy.mkv").write_bytes(cut_off(Path("whole.mkv").read_bytes()))
    assert run().status == 1
    shutil.copy("whole.mkv", "copy.mkv")
    assert (run().status, frames("out.mp4")) == (0, FRAMES)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_full_disk_leaves_the_frames_that_fitted(cli, suffix):
    ffmpeg("-stream_loop 5 -i long.mp4 -c copy longer.mp4")
    run = partial(cli, "stream", "longer.mp4", "--bitrate", "200k", "--gop", 10, "--stats-json", "s.json")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        result = run("-o", f"out{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    (stats,), saved = streams(), frames(f"out.partial{suffix}")
    assert (result.status, stats["frames_out"], stats["frames_dropped"]) == (1, saved, 6 * FRAMES - saved)
    assert saved > FRAMES
    assert f"only {saved} frames of {6 * FRAMES}" in result.err
    assert not Path(f"out{suffix}").exists()


@BOTH
def test_a_long_batch_goes_on_past_bad_items_and_sums_up(cli, command, suffix):
    good = [shutil.copy(f"in{suffix}", f"{number}{suffix}") for number in range(65)]
    bad = [f"{name}{suffix}" for name in ("empty", "cut", "absent")]
    Path(bad[0]).touch()
    Path(bad[1]).write_bytes(Path(good[0]).read_bytes()[:200])

    result = cli(command, bad[0], *good[:30], *bad[1:], *good[30:], "-o", into(command, "out"))

    assert result.status == 1
    assert {path.name for path in Path("out").iterdir()} == set(good)
    assert all(f"unhaze: {name}: " in result.err for name in bad)
    assert "65 of 68 " in result.err.splitlines()[-1]
    assert result.err.endswith(f"3 failed or incomplete ({', '.join(bad)})\n")
    cli(command, *bad, "-o", into(command, "none")).refused("0 of 3 ")


@pytest.mark.parametrize(
    "flags",
    [
        "-o out.mp4 --max-disk 1GB",
        "-o out.mp4 --segment-seconds 1",
        f"-o rtsp://{HOST}:1/a",
        "-o gst:fakesink",
    ],
)
def test_a_cameras_flag_does_not_make_a_file_a_camera(cli, flags):
    cli("stream", "in.mp4", *flags.split()).refused("in.mp4: is a file", "--loop")


@pytest.fixture
def site(stack):
    """It offers no ranges, so nothing can seek."""
    server = stack.enter_context(ThreadingHTTPServer((HOST, 0), SimpleHTTPRequestHandler))
    server.handle_error = lambda *_: None  # A client that only asks for the length hangs up early.
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    stack.callback(server.shutdown)
    return f"http://{HOST}:{server.server_port}"


@pytest.mark.parametrize(
    ("name", "output"), [("a.mp4", "out.mp4"), ("download", "out.mp4"), ("download", "out.m4v")]
)
def test_a_file_at_a_url_comes_out_as_from_a_disk(run, site, name, output):
    shutil.copy("long.mp4", name)
    assert run(f"{site}/{name}?id=1", "-o", output).status == 0
    assert (frames(output), sound(output)) == (FRAMES, sound("long.mp4"))
    run(f"{site}/{name}", "-o", output).refused("already exists")


@pytest.mark.parametrize("suffix", [".mp4", ""])
def test_files_at_one_host_keep_their_names_in_any_order_and_company(run, site, suffix):
    short, long = (f"{site}/{shutil.copy(f'{n}.mp4', f'SECRET-{n}{suffix}')}" for n in ("in", "long"))
    options = ("-o", "out/{name}.mp4", "--skip-existing")
    assert run(short, *options).status == run(long, short, *options).status == 0
    assert sorted(map(frames, Path("out").iterdir())) == [2, FRAMES]
    assert "SECRET" not in str(list(Path("out").iterdir()))


def test_a_missing_or_cut_off_file_at_a_url_does_not_pass(run, site):
    ffmpeg("-i long.mp4 -c copy -movflags faststart cut.mp4")
    Path("cut.mp4").write_bytes(cut_off(Path("cut.mp4").read_bytes()))
    run(f"{site}/absent.mp4", "-o", "out.mp4").refused("404")
    assert run(f"{site}/cut.mp4", "-o", "out.mp4").status == 1
    assert 30 < frames("out.partial.mp4") < FRAMES


def test_a_restarted_site_records_on_whatever_it_left_behind(run):
    cameras = "[{source: in.mp4, name: gate, loop: true, max_frames: 3}, long.mp4]"
    Path("c.yaml").write_text(f"cameras: {cameras}\noutput: rec/{{name}}.mp4\nstats_json: s.json")
    assert run("--config", "c.yaml").status == 0
    Path("rec/gate.mp4").chmod(0o444)
    before = {path: path.read_bytes() for path in Path("rec").iterdir()}

    assert "rec/long.mp4: already exists" in run("--config", "c.yaml").err
    assert run("--config", "c.yaml", "--skip-existing").status == 0

    assert [frames(path) for path in Path("rec").glob("gate_*Z*.mp4")] == [3, 3]
    assert before == {path: path.read_bytes() for path in before}


def test_a_recording_replaces_a_file_only_when_told_to(run):
    assert run("in.mp4", "--loop", "--max-frames", 3, "-o", "long.mp4", "--overwrite").status == 0
    assert (frames("long.mp4"), list(Path().glob("long_*"))) == (3, [])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_slow_gstreamer_encoder_keeps_every_frame_its_time_and_the_sound(gstreamer, cli, suffix):
    ffmpeg(r"-i long.mp4 -c:a copy -vf select=not(between(n\,5\,40)) -fps_mode passthrough uneven.mp4")
    codec = "gst:identity sleep-time=50000 ! x264enc bframes=0 rc-lookahead=5 pass=quant quantizer=10"
    output = Path(f"out{suffix}")

    assert cli("stream", "uneven.mp4", "-o", output, "--codec", codec).status == 0

    times, expected = probe(output)["times"], probe("uneven.mp4")["times"]
    assert [time - times[0] for time in times] == pytest.approx(expected, abs=0.001)
    assert psnr(shown(output), lifted(shown("uneven.mp4"))) > 33
    assert sound(output) == sound("uneven.mp4")


def test_a_gstreamer_encoder_that_drops_frames_does_not_pass(gstreamer, cli):
    codec = "gst:videorate drop-only=true max-rate=5 ! x264enc tune=zerolatency"
    assert cli("stream", "long.mp4", "-o", "out.mp4", "--codec", codec).status == 1
    assert not Path("out.mp4").exists()
