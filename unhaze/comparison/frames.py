"""What a whole-frame build should give: the picture path, around the network in PyTorch."""

from typing import TYPE_CHECKING

import numpy as np

from unhaze.base.info import ModelInfo
from unhaze.export.ports import from_port, to_port
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.backends.base import Backend, Images
from unhaze.runtime.dehaze.factory import create_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer

if TYPE_CHECKING:
    from unhaze.comparison.reference import Reference


def expected_frame(reference: "Reference", info: ModelInfo, hazy: Images) -> tuple[Images, float]:
    """The picture, rounded only if the build rounds its own, and its haze. `info` is the build's."""
    assert info.graph
    clear, haze = _picture_path(reference, info, hazy)
    if np.isnan(haze):
        return np.full_like(hazy, np.nan), haze
    return from_port(to_port(clear, info.graph), info.graph), haze


def _picture_path(reference: "Reference", info: ModelInfo, rgb: Images) -> tuple[Images, float]:
    """One (1, 3, H, W) picture on its own, unrounded. The haze is NaN where the network's output is."""

    class Network(Backend):
        name = "torch"

        def infer(self, images: Images) -> Images:
            return reference.infer(images)

        def close(self) -> None:
            """It holds nothing of its own."""

    assert info.graph
    network = Network()
    network.info = info.model_copy(update={"graph": info.graph.model_copy(update={"frame": None})})
    dehazer = StreamDehazer(create_corrector(network))
    # Rounding to 16 bits is 107 dB down, far under any tolerance.
    levels = (65535 * rgb[0, ::-1].transpose(1, 2, 0)).round().astype(np.uint16, order="C")
    (clear,) = dehazer.process(Frame((levels,))).planes
    picture = (clear / 65535).astype(np.float32).transpose(2, 0, 1)[None, ::-1]
    return picture, np.nan if dehazer.bad_estimates else dehazer.haze
