"""Footage as people have it, against what FFmpeg shows."""

import struct

import numpy as np
import pytest

from tests.runtime.fakes import fake_dehazer, lifted, psnr
from tests.runtime.jobs import run_file
from tests.runtime.player import H264, probe, record, shown
from unhaze.base.errors import UnhazeError
from unhaze.media.writing.encoding import EncoderSettings

# So that x264's own loss does not hide a wrong matrix or range.
FINE = EncoderSettings(bitrate=20_000_000)
X264 = "-c:v libx264 -preset veryfast -crf 10"
X265 = "-c:v libx265 -x265-params log-level=none:crf=8 -pix_fmt yuv420p10le"


def tagged(matrix, levels="tv"):
    name = {"bt601": "smpte170m", "bt2020": "bt2020nc"}.get(matrix, matrix)
    return f"-vf scale=out_color_matrix={matrix}:out_range={levels} -colorspace {name} -color_range {levels}"


HLG = f"{tagged('bt2020')} -color_primaries bt2020 -color_trc arib-std-b67"
VARIANTS = {
    "untagged.mp4": H264,
    "bt601.mp4": f"{H264} {tagged('bt601')}",
    "bt709.mp4": f"{H264} {tagged('bt709')} -color_primaries bt709 -color_trc bt709",
    "full-range.mp4": f"{H264} {tagged('bt709', 'pc')}",
    "ten-bit.mp4": f"{X264} -pix_fmt yuv420p10le {tagged('bt709')}",
    "ten-bit-full-range.mkv": f"{X264} -pix_fmt yuv422p10le {tagged('bt709', 'pc')}",
    "bt2020.mp4": f"{X265} {tagged('bt2020')}",
    "odd.mp4": f"{X264} -vf crop=95:63 -pix_fmt yuv444p",
    "odd-420.webm": "-c:v libvpx-vp9 -lossless 1 -cpu-used 5 -vf crop=95:63 -pix_fmt yuv420p",
    "webcam.avi": "-c:v mjpeg -q:v 2 -pix_fmt yuvj422p",
    "b-frames.avi": H264,
    "screen.mov": "-c:v qtrle",
    "raw.h264": H264,
    "broadcast.ts": H264,
    "UPPER.MP4": H264,
}


def both_strengths(source):
    untouched, dehazed = source.with_name("untouched.mp4"), source.with_name("dehazed.mp4")
    run_file(source, untouched, fake_dehazer(strength=0), encoding=FINE)
    run_file(source, dehazed, fake_dehazer(), encoding=FINE)
    return untouched, dehazed


def untouched(source, suffix=".mp4"):
    output = source.with_name("out" + suffix)
    run_file(source, output, fake_dehazer(strength=0), encoding=FINE)
    return output


@pytest.mark.parametrize("name", VARIANTS)
def test_picture_is_the_players_and_the_network_sees_its_true_colours(tmp_path, name):
    source = record(tmp_path / name, VARIANTS[name])
    same, dehazed = both_strengths(source)
    expected = shown(source)
    assert len(expected) == 12
    assert psnr(shown(same), expected) > 42
    assert psnr(shown(dehazed), lifted(expected)) > 39
    assert np.diff(probe(same)["times"]) == pytest.approx(0.04, abs=1e-3)


def test_colour_tags_are_kept(tmp_path):
    video = probe(untouched(record(tmp_path / "hlg.mp4", f"{X265} {HLG}")))["video"]
    tags = [video[f"color_{tag}"] for tag in ("space", "primaries", "transfer", "range")]
    assert tags == ["bt2020nc", "bt2020", "arib-std-b67", "tv"]


@pytest.mark.parametrize(
    "options", [f"{X264} -pix_fmt gray", "-c:v ffv1 -pix_fmt gray16le", f"{H264} -vf hue=s=0"]
)
def test_grey_keeps_its_levels_and_gets_no_tint(tmp_path, options):
    source = record(tmp_path / "grey.mkv", options)
    same, dehazed = both_strengths(source)
    assert psnr(shown(same), shown(source)) > 45
    after = shown(dehazed)
    assert np.ptp(after, axis=-1).max() <= 1
    assert after.std() > 1.15 * shown(source).std()


