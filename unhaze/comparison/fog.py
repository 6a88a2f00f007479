"""Fog drawn on a clear frame, which a whole-frame build would otherwise hand back untouched."""

import numpy as np

from unhaze.picture.frames.frame import Frame
from unhaze.runtime.backends.base import Images

# The share of the scene's light that gets through, half way up the picture. Thinnest first.
TRANSMISSIONS = (0.6, 0.35)
AIRLIGHT = 0.8
_BAR = 8 / 255


def fogged(picture: Images, transmission: float) -> Frame:
    """From (1, 3, H, W). The fog thickens towards the top, and black bars stay black."""
    rgb = picture[0].transpose(1, 2, 0)
    through = transmission * np.linspace(0.7, 1.3, len(rgb), dtype=np.float32)[:, None, None]
    lit = rgb.max(axis=2, keepdims=True) > _BAR
    inside = lit.any(axis=0, keepdims=True) & lit.any(axis=1, keepdims=True)
    foggy = np.where(inside, rgb * through + AIRLIGHT * (1 - through), rgb)
    return Frame(((255 * foggy).round().astype(np.uint8, order="C"),), rgb=True)
