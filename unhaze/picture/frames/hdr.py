"""HDR frames as a display shows them.

The networks and the haze measure know only standard range. To them the signal of a clear PQ or HLG picture,
with its raised shadows and pale colours, looks like fog.
"""

from functools import cache

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Floats, Frame, Plane, shrink, to_bgr, to_yuv

PQ, HLG = 16, 18  # transfers of ITU-T H.273
BT2020 = 9  # as primaries, and as a matrix
_PEAK_NITS = {PQ: 10_000, HLG: 1000}
_WHITE_NITS = 203  # the reference white of ITU-R BT.2408
_GAMMA = 2.4
# Where a picture is brighter than that, its white is raised until nine tenths of it are under this level.
_BRIGHT = 0.9
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_LEVELS = 65535


def is_hdr(frame: Frame) -> bool:
    return frame.colour.transfer in _PEAK_NITS


def as_displayed(picture: Floats, frame: Frame) -> Floats:
    """`picture`, which is `frame` shrunk to RGB (height, width, 3), in standard range and BT.709."""
    if not is_hdr(frame):
        return picture
    light = _light(picture.clip(0, 1), frame.colour.transfer)
    if frame.colour.primaries == BT2020:
        light = cv2.transform(light, _TO_BT709).clip(0, None)
    return (light ** (1 / _GAMMA) / white_of(frame)).clip(0, 1)


def white_of(frame: Frame) -> float:
    """The level, from 0 to 1 in `to_gamma`'s picture, that `as_displayed` shows as white."""
    transfer = frame.colour.transfer
    sparse = (plane[:: max(1, len(plane) // 64), :: max(1, plane.shape[1] // 64)] for plane in frame.planes)
    signal = np.percentile(shrink(frame.with_planes(*sparse), Size(16, 16)).max(axis=2), 90)
    bright = float(_light(signal, transfer)) ** (1 / _GAMMA) / _BRIGHT
    return min(1.0, max(bright, (_WHITE_NITS / _PEAK_NITS[transfer]) ** (1 / _GAMMA)))


def to_gamma(frame: Frame) -> Plane:
    """16-bit BGR on the curve of standard range, stretched up to the transfer's peak. Nothing is clipped."""
    bgr = to_bgr(frame)
    return _gamma_table(frame.colour.transfer, np.iinfo(bgr.dtype).max)[bgr]


def from_gamma(bgr: Plane, like: Frame) -> Frame:
    """The inverse of `to_gamma`, as YUV if `like` is."""
    frame = like.canonical().with_planes(_signal_table(like.colour.transfer, like.deep)[bgr])
    return frame.with_planes(*to_yuv(frame)) if like.is_yuv else frame


def _light(signal: Floats, transfer: int) -> Floats:
    """As a share of the peak, by ITU-R BT.2100. HLG's system gamma is taken for each channel alone."""
    if transfer == PQ:
        root = signal ** (32 / 2523)
        return (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal * signal / 3, upper) ** 1.2


@cache
def _gamma_table(transfer: int, peak: int) -> Plane:
    levels = _light(np.linspace(0, 1, peak + 1), transfer).clip(0, 1) ** (1 / _GAMMA)
    return (levels * _LEVELS).round().astype(np.uint16)


@cache
def _signal_table(transfer: int, deep: bool) -> Plane:
    signal = np.searchsorted(_gamma_table(transfer, _LEVELS), np.arange(_LEVELS + 1))
    return signal.astype(np.uint16) if deep else (signal / 257).round().astype(np.uint8)
