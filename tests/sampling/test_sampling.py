import itertools
import re

import av
import cv2
import numpy as np
import pytest

from tests.runtime.fakes import psnr, scene
from tests.runtime.player import H264, record, shown
from unhaze.base.errors import InputError
from unhaze.picture.frames.frame import Frame, to_bgr
from unhaze.runtime.live.sources import feed
from unhaze.sampling import plan_samples, sample_frames


@pytest.mark.parametrize(
    ("name", "gop", "expected"),
    [
        ("a.mp4", 250, [10, 30, 50]),
        ("a.mp4", 7, [7, 28, 49]),
        ("a.ts", 7, [7, 28, 49]),
        ("a.h264", 7, [7, 28, 49]),
    ],
)
def test_a_video_is_sampled_evenly_at_keyframes_if_they_are_near(tmp_path, name, gop, expected):
    video = record(tmp_path / name, f"{H264} -g {gop} -sc_threshold 0", frames=60)
    samples, frames = list(sample_frames([video], 3)), shown(video)
    assert [sample.index for sample in samples] == expected
    for sample in samples:
        assert np.argmax([psnr(to_bgr(sample.frame), frame) for frame in frames]) == sample.index


def test_what_one_source_lacks_the_others_give(tmp_path):
    cv2.imwrite(str(tmp_path / "still.PNG"), scene())
    (tmp_path / "notes.txt").write_text("stray")
    video = record(tmp_path / "short.mp4", frames=3)
    sources = [sample.source for sample in sample_frames([tmp_path, "demo"], 8)]
    assert sources == [str(tmp_path / "still.PNG")] + [str(video)] * 3 + ["demo"] * 4
    assert len(list(sample_frames([str(tmp_path)], 100))) == 4


def test_every_named_source_gives_a_frame_and_a_folder_of_stills_is_one_source(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(9)]
    for path in paths:
        cv2.imwrite(str(path), scene())
    assert [sample.source for sample in sample_frames(paths, 3)] == [str(path) for path in paths]
    assert [sample.source for sample in sample_frames([tmp_path], 3)] == [str(paths[n]) for n in (1, 4, 7)]
    videos = [record(tmp_path / name, frames=3) for name in ("a.mp4", "b.mp4")]
    assert [sample.source for sample in sample_frames([tmp_path], 1)] == list(map(str, [paths[4], *videos]))


@pytest.mark.parametrize(("name", "options"), [("a.mp4", "-movflags faststart"), ("a.mkv", "")])
def test_a_cut_off_video_is_sampled_as_far_as_it_plays_and_is_named(tmp_path, caplog, name, options):
    video = record(tmp_path / name, f"{H264} -g 5 {options}", frames=100)
    ((source, share),) = plan_samples([video], 4)
    assert (len(list(source.sample(share))), source.frames, source.damage) == (4, 100, None)
    assert not caplog.records

    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    ((source, share),) = plan_samples([video], 4)
    assert len(list(source.sample(share))) == 4
    assert 30 < source.frames < 60
    assert re.fullmatch(r"is cut off at [12]\.\d s of 4\.0 s", source.damage)
    assert f"{video}: {source.damage}" in caplog.text


def test_frames_that_cannot_be_decoded_are_not_skipped_in_silence(tmp_path, caplog):
    video = record(tmp_path / "a.mp4", f"{H264} -g 1", frames=10)
    with av.open(video) as container:
        spans = [(packet.pos, packet.size) for packet in container.demux() if packet.size]

    def erase(spans):
        with video.open("r+b") as file:
            for start, size in spans:
                file.seek(start)
                file.write(b"\xff" * size)

    erase(spans[5:])
    assert [sample.index for sample in sample_frames([video], 2)] == [2]
    assert f"{video}: is damaged" in caplog.text
    erase(spans[1:])
    with pytest.raises(InputError, match=r"a\.mp4: gave no frame"):
        list(sample_frames(["demo", video], 4))


def test_a_camera_is_sampled_over_time_and_then_released(monkeypatch):
    released = []

    def camera_frames(_):
        try:
            yield from (Frame((scene(),), time=index / 8) for index in itertools.count())
        finally:
            released.append(True)

    monkeypatch.setattr(feed, "camera_frames", camera_frames)
    samples = list(sample_frames(["rtsp://user:secret@camera.invalid/live"], 4))
    assert [sample.index for sample in samples] == [0, 20, 40, 60]
    assert "secret" not in samples[0].source
    assert released


def test_a_bad_source_is_named_before_any_frame(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        next(sample_frames(["demo", tmp_path / "missing.png"], 4))
    with pytest.raises(InputError, match="no pictures or videos"):
        next(sample_frames(["demo", tmp_path], 4))
