"""All that a file holds beside its main picture is kept, or named with a format that keeps it."""

import json
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.runtime.fakes import fake_dehazer, lifted, psnr
from tests.runtime.jobs import run_file
from tests.runtime.player import H264, TONE, ffmpeg, probe, record, shown
from unhaze.media.writing.encoding import EncoderSettings

CUES = (
    "1\n00:00:00,200 --> 00:00:00,500\n48.1°N 87 km/h\nZürich\n\n2\n00:00:00,700 --> 00:00:00,900\nstop\n\n"
)
CHAPTERS = ";FFMETADATA1\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/10\nSTART={start}\nEND={start + 5}\ntitle={title}\n"
    for start, title in ((0, "before"), (5, "crash"))
)
TAGS = {
    "title": "Harbour",
    "make": "Acme",
    "location": "+48.1372+011.5756/",
    "com.apple.quicktime.creationdate": "2024-01-31T07:15:00+0100",
    "creation_time": "2024-01-31T06:15:00.000000Z",
}


def dehazed(source, suffix, dehazer=None, **options):
    output = source.with_name(f"{source.stem}-{source.suffix[1:]}-out{suffix}")
    run_file(source, output, dehazer or fake_dehazer(), **options)
    return output


def tags_of(part):
    return {name.lower(): value for name, value in part.get("tags", {}).items()}


def chapters_of(path):
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_chapters", path]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["chapters"]
    return [
        (round(float(c["start_time"]), 1), round(float(c["end_time"]), 1), c["tags"]["title"]) for c in found
    ]


def track(path, number):
    """The video track as a file of its own."""
    alone = path.with_name(f"{path.name}-{number}.mkv")
    ffmpeg("-fflags +genpts -i", path, f"-map 0:v:{number} -c:v ffv1 -fps_mode passthrough", alone)
    return alone


def cues_of(path):
    cues = ffmpeg("-copyts -i", path, "-map 0:s -f srt -").decode().replace("\r", "").strip().split("\n\n")
    lines = [cue.split("\n", 2) for cue in cues]
    return [
        ([round(float(t[6:].replace(",", ".")), 1) for t in times.split(" --> ")], text)
        for _, times, text in lines
    ]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    record(folder / "front.mp4", frames=25)
    record(folder / "rear.mp4", f"{H264} -vf negate", frames=10, rate="10", size=(128, 72))
    record(folder / "cover.jpg", "", frames=1)
    (folder / "gps.srt").write_text(CUES, "utf-8")
    (folder / "chapters.txt").write_text(CHAPTERS)
    return folder


def dashcam(parts, path, *options):
    inputs = [
        word for name in ("front.mp4", "rear.mp4", "gps.srt", "chapters.txt") for word in ("-i", parts / name)
    ]
    tags = " ".join(f"-metadata {name}={value}" for name, value in TAGS.items())
    own = {".mkv": "", ".webm": "-c:v libvpx-vp9 -cpu-used 8"}.get(
        path.suffix, "-c:s mov_text -movflags use_metadata_tags"
    )
    tracks = "-map 0 -map 1 -map 4 -map 4 -map 2 -map_chapters 3 -c:v copy"
    flags = "-disposition:a:0 0 -disposition:a:1 default"
    languages = "-metadata:s:a:0 language=eng -metadata:s:a:1 language=ita -metadata:s:s language=fra"
    ffmpeg(
        *inputs, f"-t 1 {TONE}", tracks, flags, languages, tags, own, "-timecode 10:00:00:07", *options, path
    )
    return path


@pytest.mark.parametrize(
    ("source", "suffix"),
    [
        (".mp4", ".mp4"),
        (".mov", ".mkv"),
        (".mp4", ".webm"),
        (".mkv", ".mp4"),
        (".webm", ".mov"),
    ],
)
def test_tracks_tags_flags_chapters_and_timecode_are_kept(parts, tmp_path, caplog, source, suffix):
    output = dehazed(dashcam(parts, tmp_path / f"in{source}"), suffix)
    found = probe(output)
    front, _, *rest = streams = found["streams"][:5]
    assert [stream["codec_type"] for stream in streams] == ["video", "video", "audio", "audio", "subtitle"]
    assert [tags_of(stream)["language"] for stream in rest] == ["eng", "ita", "fra"]
    assert [stream["disposition"]["default"] for stream in rest[:2]] == [0, 1]
    assert tags_of(found["format"]).items() >= TAGS.items()
    assert (tags_of(found["format"]) | tags_of(front))["timecode"] == "10:00:00:07"
    assert chapters_of(output) == [(0, 0.5, "before"), (0.5, 1, "crash")]
    assert cues_of(output) == [([0.2, 0.5], "48.1°N 87 km/h\nZürich"), ([0.7, 0.9], "stop")]
    assert "left out" not in caplog.text


