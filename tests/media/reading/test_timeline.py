"""Transport streams whose clock breaks, and interlaced video."""

import av
import numpy as np
import pytest

from tests.runtime.fakes import fake_dehazer, psnr
from tests.runtime.jobs import run_file
from tests.runtime.player import H264, ffmpeg, probe, shown
from unhaze.base.errors import UnhazeError
from unhaze.media.reading.timeline import Timeline
from unhaze.media.writing.encoding import EncoderSettings

# A flash and a beep from 0.4 to 0.6 s of every second.
FLASHES = "-f lavfi -i color=black:64x48:r=10,drawbox=c=white:t=fill:enable='between(mod(t,1),0.39,0.59)'"
BEEPS = "-f lavfi -i aevalsrc='0.5*sin(5000*t)*between(mod(t,1),0.4,0.6)':s=16000"


def part(path, seconds, options="", sound_seconds=None):
    sound = f"-t {sound_seconds or seconds} {BEEPS} -c:a aac"
    ffmpeg(f"-t {seconds}", FLASHES, sound, H264, options, path)
    return path.read_bytes()


def onsets(times):
    return [time for time, before in zip(times, [-1, *times], strict=False) if time - before > 0.3]


def flashes_and_beeps(path):
    light, loud, played = [], [], 0
    with av.open(str(path)) as container:
        by_count = container.format.name == "avi"
        for packet in container.demux():
            for frame in packet.decode():
                if isinstance(frame, av.VideoFrame):
                    time = float(frame.dts * frame.time_base) if by_count else frame.time
                    light += [time] * bool(frame.to_ndarray(format="gray").mean() > 128)
                    continue
                samples = frame.to_ndarray()[0] / (32768 if frame.format.name == "s16" else 1)
                start, played = played / frame.rate if by_count else frame.time, played + frame.samples
                loud += list(start + np.flatnonzero(abs(samples) > 0.2) / frame.rate)
    return onsets(light), onsets(loud)


def assert_in_sync(tmp_path, data, suffix, flashes, beeping=slice(None)):
    source, output = tmp_path / "in.ts", tmp_path / f"out{suffix}"
    source.write_bytes(data)
    run_file(source, output, fake_dehazer(strength=0))  # It raises for a file that it takes for damaged.
    seen, heard = flashes_and_beeps(output)
    assert len(seen) == flashes
    # AVI's clock counts frames.
    assert heard == pytest.approx(list(np.array(seen)[beeping]), abs=0.06 if suffix == ".avi" else 0.02)
    return seen


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".avi"])
def test_joined_recordings_stay_in_sync_though_their_tracks_differ_in_length(tmp_path, suffix):
    lengths = [(2, 1.7, ""), (1, 1.3, "-output_ts_offset 500"), (2, 1.7, "-bf 0"), (1, 1, ""), (1, 1, "")]
    data = b"".join(part(tmp_path / "part.ts", video, options, sound) for video, sound, options in lengths)
    assert np.diff(assert_in_sync(tmp_path, data, suffix, 7)).max() < 1.5


def test_joined_recordings_may_number_their_tracks_differently(tmp_path):
    data = part(tmp_path / "a.ts", 2) + part(tmp_path / "b.ts", 2, "-mpegts_start_pid 700")
    assert_in_sync(tmp_path, data, ".mp4", 4)


def test_a_recording_that_pyav_cannot_follow_is_not_lost_in_silence(tmp_path):
    other = "-mpegts_start_pid 700 -mpegts_pmt_start_pid 600 -mpegts_service_id 7 -muxrate 2M"
    (tmp_path / "in.ts").write_bytes(part(tmp_path / "a.ts", 20) + part(tmp_path / "b.ts", 2, other))
    with pytest.raises(UnhazeError, match="goes on as another programme at 20"):
        run_file(tmp_path / "in.ts", tmp_path / "out.mkv", fake_dehazer(strength=0))


def test_one_wrong_timestamp_moves_nothing_else(tmp_path):
    part(tmp_path / "in.ts", 5, "-output_ts_offset 1000")

    def times(wrong, error):
        with av.open(str(tmp_path / "in.ts")) as container:
            packets = [packet for packet in container.demux() if packet.size]
            odd = [packet for packet in packets if packet.stream_index == 0][wrong]
            odd.pts += 90_000 * error
            repaired = Timeline(container.start_time / 1e6, {0, 1}).repair(packets)
            return sorted((packet.stream_index, packet.pts) for packet in repaired if packet is not odd)

    for wrong in range(1, 25):
        assert times(wrong, -300) == times(wrong, 300) == times(wrong, 0)


