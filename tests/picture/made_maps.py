"""Maps like the airlight head's, with no network."""

import numpy as np

from unhaze.picture.maps import from_cells


def airlight_maps(width, height, strongest=3, pivot=0.6, tone=0.5):
    """The gains of colour and of luma both reach `strongest`, and stretch the picture about `pivot` or so."""
    rng = np.random.default_rng(width)
    gain, whole = strongest * rng.uniform(0, 1, (2, 1, height, width))
    gain[..., -1, -1] = whole[..., -1, 0] = strongest
    offset = -whole * pivot + gain * rng.uniform(-0.02, 0.02, (3, height, width))
    constants = np.full((2, height, width), tone)
    return from_cells(np.float32([np.concatenate([gain, offset, whole - gain, constants])]))