@pytest.mark.parametrize("suffix", [".ts", ".avi"])
def test_what_a_bare_container_lacks_is_named_with_one_that_has_it(parts, tmp_path, caplog, suffix):
    output = dehazed(dashcam(parts, tmp_path / "in.mkv"), suffix)
    assert [stream["codec_type"] for stream in probe(output)["streams"]] == ["video"] * 2 + ["audio"] * 2
    (line,) = (message for message in caplog.messages if "left out" in message)
    for lost in ("subtitle", "chapters", "location", "make", "default flag", "a .mp4, .mov, .mkv or .webm"):
        assert lost in line


@pytest.mark.parametrize(("source", "suffix"), [(".avi", ".mp4"), (".ts", ".avi")])
def test_each_camera_comes_out_as_it_would_alone(parts, tmp_path, source, suffix):
    both = tmp_path / f"both{source}"
    ffmpeg("-i", parts / "front.mp4", "-i", parts / "rear.mp4", f"-map 0 -map 1 {H264} -bf 0", both)
    fine = {"encoding": EncoderSettings(bitrate=20_000_000)}
    # Its maps depend on the picture, so smoothing that the tracks shared would show.
    output = dehazed(both, suffix, fake_dehazer(lambda rgb: rgb + 0.6 - rgb.mean(axis=(0, 1))), **fine)
    for number in (0, 1):
        alone = dehazed(
            track(both, number), ".mkv", fake_dehazer(lambda rgb: rgb + 0.6 - rgb.mean(axis=(0, 1))), **fine
        )
        assert psnr(shown(track(output, number)), shown(alone)) > 45
        assert psnr(shown(alone), shown(track(both, number))) < 30


def test_a_camera_that_starts_late_keeps_its_place(parts, tmp_path):
    late = tmp_path / "late.mkv"
    ffmpeg("-itsoffset 0.8 -i", parts / "rear.mp4", "-i", parts / "front.mp4", "-map 0 -map 1 -c copy", late)
    output = dehazed(late, ".mp4", side_by_side=True)
    found = [(stream["width"], float(stream["start_time"])) for stream in probe(output)["streams"]]
    assert found == [(256, 0.8), (192, 0)]


def test_max_frames_counts_each_camera_and_ends_the_chapters(parts, tmp_path):
    output = dehazed(dashcam(parts, tmp_path / "in.mp4"), ".mp4", max_frames=3)
    assert [len(shown(track(output, number))) for number in (0, 1)] == [3, 3]
    assert chapters_of(output) == [(0, 0.3, "before")]


@pytest.mark.parametrize(
    ("source", "flag", "suffix"),
    [
        (".mp4", "attached_pic", ".mp4"),
        (".mp4", "attached_pic", ".mkv"),
        (".mov", "0", ".mov"),
        (".mkv", "0", ".mp4"),
    ],
)
def test_a_thumbnail_is_copied(parts, tmp_path, source, flag, suffix):
    clip, tag = tmp_path / f"in{source}", "-metadata location=+48.137212+011.575634+519.0/"
    ffmpeg(
        "-i",
        parts / "front.mp4",
        "-i",
        parts / "cover.jpg",
        f"-map 0 -map 1 -c copy -disposition:1 {flag} {tag}",
        clip,
    )
    output = dehazed(clip, suffix)
    assert ffmpeg("-i", output, "-map 0:v:1 -c copy -f data -") == (parts / "cover.jpg").read_bytes()
    assert psnr(shown(track(output, 0)), lifted(shown(parts / "front.mp4"))) > 30
    assert tags_of(probe(output)["format"])["location"] == tags_of(probe(clip)["format"])["location"]


def test_attachments_are_kept_in_matroska_and_named_elsewhere(parts, tmp_path, caplog):
    source = tmp_path / "in.mkv"
    ffmpeg(
        "-i",
        parts / "front.mp4",
        "-c copy -attach",
        parts / "gps.srt",
        "-metadata:s:t mimetype=text/plain -metadata:s:t filename=gps.srt",
        source,
    )
    with av.open(str(dehazed(source, ".mkv"))) as container:
        assert [(file.name, file.data) for file in container.streams.attachments] == [
            ("gps.srt", CUES.encode())
        ]
    dehazed(source, ".mp4")
    assert "left out track 1 (attachment, gps.srt); a .mkv would keep that" in caplog.text


