"""A head that cannot paint: it only stretches the picture about levels that the picture itself has.

Luma gains about the airlight, which lifts the veil, and about a level within its own cell, which brings out
detail. Chroma gains about the fog's tint. Blank fog is its own airlight, so it stays level beside a dark
vehicle or a lamp. Saved weights depend on every constant in this file, and so do the CPU's kernels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze.model import cells
from unhaze.model.ops.resample import extremes, mean_pool
from unhaze.model.precision import full_precision
from unhaze.picture.colour import luma

# The channels that the U-Net is given, and that it gives.
INPUTS, OUTPUTS = cells.SUMMARY_CHANNELS + 4, 9
# Half an 8-bit level. Fainter detail is a sensor's or a codec's.
FAINTEST = 0.002
# How far a cell's airlight is gathered from, as a share of the picture's side.
SPREAD = 0.25


class _OnCells(nn.Module):
    def __init__(self, cell: int) -> None:
        super().__init__()
        self.cell = cell


class Summary(_OnCells):
    """What `cells.summarise` gives, and each cell's detail on a logarithmic scale.

    A figure in thick fog differs from blank fog by a few levels, which a linear scale hides.
    """

    @full_precision
    def forward(self, images: Tensor) -> Tensor:
        grey = luma(images)
        fine = (grey - mean_pool(F.pad(grey, (1, 1, 1, 1), mode="replicate"), 3, 1)).abs()
        darkest, brightest = extremes(grey, self.cell)
        least, most = extremes(images[:, ::2] - grey, self.cell)
        details = [
            2 * mean_pool(fine, self.cell, self.cell),
            extremes(fine, self.cell)[1],
            0.5 * (brightest - darkest),
            (most - least).mean(1, keepdim=True),
        ]
        return torch.cat(
            [cells.summarise(images, self.cell), 0.7 * (torch.cat(details, 1) + FAINTEST).log() + 3], 1
        )


class Head(_OnCells):
    """From the U-Net's outputs to the channels that `from_cells` takes."""

    @full_precision
    def forward(self, outputs: Tensor, images: Tensor) -> Tensor:
        local, overall = outputs.split([5, 4], 1)
        veil, detail, colour, trust, pivot = local.split(1, 1)
        shift, tinted, tone, haze = overall.mean((2, 3), keepdim=True).split(1, 1)
        mean = mean_pool(images, self.cell, self.cell)
        grey, (darkest, brightest) = luma(mean), extremes(luma(images), self.cell)

        veil = _positive(veil).clamp(max=2.4).exp() - 1
        detail = 3 * _positive(detail)
        colour = (veil + detail) * 1.5 * (3 * colour).sigmoid()
        amount = 1 - 1 / (1 + (veil + detail).mean((2, 3), keepdim=True))

        # Bright, blank cells are the likeliest to show nothing but fog.
        light = _gathered(mean, 4 * trust + 8 * darkest - 20 * (brightest - darkest))
        tint = (light - luma(light)) * (3 * tinted + 2).sigmoid()
        pivot = (2 * pivot).tanh()
        level = grey + F.relu(pivot) * (brightest - grey) + F.relu(-pivot) * (darkest - grey)
        offset = -veil * (luma(light) + 0.4 * shift.tanh()) - detail * level - colour * tint
        constants = torch.cat([0.8 * amount * (2 * tone).tanh(), (4 * haze - 1).sigmoid()], 1)
        return torch.cat(
            [colour, offset, veil + detail - colour, constants.expand(-1, -1, *mean.shape[2:])], 1
        )


def _positive(x: Tensor) -> Tensor:
    """Close to a ReLU, so that clear weather can have no gain at all, but never without a gradient."""
    return 0.5 * (x + (x * x + 0.005).sqrt())


def _gathered(values: Tensor, logits: Tensor) -> Tensor:
    """For each cell, a mean of `values` in which cells count by their logits and by their nearness."""
    weights = logits.flatten(1).softmax(1).view_as(logits) + 1e-7
    rows, columns = (_nearness(side, values) for side in values.shape[2:])
    sums = rows @ torch.cat([weights * values, weights], 1) @ columns
    return sums[:, :-1] / sums[:, -1:]


def _nearness(side: int, like: Tensor) -> Tensor:
    places = torch.arange(side, device=like.device, dtype=like.dtype) / (SPREAD * side)
    return (-0.5 * (places[:, None] - places) ** 2).exp()
