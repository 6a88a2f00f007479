"""What a whole-frame graph should give: the picture path of `unhaze image`, around the network in PyTorch."""

from typing import TYPE_CHECKING

import numpy as np

from unhaze.base.info import ModelInfo
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.backends.base import Backend, Images
from unhaze.runtime.dehaze.factory import create_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer

if TYPE_CHECKING:
    from unhaze.comparison.reference import Reference


class FrameReference(Backend):
    """`info` is the graph's, which says how its network is run."""

    name = "torch"

    def __init__(self, reference: "Reference", info: ModelInfo) -> None:
        assert info.graph
        self.info = info.model_copy(update={"graph": info.graph.model_copy(update={"frame": None})})
        self._reference = reference

    def infer(self, images: Images) -> Images:
        return self._reference.infer(images)

    def dehaze(self, image: Images) -> tuple[Images, Images]:
        """As `GraphBackend.dehaze`, for one picture of 8 bits."""
        dehazer = StreamDehazer(create_corrector(self))
        levels = (255 * image[0].transpose(1, 2, 0)).round().astype(np.uint8, order="C")
        (clear,) = dehazer.process(Frame((levels,), rgb=True)).planes
        picture = clear.transpose(2, 0, 1)[None].astype(np.float32)
        picture /= np.nan if dehazer.bad_estimates else 255
        return picture, np.full((1, 1, 1, 1), dehazer.haze, np.float32)

    def close(self) -> None:
        """It holds nothing of its own."""
