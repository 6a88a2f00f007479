"""A graph's `hazy` as the picture's steps take it, and their result as its `clear`."""

import math
from functools import cached_property

import numpy as np
import onnx

from unhaze.base.info import FrameInfo, Size
from unhaze.builder.strips import corrected_whole, strips
from unhaze.builder.values import GraphArrays, Value
from unhaze.export.ports import nv12_like
from unhaze.picture.apply import enlarged
from unhaze.picture.arrays import Array, Window, size_of
from unhaze.picture.colour import LUMA
from unhaze.picture.denoise import Denoiser, NoiseFilter
from unhaze.picture.formula import Line, Terms, terms_of
from unhaze.picture.pixels import Pixels, centres, sample_grid
from unhaze.picture.smoothing import Effect
from unhaze.picture.yuv import Yuv, YuvPixels

# Of a vector of floats, which a matrix product fills from its columns.
LANES = 8


def pixels_of(hazy: Value, frame: FrameInfo) -> Pixels:
    """`finished` gives floats for a cast to `clear`, since TensorRT has uint8 only at a graph's edges."""
    if frame.io == "float32":
        # A NaN would stay in the state for ever.
        return _Floats(hazy.xp.where(abs(hazy) < math.inf, hazy, 0) if frame.state else hazy)
    levels = hazy.cast(onnx.TensorProto.FLOAT)
    return _Bytes(levels) if frame.io == "uint8" else _Nv12(levels, frame)


class _Floats(Pixels):
    xp: GraphArrays
    _white = 1  # in the strips

    def apply(self, effect: Effect, window: Window, covered: Value, filter: NoiseFilter | None) -> Value:
        terms = terms_of(effect.maps, effect.strength, white=self._white)

        def corrected(rows: slice, window: Window) -> Value:
            rgb = self._strip(rows)
            line = self._line(enlarged(terms, rgb, window), rgb)
            return line.scaled(~covered[:, :, rows]).result(rgb)

        parts = [corrected(*strip) for strip in strips(covered, window)]
        if filter is None:
            return self._joined(parts)
        result = self.xp.clip(self.xp.concat(parts, 2) * (1 / self._white), 0, 1)
        held = filter(Denoiser(), result, self.size)
        return self._joined([(held + (result - held) * covered) * self._white])

    def finished(self, result: Array) -> Value:
        return result

    def _strip(self, rows: slice) -> Value:
        return self.rgb[:, :, rows]

    def _line(self, terms: Terms, rgb: Value) -> Line:
        return terms.line(rgb)

    def _joined(self, parts: list[Value]) -> Value:
        return self.xp.concat([self.xp.clip(part, 0, 1) for part in parts], 2)


