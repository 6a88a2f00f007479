"""Scores and sample pictures during training."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from unhaze.base.info import InferenceSettings
from unhaze.model.base import Network
from unhaze.picture.apply import apply
from unhaze.picture.maps import fit, from_cells
from unhaze.training.spatial import to_working_size
from unhaze.training.synthesis.haze import Batch

# The error of rounding to 8 bits. A picture that is left alone would otherwise outweigh all the rest.
MIN_ERROR = 1 / (12 * 255**2)
SAMPLES, SAMPLE_SIDE = 8, 128


class Validation(NamedTuple):
    # Mean PSNR in dB of each set. Samples that came without haze are scored apart, as "clear_weather".
    scores: dict[str, float]
    # Of each set: a row each of input, output and target, (3, H, W).
    samples: dict[str, Tensor]


@torch.no_grad()
def validate(network: Network, sets: dict[str, list[Batch]], usage: InferenceSettings) -> Validation:
    scores: dict[str, list[float]] = {name: [] for name in [*sets, "clear_weather"]}
    samples = {}
    for name, batches in sets.items():
        columns: list[Tensor] = []
        for hazy, clear in batches:
            output = dehaze(network, hazy, usage)
            errors = (output - clear).square().mean((1, 2, 3)).clamp(min=MIN_ERROR)
            for row, psnr in enumerate((-10 * errors.log10()).tolist()):
                scores["clear_weather" if torch.equal(hazy[row], clear[row]) else name].append(psnr)
            if len(columns) < SAMPLES:
                columns += F.adaptive_avg_pool2d(
                    torch.cat([hazy, output, clear], 2), (3 * SAMPLE_SIDE, SAMPLE_SIDE)
                )
        samples[name] = torch.cat(columns[:SAMPLES], 2).nan_to_num()
    return Validation({name: sum(values) / len(values) for name, values in scores.items() if values}, samples)


def dehaze(network: Network, hazy: Tensor, usage: InferenceSettings) -> Tensor:
    """What the runtime would show."""
    seen = to_working_size(hazy, usage)
    if network.gives_maps:
        return apply(from_cells(network.maps(seen)), hazy).clamp(0, 1)
    output = network(seen)
    if usage.mode == "guided":
        output = apply(fit(seen, output, usage.radius, usage.eps), hazy)
    return output.clamp(0, 1)
