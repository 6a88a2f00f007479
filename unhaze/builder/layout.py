"""What `--size`, `--mode`, `--io` and `--working-size` ask of a model: the network alone, or whole frames."""

from typing import NamedTuple

from unhaze.base.catalog import UNTRAINED_USAGE, ModelFile, read_weights_info
from unhaze.base.errors import InputError
from unhaze.base.info import FrameInfo, Io, Mode, Size
from unhaze.export.graphs import check_pixels, read_graph, read_info


class Layout(NamedTuple):
    network_size: Size | None  # None: the model's own
    frame: FrameInfo | None  # None: the network alone
    mode: Mode


def choose_layout(
    found: ModelFile,
    size: Size | None,
    mode: Mode | None,
    io: Io | None,
    working_size: Size | None,
    batch: int | None,
) -> Layout:
    """None keeps what the model has."""
    usage, built = read_weights_info(found.weights).usage if found.weights else UNTRAINED_USAGE, None
    if found.graph and not found.weights:
        info = read_info(read_graph(found.graph))
        usage, built = info.usage, info.graph
    if built and built.frame:
        size, io = size or built.frame.size, io or built.frame.io
    if size is None and (mode or io):
        raise InputError("`--mode` and `--io` are for whole frames; add their size, as in `--size 1920x1080`")

    # A network that was trained for every pixel takes whole frames by itself.
    frame = (
        FrameInfo(size=size, io=io or "float32") if size and (mode or io or usage.mode == "guided") else None
    )
    usage.check_mode(mode, found.name)
    mode = mode or usage.mode
    if size:
        check_pixels(size, batch or (built.batch if built else 1))
    if size and mode == "native":
        if working_size not in (None, size):
            raise InputError("in native mode the network runs at `--size`; leave out `--working-size`")
        return Layout(size, frame, mode)
    if mode == "guided":
        usage.warn_if_smeared(working_size or (built.size if built else usage.working_size))
    return Layout(working_size, frame, mode)
