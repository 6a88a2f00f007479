"""A frame's way into the encoder."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.runtime.fakes import scene, yuv_frame
from unhaze.media.writing.encoding import EncoderSettings, VideoEncoder
from unhaze.picture.frames.frame import as_block


def encoded(frame):
    with av.open(file := io.BytesIO(), "w", "h264") as container:
        encoder = VideoEncoder(container, frame, Fraction(25), EncoderSettings("libx264"))
        encoder.write(frame)
        encoder.write(None)
    return file.getvalue()


@pytest.mark.parametrize("size", [(96, 64), (90, 62)])
def test_a_frame_in_one_block_is_encoded_as_its_copy_is(size):
    apart = yuv_frame(scene(*size), 0)
    block = np.concatenate([plane.ravel() for plane in apart.planes])
    y, u, v = (joined := apart.in_block(block)).planes
    assert as_block(joined.planes) is block
    assert as_block(apart.empty_like().planes).ctypes.data % 64 == 0
    assert encoded(joined) == encoded(apart)
    for other in (apart.planes, (y, v, u), (y[::-1], u, v), (y, u, v.copy()), (y[2:], u[1:], v[1:])):
        assert as_block(other) is None
