"""Shrink, fit and apply in NumPy and OpenCV: what the CPU's and the GPU's kernels are tested against."""

import cv2
import numpy as np
from numpy.typing import NDArray

from unhaze.base.info import Size
from unhaze.picture.frames.frame import Floats, Frame, Layout, Plane, shrink
from unhaze.runtime.dehaze.maps import Maps, clip_output


class ReferenceSteps:
    """Pictures are RGB in [0, 1], (3, height, width). It runs where the vector kernels are missing."""

    def shrink(self, frame: Frame, size: Size) -> Floats:
        """The frame's area averages."""
        return shrink(frame, size).transpose(2, 0, 1)

    def fit(self, hazy: Floats, output: Floats, radius: int, eps: float) -> Maps:
        """Maps from the network's input to its output."""
        return fit(hazy.transpose(1, 2, 0), output.transpose(1, 2, 0), radius, eps)

    def apply(self, maps: Maps, frame: Frame) -> Frame:
        """A new frame: `frame` with the maps enlarged bilinearly and applied."""
        return _apply_yuv(maps, frame) if frame.is_yuv else _apply_packed(maps, frame)


def fit(hazy: Floats, output: Floats, radius: int, eps: float) -> Maps:
    """A guided filter from the network's input to its output, (height, width, 3), pulled towards gain 1."""

    def box(image: Floats) -> Floats:
        return cv2.blur(image, (2 * radius + 1, 2 * radius + 1), borderType=cv2.BORDER_REPLICATE)

    clear = clip_output(output)
    mean_hazy, mean_clear = box(hazy), box(clear)
    covariance = box(hazy * clear) - mean_hazy * mean_clear
    variance = box(hazy * hazy) - mean_hazy * mean_hazy
    gain = (covariance + eps) / (variance + eps)
    return Maps(box(gain), box(mean_clear - gain * mean_hazy))


def _apply_packed(maps: Maps, frame: Frame) -> Frame:
    order = slice(None, None, 1 if frame.rgb else -1)
    gain, offset = (_enlarge(part[..., order], frame.size) for part in (maps.gain, frame.peak * maps.offset))
    return frame.with_planes(_levels(gain * frame.planes[0] + offset, frame))


def _apply_yuv(maps: Maps, frame: Frame) -> Frame:
    """The same with no trip through RGB.

    A gain and an offset for each of R, G and B are an affine map of (Y, U, V). Only luma's own gain is
    applied at full size; the other eleven terms vary no faster than chroma and are applied at its size.
    Colours that leave the RGB cube are kept, since a player clips them just as the RGB path does.
    """
    y, u, v = frame.canonical().planes
    half = Size(*u.shape[::-1])

    def affine(terms: Floats, *planes: Plane) -> Floats:
        products = (_enlarge(term, half) * plane for term, plane in zip(terms[:-1], planes, strict=True))
        return sum(products, _enlarge(terms[-1], half))

    luma_terms, *chroma_terms = _yuv_terms(maps, frame.rgb_to_yuv)
    small_y = cv2.resize(y, half, interpolation=cv2.INTER_AREA)
    chroma = [_levels(affine(terms, small_y, u, v), frame) for terms in chroma_terms]
    luma = _enlarge(luma_terms[0], frame.size) * y + _enlarge(affine(luma_terms[1:], u, v), frame.size)
    return frame.with_planes(
        _levels(luma, frame), *([np.dstack(chroma)] if frame.layout == Layout.NV12 else chroma)
    )


def _yuv_terms(maps: Maps, rgb_to_yuv: NDArray[np.float64]) -> Floats:
    """The maps as (3, 4, height, width): what Y, U, V and 1 add to each of the new Y, U and V."""
    forward, back = rgb_to_yuv[:3, :3], np.linalg.inv(rgb_to_yuv)[:3]
    per_gain = np.einsum("ic,cj->ijc", forward, back).astype(np.float32)
    terms = np.einsum("ijc,chw->ijhw", per_gain, np.ascontiguousarray(maps.gain.transpose(2, 0, 1)))
    terms[:, 3] += cv2.transform(maps.offset, rgb_to_yuv[:3]).transpose(2, 0, 1)
    return terms


def _enlarge(image: Floats, size: Size) -> Floats:
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def _levels(values: Floats, like: Frame) -> Plane:
    return values.clip(0, like.peak).round().astype(like.planes[0].dtype)
