"""The air of each weather: how thick it is, and the light in it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from unhaze.training.rng import Rng
from unhaze.training.spatial import coordinates, resize_like
from unhaze.training.synthesis.depth import gentle_depth, halved, road_depth
from unhaze.training.synthesis.night import street_lighting

# Of the glow of night fog: what the target keeps, where the fog is too thick to see through.
GLOW_KEPT = 0.7
NIGHT_LIFT = 1.5


class Atmosphere(NamedTuple):
    """A weather, as tensors that broadcast over the scene."""

    # β·depth
    thickness: Tensor
    light: Tensor
    # How much of the scene's own brightness is left under this sky.
    illumination: Tensor
    # The light of the fog that stays in the target, if it is not `light`.
    remnant: Tensor | None = None
    # Lamps, which shine through.
    lamps: Tensor | None = None
    # How much brighter the target makes what the fog hid. Taking dim fog away would leave it too dark to see.
    lift: Tensor | float = 1


def _haze(images: Tensor, depth: Tensor | None, rng: Rng) -> Atmosphere:
    """Bright, nearly grey haze over the whole view."""
    count = len(images)
    depth = resize_like(gentle_depth(halved(images), rng), images) if depth is None else depth
    light = rng.uniform(count, 0.77, 1.02) * rng.tint(count, 0.03 * rng.bernoulli(count, 0.2))
    return Atmosphere(rng.uniform(count, 0.2, 0.66) * depth, light, torch.ones_like(light))


def _fog(images: Tensor, depth: Tensor | None, rng: Rng) -> Atmosphere:
    """Daytime fog in banks, which hides the distance and dims the scene."""
    count = len(images)
    _, y = coordinates(images)
    # Mostly dimmer than haze, which would otherwise be mistaken for it and overcorrected.
    level, tint = rng.uniform(count, 0.35, 0.8), rng.tint(count, rng.uniform(count, 0, 0.1))
    shading = rng.uniform(count, -0.05, 0.45) * (0.4 - y) + 0.025 * rng.smooth_noise(images, 2)
    light = (level * tint * (1 + shading)).clamp(max=1)
    thickness = rng.log_uniform(count, 0.45, 2.2) * _fog_banks(images, depth, rng)
    # The light that tints the fog falls on the scene too.
    illumination = (level * rng.uniform(count, 0.95, 1.6)).clamp(max=1) * tint ** rng.uniform(count, 0, 1)
    return Atmosphere(thickness, light, illumination, lift=(0.85 / level).clamp(min=1) ** 0.4)


def _night(images: Tensor, depth: Tensor | None, rng: Rng) -> Atmosphere:
    """Fog at night, which glows in the colours of the lamps around."""
    glow, illumination, lamps = street_lighting(images, rng)
    thickness = rng.log_uniform(len(images), 0.2, 1.5) * _fog_banks(images, depth, rng)
    return Atmosphere(thickness, glow, illumination, GLOW_KEPT * glow, lamps, NIGHT_LIFT)


WEATHERS: dict[str, Callable[[Tensor, Tensor | None, Rng], Atmosphere]] = {
    "haze": _haze,
    "fog": _fog,
    "night": _night,
}


def _fog_banks(images: Tensor, depth: Tensor | None, rng: Rng) -> Tensor:
    """Depth, weighted by an uneven density."""
    depth = road_depth(images, rng) if depth is None else depth
    return depth * torch.exp(rng.uniform(len(images), 0, 0.2) * rng.smooth_noise(images, 3))
