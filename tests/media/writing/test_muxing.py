import io

import av
import pytest

from unhaze.media.writing.muxing import StreamMuxer
from unhaze.media.writing.packets import Packet


@pytest.fixture(scope="module")
def picture():
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, "yuv420p"
    return b"".join(map(bytes, encoder.encode(av.VideoFrame(64, 48, "yuv420p")) + encoder.encode(None)))


@pytest.mark.parametrize("form", ["flv", "mpegts"])
@pytest.mark.parametrize("start", [0, 1, 270_000])
def test_a_stream_with_sound_can_start_at_any_keyframe(picture, form, start):
    packets = [Packet("h264", picture, start + 9000 * n, keyframe=True, channels=1) for n in range(5)]
    muxer = StreamMuxer(sent := io.BytesIO(), form, packets[0], {}, {})
    for packet in packets:
        muxer.write(packet)
    muxer.close()

    with av.open(io.BytesIO(sent.getvalue()), format=form) as received:
        kinds = [packet.stream.type for packet in received.demux() if packet.size]
    assert kinds.count("video") == 5
    assert "audio" in kinds
