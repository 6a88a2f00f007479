"""Telling what an array's or a tensor's axes are from its shape, without ever guessing."""

from functools import lru_cache
from typing import NamedTuple

from unhaze.base.errors import InputError
from unhaze.runtime.api.formats import YUV, Format

_ONE_PLANE = "format='gray', 'nv12' or 'i420'"


class Axes(NamedTuple):
    batched: bool
    channels: int | None  # which of a picture's axes holds them: 0, -1 or none


@lru_cache(maxsize=64)
def find_axes(shape: tuple[int, ...], format: Format, *, tensor: bool) -> Axes:
    """An array has its channels last. A tensor has them first, or last if that is its only reading."""
    thing = f"{'a tensor' if tensor else 'an array'} of shape {shape}"
    count = 3 if format in ("bgr", "rgb") else 1
    if not 2 <= len(shape) <= 4 or not all(shape[-3:]):
        raise InputError(f"{thing} is not a picture; {_expected(format, tensor)}")
    first, last = (len(shape) > 2 and shape[axis] == count for axis in (-3 % len(shape), -1))
    if tensor and first and last:
        raise InputError(
            f"{thing} could be channels first or channels last; give it as a NumPy array, channels last"
        )
    if last or (first and tensor):
        axes = Axes(len(shape) == 4, -1 if last else 0)
    elif count == 1 and len(shape) == 2:
        axes = Axes(False, None)
    elif count == 1 and len(shape) == 3 and not _looks_coloured(shape, tensor):
        axes = Axes(True, None)
    else:
        raise InputError(f"{thing} {_doubt(shape, format, first)}; {_expected(format, tensor)}")
    rows, columns = shape[-3:-1] if axes.channels == -1 else shape[-2:]
    if format in YUV and (rows % 3 or columns % 2):
        raise InputError(f"{thing} is not {format}, whose sides are even; {_expected(format, tensor)}")
    return axes


def _looks_coloured(shape: tuple[int, ...], tensor: bool) -> bool:
    return shape[-1] in (3, 4) or (tensor and shape[0] in (3, 4))


def _doubt(shape: tuple[int, ...], format: Format, channels_first: bool) -> str:
    if len(shape) == 2:
        return f"could be grey, NV12 or I420, so choose {_ONE_PLANE}, or use cv2.cvtColor"
    if format not in ("bgr", "rgb"):
        return "could be in colour, for format='bgr' or 'rgb', or a batch, which then needs a channel axis"
    if channels_first:
        return f"could be channels first, so move them last, or a batch with one plane, for {_ONE_PLANE}"
    if 4 in (shape[-1], shape[-3]):
        return "has four channels, so drop its alpha, as cv2.cvtColor does"
    return f"does not have three channels, so choose {_ONE_PLANE} if it has one"


def _expected(format: Format, tensor: bool) -> str:
    if format in YUV:
        shape = "height * 3 / 2, width"
    else:
        channels = 1 if format == "gray" else 3
        shape = f"{channels}, height, width" if tensor else "height, width" + ", 3" * (channels == 3)
    return f"format={format!r} takes ({shape}), or a batch of those"
