"""GPS and other boxes that FFmpeg does not see."""

import struct
from pathlib import Path

import pytest

from tests.media.samples import FIXES, box, dashcam
from tests.runtime.player import probe, record


def fixes_in(name):
    """As a dashcam's player finds them: through their list."""
    data = Path(name).read_bytes()
    at = data.index(b"gps \0\0\1\1") + 8
    assert at < data.rindex(b"udta")
    count = int.from_bytes(data[at : at + 4], "big")
    places = struct.iter_unpack(">II", data[at + 4 : at + 4 + 8 * count])
    return [data[start + 12 : start + length] for start, length in places]


@pytest.mark.parametrize(("listed", "suffix"), [(True, ".mp4"), (False, ".mov")])
def test_gps_blocks_are_kept_and_listed_once_also_in_a_second_pass(unhaze, listed, suffix):
    dashcam(Path("in.mp4"), listed=listed)
    for source, output in (("in.mp4", f"a{suffix}"), (f"a{suffix}", "b.mp4")):
        result = unhaze("stream", source, "-o", output)
        assert (result.status, "left out" in result.err) == (0, False)
        assert fixes_in(output) == FIXES
        assert Path(output).read_bytes().count(b"GPRMC") == len(FIXES)
        assert len(probe(Path(output))["times"]) == 3


def test_other_makers_boxes_are_kept_or_named(unhaze):
    user, trailer = box(b"GPMF", b"a camera's settings"), b"\x99\x01 a trailer that is read from its end"
    outer = box(b"gps0", b"fixes") + box(b"free", box(b"gps ", b"more fixes"))
    dashcam(Path("in.mp4"), user=user, outer=outer + box(b"free", bytes(64)) + trailer)
    assert unhaze("stream", "in.mp4", "-o", "out.mp4").status == 0
    assert user in Path("out.mp4").read_bytes()
    assert Path("out.mp4").read_bytes().endswith(outer + trailer)
    for output in ("out.mkv", "%d.png"):
        assert "(GPS, GPMF, a trailer); a .mp4 or .mov" in unhaze("stream", "in.mp4", "-o", output).err


def test_an_ordinary_file_has_none(unhaze):
    path = record(
        Path("in.mov"), "-pix_fmt yuv420p -metadata title=Fog -metadata location=+51.5-000.1/", frames=2
    )
    path.write_bytes(path.read_bytes() + bytes(1000))
    assert "left out" not in unhaze("stream", path, "-o", "out.mkv").err