def test_a_silent_recording_between_two_others(tmp_path):
    data = b"".join(part(tmp_path / "part.ts", 3, options) for options in ("", "-an", ""))
    assert_in_sync(tmp_path, data, ".mkv", 9, [0, 1, 2, 6, 7, 8])


@pytest.mark.parametrize("before_the_wrap", [2.5, 70])
def test_a_clock_that_wraps_runs_on(tmp_path, before_the_wrap):
    seconds = int(before_the_wrap) + 2
    data = part(tmp_path / "a.ts", seconds, f"-output_ts_offset {2**33 / 90_000 - before_the_wrap}")
    seen = assert_in_sync(tmp_path, data, ".mp4", seconds)
    assert seen == pytest.approx(np.arange(seconds) + 0.4, abs=0.1)


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".avi"])
def test_sound_that_pauses_comes_back_on_time(tmp_path, suffix):
    data = part(tmp_path / "a.ts", 16, "-af aselect='not(between(t,1.9,14))' -muxdelay 0")
    assert_in_sync(tmp_path, data, suffix, 16, [0, 1, 14, 15])


def test_a_picture_that_pauses_comes_back_on_time(tmp_path):
    data = part(tmp_path / "a.ts", 16, "-vf select='not(between(t,1.9,14))' -fps_mode passthrough -bf 0")
    (tmp_path / "in.ts").write_bytes(data)
    run_file(tmp_path / "in.ts", tmp_path / "out.mkv", fake_dehazer(strength=0))
    seen, heard = flashes_and_beeps(tmp_path / "out.mkv")
    assert seen == pytest.approx(heard[:2] + heard[14:], abs=0.02)


def interlaced(path, options):
    moving_bar = "-f lavfi -i color=gray:96x64:r=50:d=0.32 -f lavfi -i color=white:16x64:r=50"
    order = "bff" if "-top 0" in options else "tff"
    ffmpeg(
        moving_bar,
        f"-filter_complex overlay=x=n*4:shortest=1,interlace={order}:lowpass=0 -flags +ilme+ildct",
        options,
        path,
    )
    return path


@pytest.mark.parametrize(
    ("name", "options", "suffix"),
    [
        ("in.ts", H264, ".mp4"),
        ("in.ts", "-c:v mpeg2video -q:v 2 -top 0", ".avi"),
        ("in.avi", "-c:v mpeg4 -q:v 2 -top 1", ".mkv"),
        ("in.mov", f"{H264} -timecode 10:00:00:07", ".mov"),
    ],
)
def test_each_field_becomes_a_frame(tmp_path, name, options, suffix):
    source, output = interlaced(tmp_path / name, options), tmp_path / f"out{suffix}"
    assert (
        run_file(source, output, fake_dehazer(strength=0), encoding=EncoderSettings(bitrate=20_000_000)) == 16
    )
    assert psnr(shown(output), shown(source, "bwdif=send_field")) > 40
    assert list(np.diff((shown(output)[:, 32, :, 0] > 200).argmax(axis=1))) == [4] * 15
    found = probe(output)
    assert np.diff(found["times"]) == pytest.approx(0.02, abs=1e-3)
    assert found["video"]["r_frame_rate"] == "50/1"
    assert found["video"].get("tags", {}).get("timecode") == ("10:00:00:14" if suffix == ".mov" else None)


def test_interlacing_that_starts_midway_keeps_time_in_an_avi(tmp_path, caplog):
    ffmpeg("-f lavfi -i color=gray:96x64:r=25:d=0.32", H264, tmp_path / "a.ts")
    source = tmp_path / "in.ts"
    source.write_bytes((tmp_path / "a.ts").read_bytes() + interlaced(tmp_path / "b.ts", H264).read_bytes())
    run_file(source, tmp_path / "out.mp4", fake_dehazer())
    assert np.diff(probe(tmp_path / "out.mp4")["times"]) == pytest.approx([0.04] * 8 + [0.02] * 15, abs=1e-3)
    run_file(source, tmp_path / "out.avi", fake_dehazer())
    assert float(probe(tmp_path / "out.avi")["format"]["duration"]) == pytest.approx(0.64, abs=0.05)
    assert "every second field" in caplog.text
