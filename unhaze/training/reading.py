"""Teaching a network to read how thick the fog is, apart from what it does about it."""

from typing import NamedTuple

import torch
from torch import Tensor

from unhaze.model.ops.resample import resize
from unhaze.picture.colour import luma
from unhaze.training.spatial import box_mean

REGIONS = 16
# The variance of detail under which a region says little about the haze before it.
BLANK = 0.004**2
# And that under which a whole picture shows nothing.
NOTHING = 0.0016**2
# Thick fog reads lower than 1 - transmission, as it does by other weights. The alarm's levels assume that.
COMPRESSION = 0.22
# Haze under about this is to read as none, since a clear road with nothing black in it looks the same.
SLIGHT, SOFTNESS = 0.16, 0.025
# To touch a clear picture is worse than to miss haze.
CLEAR, CLEAR_WEIGHT = 0.02, 5


class Haze(NamedTuple):
    """What is known of each picture's haze. Both are (N, 1, 1, 1)."""

    amount: Tensor
    # Nobody measured real fog, so `amount` is only the least that it has.
    is_least: Tensor


def haze_between(hazy: Tensor, clear: Tensor) -> Tensor:
    """1 - transmission, (N, 1, 1, 1): the share of its detail that a region has lost, on average."""
    left, whole = (grey - box_mean(grey, 2) for grey in (luma(hazy), luma(clear)))
    # Noise in the hazy picture does not follow the clear one's detail, so it drops out of the product.
    lost, variance = (resize(part * whole, (REGIONS, REGIONS), "area") for part in (whole - left, whole))
    shares, counts = (lost / (variance + 1e-12)).clamp(0, 1), variance / (variance + BLANK)
    # The root mean square, since fog beyond a clear foreground is fog all the same.
    squares, total = (part.sum((2, 3), keepdim=True) for part in (counts * shares**2, counts))
    return (squares / (total + 1e-6)).sqrt()


def unless_blank(haze: Haze, fog: Tensor) -> Haze:
    """Fog that shows nothing may have any reading, since it cannot be told from a wall or a bare road."""
    grey = luma(fog)
    blank = (box_mean(grey, 1) - box_mean(grey, 6)).square().mean((1, 2, 3), keepdim=True) < NOTHING
    return Haze(haze.amount * ~blank, haze.is_least | blank)


def reading_loss(reading: Tensor, haze: Tensor, is_least: Tensor | None = None) -> Tensor:
    """Cross-entropy, which minds an error most where the air is clear: there it decides the gate."""
    reading, wanted = reading.clamp(1e-5, 1 - 1e-5), haze / (1 + COMPRESSION * haze)
    wanted = wanted * torch.sigmoid((haze - SLIGHT) / SOFTNESS)
    if is_least is not None:
        wanted = torch.where(is_least, wanted.maximum(reading.detach()), wanted)
    entropy = -wanted * reading.log() - (1 - wanted) * (1 - reading).log()
    return torch.where(haze < CLEAR, CLEAR_WEIGHT * entropy, entropy).mean()
