"""What a graph or an engine takes and gives. Needs no `onnx`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unhaze.base.info import GraphInfo
from unhaze.picture.maps import CELL_CHANNELS

INPUT, OUTPUT, MAPS, HAZE = "hazy", "clear", "maps", "haze"
# In a whole-frame graph: the scope of the nodes around the network, and the network's own ports.
FRAME_SCOPE = "frame"
INNER = {name: f"network/{name}" for name in (INPUT, OUTPUT, MAPS)}
# The metadata key of a graph that has our CPU operators.
FUSED_KEY = "unhaze.fused"


class Port(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]


def ports(graph: GraphInfo) -> dict[str, Port]:
    """The input, and then the outputs."""
    (width, height), floats = graph.input_size, np.dtype(np.float32)
    picture = Port(floats, (graph.batch, 3, height, width))
    if _has_bytes(graph):
        picture = Port(np.dtype(np.uint8), (graph.batch, height, width, 3))
    found = {INPUT: picture, OUTPUT: picture}
    if graph.frame:
        return found | {HAZE: Port(floats, (graph.batch, 1))}
    if graph.cells:
        return found | {
            MAPS: Port(floats, (graph.batch, CELL_CHANNELS, graph.cells.height, graph.cells.width))
        }
    return found


def to_port(images: NDArray[np.float32], graph: GraphInfo) -> NDArray:
    """RGB in [0, 1], (N, 3, H, W), as the graph takes it."""
    if not _has_bytes(graph):
        return images
    return (255 * images).round().transpose(0, 2, 3, 1).astype(np.uint8, order="C")


def from_port(pictures: NDArray, graph: GraphInfo) -> NDArray[np.float32]:
    """The reverse of `to_port`."""
    return pictures.transpose(0, 3, 1, 2) / np.float32(255) if _has_bytes(graph) else pictures


def _has_bytes(graph: GraphInfo) -> bool:
    return graph.frame is not None and graph.frame.io == "uint8"
