"""A camera that switches between colour and infrared grey, through the encoder."""

from fractions import Fraction

import av
import numpy as np

from tests.runtime.fakes import scene, yuv_frame
from unhaze.media.writing.encoding import EncoderSettings, VideoEncoder


def test_grey_frames_keep_no_trace_of_the_colour_before_them(tmp_path):
    grey = scene()[..., 1:2].repeat(3, axis=2)
    frames = [
        yuv_frame(picture, index / 25)
        for index, picture in enumerate([grey + np.uint8([12, 0, 5])] * 5 + [grey] * 5)
    ]
    with av.open(tmp_path / "out.mp4", "w") as container:
        encoder = VideoEncoder(container, frames[0], Fraction(25), EncoderSettings("libx264"))
        for frame in (*frames, None):
            encoder.write(frame)
    with av.open(tmp_path / "out.mp4") as container:
        decoded = list(container.decode())
    assert [index for index, frame in enumerate(decoded) if frame.key_frame] == [0, 5]
    assert all((frame.to_ndarray()[frame.height :] == 128).all() for frame in decoded[5:])
