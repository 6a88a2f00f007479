"""Properties of the parsers that we wrote, on any bytes and on real files with a few bytes changed."""

import io
import struct
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.media.samples import box, dashcam
from tests.runtime.fakes import scene
from tests.runtime.player import record
from unhaze.base.errors import InputError
from unhaze.media.containers import matroska, mp4
from unhaze.media.containers.patterns import find_pattern
from unhaze.media.containers.private import find_private
from unhaze.media.reading.bitstream import RawStream, has_wiped_sector
from unhaze.media.reading.damage import sizes_add_up
from unhaze.media.stills import encode_pages, read_pages

CHANGES = st.lists(st.tuples(st.integers(0, 1 << 16), st.binary(min_size=1, max_size=4)), max_size=4)


def changed(data, changes):
    data = bytearray(data)
    for place, new in changes:
        data[place % len(data) : place % len(data) + len(new)] = new
    return bytes(data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parsers")
    dashcam(folder / "a.mp4", user=box(b"GPMF", b"settings"), outer=box(b"gps0", b"fixes"))
    record(folder / "a.mkv", frames=3)
    record(folder / "a.h264", frames=3)
    picture, exif = Image.fromarray(scene(8, 8)), Image.Exif()
    exif.update({271: "Maker", 274: 6})
    for suffix in ("jpg", "png", "tif", "webp"):
        pages = {} if suffix == "jpg" else {"save_all": True, "append_images": [picture.rotate(90)]}
        picture.save(folder / f"a.{suffix}", exif=exif, dpi=(72, 72), **pages)
    return folder


@given(st.lists(st.tuples(st.sampled_from([b"moov", b"gps ", b"\xa9xyz"]), st.binary())), st.data())
def test_boxes_are_found_as_they_were_written_up_to_any_cut(boxes, data):
    stored = b"".join(box(*one) for one in boxes)
    cut = data.draw(st.integers(0, len(stored)))
    whole = sum(np.cumsum([8 + len(body) for _, body in boxes]) <= cut)
    assert list(mp4.children(stored[:cut])) == boxes[:whole]


@settings(max_examples=100)
@given(changes=CHANGES)
def test_what_is_copied_from_any_mp4_lies_in_it_and_is_no_larger(folder, changes):
    stored = changed((folder / "a.mp4").read_bytes(), changes)
    assert all(a.end == b.start for a, b in pairwise(mp4.walk(io.BytesIO(stored))))
    private = find_private(io.BytesIO(stored), None)
    for places in (private.fixes, private.outer):
        assert all(place.stop <= len(stored) for place in places)
        assert sum(map(len, places)) <= len(stored)


def test_a_list_that_names_the_same_bytes_again_and_again_is_not_followed():
    entries = b"".join(struct.pack(">II", 1, 8000 - number) for number in range(1000))
    stored = box(b"moov", box(b"gps ", bytes(8) + entries))
    assert sum(map(len, find_private(io.BytesIO(stored), None).fixes)) <= len(stored)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@given(share=st.floats(0, 0.97))
def test_no_cut_file_is_called_whole(folder, name, share):
    stored = (folder / name).read_bytes()
    (cut := folder / "cut").write_bytes(stored[: int(len(stored) * share)])
    assert sizes_add_up(folder / name)
    assert not sizes_add_up(cut)


@given(changes=CHANGES, step=st.integers(1, 500))
def test_any_matroska_stream_is_followed_alike_however_it_is_split(folder, changes, step):
    stored = changed((folder / "a.mkv").read_bytes(), changes)
    at_once, in_parts = matroska.ElementTracker(), matroska.ElementTracker()
    at_once.add(stored)
    for start in range(0, len(stored), step):
        in_parts.add(stored[start : start + step])
    assert in_parts.within_an_element == at_once.within_an_element


@given(changes=CHANGES)
def test_a_keyframe_or_a_unit_without_zeros_shows_no_damage(folder, changes):
    stored, stream = changed((folder / "a.h264").read_bytes(), changes), RawStream("h264")
    for _ in range(2):
        stream.add(stored, keyframe=True)
    assert not stream.has_gap
    assert not has_wiped_sector(stored)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@settings(max_examples=60)
@given(changes=CHANGES)
def test_any_picture_is_refused_by_name_or_can_be_written_and_read_again(folder, name, changes):
    (path := folder / f"changed-{name}").write_bytes(changed((folder / name).read_bytes(), changes))
    pages = []
    with suppress(InputError):
        pages = list(read_pages(path))
    if pages:
        with path.open("w+b") as file:
            encode_pages(pages, path, file)
        assert [page.frame.size for page in read_pages(path)] == [page.frame.size for page in pages]


@given(st.text("a%0d.", max_size=6), st.integers(0, 12), st.integers(0, 10**6))
def test_a_pattern_names_its_frames_as_printf_does(before, digits, number):
    text = f"x{before.replace('%', '%%')}%0{digits % 10}d.png"
    assert find_pattern(text).path(number).name == text % number