@pytest.mark.parametrize("matrix", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)])
def test_phone_clip_comes_out_upright(tmp_path, matrix):
    source = turned(record(tmp_path / "phone.mp4"), *matrix)
    assert psnr(shown(untouched(source)), shown(source)) > 45


def test_turning_an_untagged_clip_does_not_change_a_players_guess_at_its_colours(tmp_path):
    source = turned(record(tmp_path / "vga.mp4", frames=2, size=(640, 64)), 0, 1, -1, 0)
    same, dehazed = both_strengths(source)
    assert probe(same)["video"].get("color_space") == "smpte170m"
    assert psnr(shown(dehazed), lifted(shown(source))) > 39


def test_mirrored_clip_stays_mirrored(tmp_path):
    source = record(tmp_path / "selfie.mp4")
    expected = shown(source)[:, :, ::-1]
    assert psnr(shown(untouched(turned(source, -1, 0, 0, 1))), expected) > 45


def turned(path, a, b, c, d):
    """Set the track's display matrix, as a phone does."""
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_frame_rate_keeps_each_timestamp(tmp_path, suffix):
    uneven = "-vf settb=1/1000,setpts=N*33+N*N*7 -fps_mode passthrough -enc_time_base 1:1000"
    source = record(tmp_path / "vfr.mkv", f"{H264} {uneven}")
    expected = [(33 * n + 7 * n * n) / 1000 for n in range(12)]
    assert probe(untouched(source, suffix))["times"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_non_square_pixels_keep_their_shape(tmp_path, suffix):
    video = probe(untouched(record(tmp_path / "dvd.mp4", f"{H264} -vf setsar=4/3"), suffix))["video"]
    assert (video["height"], video["display_aspect_ratio"]) == (64, "2:1")
    assert video["width"] == (128 if suffix == ".webm" else 96)


def test_non_square_pixels_turn_with_the_picture(tmp_path):
    source = turned(record(tmp_path / "turned.mp4", f"{H264} -vf setsar=4/3"), 0, 1, -1, 0)
    assert probe(untouched(source))["video"]["display_aspect_ratio"] == "1:2"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cut.ts", ""),
        ("cut.mkv", ""),
        ("cut.h264", ""),
        ("fragments.mp4", "-movflags frag_keyframe+empty_moov"),
        ("index-first.mp4", "-movflags faststart"),
    ],
)
def test_recording_cut_off_by_power_loss_gives_all_that_plays(tmp_path, name, options):
    source = record(tmp_path / name, f"{H264} -g 10 -bf 0 {options}", frames=50)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 7 // 10])
    with pytest.raises(UnhazeError, match="cut off"):
        untouched(source)
    before, after = shown(source), shown(*tmp_path.glob("*.partial.*"))
    assert 20 < len(before) == len(after) < 50
    # Decoders may differ in how they hide the damage to the last frame.
    assert psnr(after[:-1], before[:-1]) > 45


def test_recordings_joined_end_to_end_play_on_at_the_first_size(tmp_path):
    source = tmp_path / "joined.ts"
    parts = record(tmp_path / "a.ts"), record(tmp_path / "b.ts", size=(128, 128))
    source.write_bytes(b"".join(part.read_bytes() for part in parts))
    output = untouched(source)
    assert np.diff(probe(output)["times"]) == pytest.approx([0.04] * 23, abs=1e-3)
    after = shown(output)
    assert after[12:, :, :14].max() < 8
    assert psnr(after[12:, :, 18:78], shown(parts[1], "scale=64:64")[:, :, 2:62]) > 35


@pytest.mark.parametrize(
    "stem", ["two words", "12:30:05", "rtsp:x", "100%", "frame%03d", "雾天 行车", "-dash", "a#b?c"]
)
def test_names_are_only_names(tmp_path, monkeypatch, stem):
    monkeypatch.chdir(tmp_path)
    source = record(tmp_path / f"{stem}.mp4", frames=2).relative_to(tmp_path)
    output = source.with_name(f"{stem} out.mp4")
    assert run_file(str(source), output, fake_dehazer()) == 2
    assert {path.name for path in tmp_path.iterdir()} == {source.name, output.name}