class _Bytes(_Floats):
    """From (batch, height, width, 3). To part the channels is slow, so it is done as late as can be."""

    _white = 255

    def __init__(self, levels: Value) -> None:
        self._levels, self.xp, self.size = levels, levels.xp, Size(levels.shape[2], levels.shape[1])

    @cached_property
    def rgb(self) -> Value:
        return self._as_rgb(self._levels)

    @cached_property
    def samples(self) -> Value:
        columns, rows = map(centres, sample_grid(self.size), self.size)
        return self._as_rgb(self.xp.take(self.xp.take(self._levels, rows, 1), columns, 2))

    def luma(self) -> Value:
        xp, (batch, height, width, _) = self.xp, self._levels.shape
        if not xp.in_strips(self._levels):
            return super().luma()
        each = math.gcd(width, LANES)
        sums = self._in_groups(np.kron(np.eye(each), np.array(LUMA)[:, None] / 255))
        return xp.reshape(sums, (batch, 1, height, width))

    def averages(self, size: Size, window: Window) -> Value:
        xp, (batch, height, width, _) = self.xp, self._levels.shape
        lines = xp.reshape(self._levels, (batch, 1, height, width * 3))
        fewer = xp.shrink_rows(lines, size.height, window.top, window.bottom)
        columns = xp.reshape(xp.permute_dims(fewer, (0, 1, 3, 2)), (batch, 1, width, 3 * size.height))
        cells = xp.shrink_rows(columns, size.width, window.left, window.right)
        cells = xp.permute_dims(xp.reshape(cells, (batch, size.width, 3, size.height)), (0, 2, 3, 1))
        if xp.in_strips(self._levels) and width % size.width == 0:
            has_bars = xp.asarray(window.right - window.left) < width
            cells = xp.either(has_bars, cells, self._by_columns(size, window))
        return cells * (1 / 255)

    def apply(self, effect: Effect, window: Window, covered: Value, filter: NoiseFilter | None) -> Value:
        if filter or size_of(covered) != self.size or not self.xp.in_strips(self._levels):
            return super().apply(effect, window, covered, filter)
        # `skip_unchosen` moves this comparison into the `If` that finds the mask, to copy out only bytes.
        general = super().apply(effect, window, covered > 0.5, None)
        terms = terms_of(effect.maps, effect.strength, white=self._white)
        return self.xp.either(covered, general, corrected_whole(self._levels, terms))

    def finished(self, result: Array) -> Value:
        return self.xp.reshape(result, self._levels.shape)

    def _by_columns(self, size: Size, window: Window) -> Value:
        """`averages` in levels, where each cell has whole columns, so that no row need be copied."""
        xp, (batch, height, width, _) = self.xp, self._levels.shape
        each = width // size.width
        means = self._in_groups(np.tile(np.eye(3) / each, (each, 1)))
        lines = xp.reshape(means, (batch, 1, height, size.width * 3))
        cells = xp.shrink_rows(lines, size.height, window.top, window.bottom)
        return _channels_first(xp.reshape(cells, (batch, size.height, size.width, 3)))

    def _in_groups(self, matrix: Array) -> Value:
        """Each run of as many samples as the matrix has rows, times the matrix. It parts no channels."""
        groups = self.xp.reshape(self._levels, (math.prod(self._levels.shape) // len(matrix), len(matrix)))
        return self.xp.matmul(groups, self.xp.asarray(matrix))

    def _strip(self, rows: slice) -> Value:
        return _channels_first(self._levels[:, rows])

    def _line(self, terms: Terms, rgb: Value) -> Line:
        return terms.line_in_range(rgb)  # as bytes must be

    def _joined(self, parts: list[Value]) -> Value:
        rounded = (self.xp.clip(part + 0.5, 0, 255) for part in parts)  # The cast rounds down.
        return self.xp.concat([*map(_interleaved, rounded)], 1)

    def _as_rgb(self, levels: Value) -> Value:
        return _channels_first(levels) * (1 / 255)


class _Nv12(YuvPixels):
    """From (batch, height * 3 / 2, width)."""

    def __init__(self, levels: Value, frame: FrameInfo) -> None:
        xp, (batch, lines, length) = levels.xp, levels.shape
        rows, columns = lines // 3, length // 2
        y = xp.reshape(levels[:, : rows * 2], (batch, 1, rows * 2, columns * 2))
        uv = xp.reshape(levels[:, rows * 2 :], (batch, rows, columns, 2))
        super().__init__(Yuv(y, _channels_first(uv)), nv12_like(frame))

    def corrected(self, planes: Yuv, effect: Effect, window: Window) -> Yuv:
        (y, uv), parts = planes, []
        if effect.maps.tone is None or not y.xp.in_strips(y):  # Without a tone, rows read their neighbours.
            return super().corrected(planes, effect, window)
        for rows, own in strips(y, window):
            strip = Yuv(y[:, :, rows], uv[:, :, rows.start // 2 : rows.stop // 2])
            parts.append(super().corrected(strip, effect, own))
        return Yuv(*(self.xp.concat(list(plane), 2) for plane in zip(*parts, strict=True)))

    def finished(self, result: Yuv | None) -> Value:
        return (
            self.xp.concat([*map(_interleaved, super().finished(result))], 1) + 0.5
        )  # The cast rounds down.


def _channels_first(pictures: Value) -> Value:
    """Between reshapes, or ONNX Runtime would move the transpose to where it slows the nodes in between."""
    xp, (batch, height, width, channels) = pictures.xp, pictures.shape
    planes = xp.permute_dims(xp.reshape(pictures, (batch, height * width, channels)), (0, 2, 1))
    return xp.reshape(planes, (batch, channels, height, width))


def _interleaved(pictures: Value) -> Value:
    """As rows of samples. Given an axis of channels, ONNX Runtime would transpose after joining strips."""
    xp, (batch, channels, height, width) = pictures.xp, pictures.shape
    if channels > 1:
        pictures = xp.permute_dims(xp.reshape(pictures, (batch, channels, height * width)), (0, 2, 1))
    return xp.reshape(pictures, (batch, height, width * channels))
