"""Things drawn into fog, whose right treatment is known although the clear picture is not.

Pictures are (N, 3, H, W) in [0, 1], at the working size, and masks are (N, 1, H, W).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from unhaze.model.ops.resample import resize
from unhaze.picture.colour import luma
from unhaze.training.reading import Haze
from unhaze.training.real_fog import cover
from unhaze.training.rng import Rng
from unhaze.training.spatial import box_mean, coordinates, resize_like
from unhaze.training.synthesis import camera

TRAFFIC_SHARE, FIGURE_SHARE, GRAIN_SHARE, TINTED_SHARE, COMPRESSED_SHARE = 0.45, 0.75, 0.4, 0.25, 0.55
# Of the figures: those that are drawn after the camera's faults, since a codec may lose one altogether.
UNSPOILT_SHARE = 0.6
# Of the twins: those with a privacy mask. The rest have a thing, which is a lamp this often.
MASKED_SHARE, LAMP_SHARE = 0.25, 0.35
# Places to choose from, on each side.
PLACES = 32


class Probes(NamedTuple):
    """Foggy pictures, and what a network is shown in their place."""

    pictures: Tensor
    haze: Haze
    # With a faint figure and a camera's faults, and the figure's mask.
    shown: Tensor
    figures: Tensor
    # `shown` again: first those with a thing drawn in, and then those with a privacy mask filled in.
    twins: Tensor
    things: Tensor
    masks: Tensor


def draw_probes(fog: Tensor, haze: Haze, rng: Rng) -> Probes:
    shown, figures = with_figure(fog, rng)
    figure = (shown - fog) * rng.bernoulli(len(fog), UNSPOILT_SHARE)
    shown = (with_faults(shown - figure, rng) + figure).clamp_(0, 1)
    split = len(fog) - int(MASKED_SHARE * len(fog))
    (busy, things), (covered, masks) = with_thing(shown[:split], rng), cover(shown[split:], rng)
    return Probes(fog, haze, shown, figures, torch.cat([busy, covered]), things, masks)


def with_traffic(fog: Tensor, photographs: Tensor, rng: Rng) -> Tensor:
    """Near things in some pictures, with a photograph's detail and colour, and little veil."""
    count, (x, y) = len(fog), coordinates(fog)
    busy, light = rng.bernoulli(count, TRAFFIC_SHARE), box_mean(fog, fog.shape[3] // 8)
    exposed = photographs * luma(fog).mean((2, 3), keepdim=True).sqrt() * rng.uniform(count, 0.6, 1.3)
    for nearness in (0.15, 0.3, 0.55, 1):
        half = nearness * rng.uniform(count, 0.07, 0.22)
        across, down = x - rng.uniform(count, 0, 1), y - 0.25 * nearness - rng.uniform(count, 0.4, 0.6)
        inside = half - (across**4 + (down * rng.uniform(count, 0.6, 1.1)) ** 4).sqrt_().sqrt_()
        mask = (0.5 + inside * len(x)).clamp_(0, 1).mul_(busy * rng.bernoulli(count, 0.65))
        fog = fog.lerp(light.lerp(exposed, nearness**0.7 * rng.uniform(count, 0.35, 0.95)), mask)
    return fog.clamp(0, 1)


def greyed(fog: Tensor, rng: Rng) -> Tensor:
    """Take colour from some pictures. Much real fog has none, nor has an infrared camera."""
    kept = rng.uniform(len(fog), -0.1, 0.8).clamp(min=0).lerp(fog.new_ones(1), rng.bernoulli(len(fog), 0.65))
    return luma(fog).lerp(fog, kept)


def with_figure(fog: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """Someone or something that is barely visible, mostly darker than the fog, and its mask."""
    count = len(fog)
    width = rng.log_uniform(count, 0.004, 0.014)
    mask = _shape(fog, width, rng.log_uniform(count, 0.012, 0.055), rng) * rng.bernoulli(count, FIGURE_SHARE)
    contrast = rng.log_uniform(count, 0.007, 0.028) * (2 * rng.bernoulli(count, 0.15) - 1)
    return (fog + contrast * mask).clamp(0, 1), mask


def with_thing(fog: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """A vehicle with some lettering, or a lamp of any colour, and its mask."""
    count = len(fog)
    is_lamp = rng.bernoulli(count, LAMP_SHARE)
    width = rng.log_uniform(count, 0.025, 0.11) * (1 - 0.6 * is_lamp)
    mask = _shape(fog, width, width * rng.log_uniform(count, 0.8, 3), rng)
    lettering = rng.log_uniform(count, 0.002, 0.02) * rng.normal(*mask.shape)
    lettering = lettering * (rng.smooth_noise(fog, 10) > 0.5)
    vehicle = fog * rng.uniform(count, 0.52, 0.9) * rng.tint(count, 0.02) + lettering
    colour = rng.uniform(count, 0.1, 1, 3)
    colour = (colour / colour.amax(1, keepdim=True)) ** rng.uniform(count, -0.3, 2).clamp(min=0)
    lamp = fog.lerp(colour, rng.uniform(count, 0.5, 1))
    return fog.lerp(vehicle.lerp(lamp, is_lamp), mask).clamp(0, 1), mask


def _shape(fog: Tensor, half_width: Tensor, half_height: Tensor, rng: Rng) -> Tensor:
    """An ellipse or a box, most likely where the fog is blank, since a fault shows best there."""
    count, (x, y) = len(fog), coordinates(fog)
    grey = resize(luma(fog), (PLACES, PLACES), "area")
    busy = box_mean((grey - box_mean(grey, 1)).abs(), 2)
    merit = 4 * grey - (busy + 0.001).log()
    merit[..., : PLACES // 8, :] -= 2
    gumbel = -(-rng.uniform(count, 1e-9, 1, PLACES**2).log()).log()
    place = (merit.reshape_as(gumbel) + gumbel).argmax(1, keepdim=True)
    across = (x - (place % PLACES + rng.uniform(count, 0, 1)) / PLACES).abs() / half_width
    down = (y - (place // PLACES + rng.uniform(count, 0, 1)) / PLACES).abs() / half_height
    # How far inside each side a pixel is, in pixels, gives the share of it that is covered.
    sides = (1 - across) * half_width * len(x), (1 - down) * half_height * len(y)
    oval = (1 - across.hypot(down)) * torch.minimum(half_width * len(x), half_height * len(y))
    return (0.5 + torch.minimum(*sides).lerp(oval, rng.bernoulli(count, 0.5))).clamp(0, 1)


def with_faults(fog: Tensor, rng: Rng) -> Tensor:
    """What shrinking leaves of a sensor's colour noise and of a codec's blocks. Neither is detail."""
    count, _, height, width = fog.shape
    grain = resize_like(rng.normal(count, 3, 2 * height // 3, 2 * width // 3), fog)
    fog = fog.addcmul(grain, rng.log_uniform(count, 0.001, 0.005) * rng.bernoulli(count, GRAIN_SHARE))
    # A codec keeps colour in larger blocks than it does luma.
    tints = rng.normal(count, 3, height // 3, width // 2) * rng.log_uniform(count, 0.001, 0.005)
    fog = fog + resize_like((tints - luma(tints)) * rng.bernoulli(count, TINTED_SHARE), fog)
    if rows := rng.subset(count, COMPRESSED_SHARE):
        fog[rows] += camera.codec_error(fog[rows].clamp(0, 1), rng)
    return fog.clamp_(0, 1)
