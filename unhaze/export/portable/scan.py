"""The selective scan in chunks. Only products of decays appear, so nothing can overflow."""

import numpy as np
from onnx_graphsurgeon import Constant, Tensor

from unhaze.export.surgery import Builder

# Steps within a chunk are unrolled, and all chunks advance together.
CHUNK = 8


def selective_scan(
    build: Builder,
    x: Tensor,
    delta: Tensor,
    a: Constant,
    b: Tensor,
    c: Tensor,
    d: Constant,
    delta_bias: Constant,
) -> Tensor:
    batch, height, width, channels = x.shape
    directions, _, states = a.shape
    length = height * width
    pixels = np.arange(length)
    by_columns = pixels.reshape(height, width).T.flatten()
    paths = np.stack((pixels, pixels[::-1], by_columns, by_columns[::-1]))[:directions]
    direction = np.arange(directions)[:, None]

    def in_scan_order(picture: Tensor, *step_shape: int) -> Tensor:
        """From (B, H, W, K, ...) to (B, K, L, *step_shape)."""
        rows = build.reshape(picture, batch, length * directions, *step_shape)
        return build("Gather", rows, paths * directions + direction, axis=1)

    step = _softplus(build, build("Add", delta, delta_bias))
    scaled = build("Mul", step, build("Unsqueeze", x, [3]))
    rates = a.values.transpose(0, 2, 1)[:, None]
    decay = build("Exp", build("Mul", in_scan_order(step, 1, channels), rates))
    drive = build("Mul", in_scan_order(scaled, 1, channels), in_scan_order(b, states, 1))

    shape = (batch * directions, length, states * channels)
    hidden = _recurrence(build, build.reshape(decay, *shape), build.reshape(drive, *shape), shape)
    hidden = build.reshape(hidden, batch, directions, length, states, channels)
    y = build("ReduceSum", build("Mul", hidden, in_scan_order(c, states, 1)), [3], keepdims=0)

    indices = (np.argsort(paths) + direction * length).reshape(directions, height, width)
    y = build("Gather", build.reshape(y, batch, -1, channels), indices, axis=1)
    return build("Add", build("ReduceSum", y, [1], keepdims=0), build("Mul", x, d.values.sum(0)))


def _softplus(build: Builder, x: Tensor) -> Tensor:
    """Softplus is defined as log(1 + exp(x)), which a runtime may take literally and overflow."""
    return build("Add", build("Relu", x), build("Softplus", build("Neg", build("Abs", x))))


def _recurrence(build: Builder, decay: Tensor, drive: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """h_t = decay_t·h_(t−1) + drive_t from h = 0, along the middle axis."""
    groups, length, width = shape
    if length == 1:
        return drive
    chunk = min(length, CHUNK)
    padding = -length % chunk
    count = (length + padding) // chunk
    decays, drives = (
        build.split(build.reshape(build.pad_end(x, padding), groups, count, -1), chunk, axis=2)
        for x in (decay, drive)
    )

    def advance(first: Tensor) -> list[Tensor]:
        states = [first]
        for factor, term in zip(decays[1:], drives[1:], strict=True):
            states.append(build("Add", build("Mul", factor, states[-1]), term))
        return states

    states = advance(drives[0])
    if count > 1:
        through = decays[0]
        for factor in decays[1:]:
            through = build("Mul", through, factor)
        ends = _recurrence(build, through, states[-1], (groups, count, width))
        starts = build("Pad", build.drop_end(ends, 1), [0, 1, 0, 0, 0, 0])
        states = advance(build("Add", build("Mul", decays[0], starts), drives[0]))
    return build.drop_end(build.reshape(build("Concat", *states, axis=2), groups, -1, width), padding)
