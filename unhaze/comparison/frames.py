"""What a whole-frame build should give: the picture path, around the network in PyTorch."""

from typing import TYPE_CHECKING

import numpy as np

from unhaze.base.info import ModelInfo
from unhaze.export.ports import from_port, to_port
from unhaze.picture.steps import dehaze_alone
from unhaze.runtime.backends.base import Images

if TYPE_CHECKING:
    from unhaze.comparison.reference import Reference


def expected_frame(reference: "Reference", info: ModelInfo, hazy: Images) -> tuple[Images, float]:
    """The picture, rounded only if the build rounds its own, and its haze. `info` is the build's."""
    assert info.graph
    clear, haze = dehaze_alone(hazy, reference.maps if info.runs_on_maps else reference.infer, info)
    if np.isnan(haze):
        return np.full_like(hazy, np.nan), np.nan
    return from_port(to_port(clear, info.graph), info.graph), haze.item()