def test_subtitles_in_latin_1_are_converted(parts, tmp_path):
    source = tmp_path / "in.mkv"
    ffmpeg("-i", parts / "front.mp4", "-i", parts / "gps.srt", "-c copy -write_crc32 0", source)
    source.write_bytes(source.read_bytes().replace("1°N".encode(), b"12\xb0N").replace("ü".encode(), b"ue"))
    assert cues_of(dehazed(source, ".mp4"))[0][1] == "48.12°N 87 km/h\nZuerich"


def with_data(parts, path, codec):
    """A packet of telemetry beside every fifth frame."""
    with av.open(str(parts / "front.mp4")) as source, av.open(str(path), "w") as container:
        video = container.add_stream_from_template(source.streams.video[0])
        data = container.add_mux_stream(codec)
        data.time_base = Fraction(1, 1000)
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.stream = video
            container.mux(packet)
            if number % 5 == 0:
                fix = av.Packet(b"\x06\x0e\x2b\x34 position number %02d" % number)
                fix.stream, fix.time_base, fix.duration = data, Fraction(1, 1000), 200
                fix.pts = fix.dts = 40 * number
                container.mux(fix)
    return path


def data_of(path):
    with av.open(str(path)) as container:
        start = container.streams.video[0].start_time * container.streams.video[0].time_base
        return [(round(p.pts * p.time_base - start, 2), bytes(p)) for p in container.demux(data=0) if p.size]


@pytest.mark.parametrize(("kind", "suffix"), [("gpmd", ".mov"), ("camm", ".mp4"), ("mebx", ".mov")])
def test_a_data_track_keeps_its_bytes_times_and_type(parts, tmp_path, kind, suffix):
    source = with_data(parts, tmp_path / "in.mp4", "bin_data")
    source.write_bytes(source.read_bytes().replace(b"gpmd", kind.encode()))
    output = dehazed(source, suffix)
    assert len(data_of(source)) == 5
    assert data_of(output) == data_of(source)
    assert probe(output)["data"]["codec_tag_string"] == kind


def test_sonys_metadata_track_is_not_taken_for_a_timecode(parts, tmp_path):
    source = with_data(parts, tmp_path / "in.mp4", "bin_data")
    source.write_bytes(source.read_bytes().replace(b"gpmd", b"rtmd"))
    assert "timecode" in probe(source)["data"]["tags"]
    assert data_of(dehazed(source, ".mov")) == data_of(source)


def test_a_drones_klv_is_kept_in_a_transport_stream_and_named_elsewhere(parts, tmp_path, caplog):
    source = with_data(parts, tmp_path / "in.ts", "klv")
    output = dehazed(source, ".ts")
    assert (probe(output)["data"]["codec_name"], data_of(output)) == ("klv", data_of(source))
    dehazed(source, ".webm")
    assert "left out track 1 (data, klv); a .ts would keep that" in caplog.text


def test_teletext_stays_in_a_transport_stream(parts, tmp_path):
    source = with_data(parts, tmp_path / "in.ts", "dvb_teletext")
    output = dehazed(source, ".ts")
    assert probe(output)["subtitle"]["codec_name"] == "dvb_teletext"
    before, after = (ffmpeg("-i", path, "-map 0:s -c copy -f data -") for path in (source, output))
    assert b"position number 20" in before == after


def alpha_of(path):
    decoder = "-c:v libvpx-vp9" if path.suffix == ".webm" else ""
    return np.frombuffer(ffmpeg(decoder, "-i", path, "-pix_fmt rgba -f rawvideo -"), np.uint8)[3::4]


@pytest.mark.parametrize(
    ("name", "options", "suffix", "codec"),
    [
        ("in.mov", "-c:v qtrle", ".webm", None),
        ("in.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p", ".mkv", "ffv1"),
        ("in.mov", "-c:v prores_ks -pix_fmt yuva444p10le", ".mov", "prores_ks"),
    ],
)
def test_alpha_is_kept_by_what_the_message_names(tmp_path, caplog, name, options, suffix, codec):
    ramp = "-vf format=rgba,geq=r='r(X,Y)':g='g(X,Y)':b='b(X,Y)':a=2*X"
    source = record(tmp_path / name, f"{ramp} {options}", frames=3)
    kept = dehazed(source, suffix, encoding=EncoderSettings(codec))
    assert np.ptp(alpha_of(source)) > 180
    assert psnr(alpha_of(kept), alpha_of(source)) > 40
    assert "alpha" not in caplog.text.replace(str(tmp_path), "")
    dehazed(source, ".mp4")
    assert (
        "left out the alpha channel; a .webm, or a .mkv with `--codec ffv1`, would keep that" in caplog.text
    )
