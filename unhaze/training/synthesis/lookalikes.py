"""Clear scenes that look like fog, and must be left alone. Pictures are (N, 3, H, W) in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unhaze.training.rng import Rng
from unhaze.training.spatial import box_mean, coordinates, resize_like
from unhaze.training.synthesis.camera import blotches
from unhaze.training.synthesis.depth import halved, road_depth, sky
from unhaze.training.synthesis.highway import paved


def road_from_above(images: Tensor, rng: Rng) -> Tensor:
    """Asphalt or concrete whose grain is lost to the lens. Unlike fog, it is as sharp in every part."""
    count, _, height, width = images.shape
    x, y = coordinates(images)
    x, y = x - rng.uniform(count, 0.2, 0.8), y - rng.uniform(count, 0.2, 0.8)
    angle = rng.uniform(count, -1, 1) ** 3 * 1.1 + torch.pi / 2 * rng.bernoulli(count, 0.3)
    across, along = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    # A camera seldom looks straight down, so the lanes close in.
    across = across / (1 + rng.uniform(count, 0, 1) * along.clamp(min=-0.7))

    streaks = resize_like(rng.normal(count, 1, 3, 24), images)
    # The foot of a photograph is mostly real ground.
    ground = resize_like(images[..., -height // 3 :, width // 3 : -width // 3].mean(1, keepdim=True), images)
    ground = (ground - ground.mean((2, 3), keepdim=True)) * rng.bernoulli(count, 0.6)
    shading = (
        rng.log_uniform(count, 0.05, 0.8) * ground
        + rng.uniform(count, 0, 0.07) * rng.smooth_noise(images, 2)
        + rng.uniform(count, -0.35, 0.05) * (x**2 + y**2)
        + rng.log_uniform(count, 0.002, 0.02) * rng.smooth_noise(images, 7)
        + rng.log_uniform(count, 0.002, 0.035) * resize_like(rng.normal(count, 1, 48, 48), images)
        + rng.log_uniform(count, 0.002, 0.025) * rng.normal(count, 1, height, width)
        + rng.log_uniform(count, 0.001, 0.02) * streaks
    )
    road = rng.uniform(count, 0.22, 0.75) * rng.tint(count, rng.uniform(count, 0, 0.09)) * (1 + shading)

    road = road + blotches(images, rng) * rng.bernoulli(count, 0.6)

    def strip(aside: Tensor, ahead: Tensor, half_width: Tensor, half_length: Tensor) -> Tensor:
        inside = torch.minimum(half_width - aside.abs(), half_length - ahead.abs())
        return (0.5 + inside * width).clamp(0, 1)

    for _ in range(3):
        aside, ahead = across - rng.uniform(count, -0.5, 0.5), along - rng.uniform(count, -0.6, 0.6)
        mark = strip(aside, ahead, rng.log_uniform(count, 0.002, 0.04), rng.log_uniform(count, 0.03, 1.5))
        yellow = images.new_tensor([1.1, 0.85, 0.4]).view(3, 1, 1) ** rng.bernoulli(count, 0.25)
        road = road.lerp(road * rng.log_uniform(count, 0.7, 2.6) * yellow, mark * rng.bernoulli(count, 0.65))
    for _ in range(2):
        size, there = rng.uniform(count, 0.05, 0.14), rng.bernoulli(count, 0.25)
        aside, ahead = across - rng.uniform(count, -0.4, 0.4), along - rng.uniform(count, -0.8, 0.8)
        body = strip(aside, ahead, size * (1 - 0.03 * (ahead / size) ** 2), 2.6 * size) * there
        glass = strip(aside, ahead.abs() - 1.1 * size, 0.8 * size, 0.35 * size) * rng.uniform(count, 0.4, 0.9)
        paint = rng.uniform(count, 0.05, 1) * rng.tint(count, rng.uniform(count, 0, 0.9) ** 2)
        road = road * (1 - box_mean(body, 4) * rng.uniform(count, 0.2, 1))
        road = road.lerp(paint.lerp(images, 0.2) * (1 - glass), body)
    for share in (0.8, 0.3):
        road = road.lerp(box_mean(road, 1), rng.uniform(count, 0.3, 1) * rng.bernoulli(count, share))
    return road.clamp(0, 1)


def looking_down(images: Tensor, rng: Rng) -> Tensor:
    """The foot of each picture alone, often bare road. Drawn asphalt is too easily told from real."""
    count, (x, y) = len(images), coordinates(images)
    width, height = rng.uniform(count, 0.4, 1), rng.uniform(count, 0.25, 0.5)
    x = width * x + rng.uniform(count, 0, 1) * (1 - width)
    y = 1 - rng.uniform(count, 0, 0.12) - height * (1 - y)
    grid = torch.stack(torch.broadcast_tensors(x[:, 0], y[:, 0]), -1)
    foot = F.grid_sample(images, 2 * grid - 1, padding_mode="border", align_corners=False)
    # Enlarging has taken the grain, and the camera exposes for what it sees.
    grain = rng.log_uniform(count, 0.003, 0.06) * rng.normal(count, 1, *foot.shape[2:])
    exposure = rng.uniform(count, 0.25, 0.6) / (foot.mean((1, 2, 3), keepdim=True) + 0.01)
    return (foot * (1 + grain) * exposure.clamp(0.6, 2)).clamp_(0, 1)


def refilmed(images: Tensor, rng: Rng) -> Tensor:
    """Real lookalikes by other cameras, so that they are not known by their colour or their grain alone."""
    count, (x, y) = len(images), coordinates(images)
    images = images.mean(1, keepdim=True).lerp(images, rng.uniform(count, -0.6, 1.2).clamp(min=0))
    # A video codec takes the grain, and leaves the markings sharp.
    grain = rng.uniform(count, -0.02, 0.04).clamp(min=0)
    images = images - (images - box_mean(images, 3)).clamp(-grain, grain) * rng.uniform(count, 0.4, 0.9)
    images = images.lerp(box_mean(images, 1), rng.uniform(count, -0.3, 0.8).clamp(min=0))
    exposure = rng.uniform(count, 0.25, 0.65) / (images.mean((1, 2, 3), keepdim=True) + 0.01)
    # Damp patches, and the sky's sheen on them.
    damp = sum(rng.uniform(count, 0, 0.2 / side) * rng.smooth_noise(images, side) for side in (2, 5, 11))
    sheen = rng.uniform(count, -0.4, 0.15) * (y - 0.5) + rng.uniform(count, -0.2, 0.2) * (x - 0.5)
    light = exposure.clamp(0.5, 1.5) * (1 + (damp + sheen) * rng.tint(count, 0.3))
    return (images * light * rng.tint(count, 0.04) + blotches(images, rng)).clamp_(0, 1)


def snowed(images: Tensor, rng: Rng) -> Tensor:
    """Snow under a dull sky: as pale and blank as fog, but what stands in it is dark and sharp."""
    count, (_, y) = len(images), coordinates(images)
    grey = images.mean(1, keepdim=True)
    relief = (grey - grey.mean((2, 3), keepdim=True)) / (grey.std((2, 3), keepdim=True) + 0.02)
    lying = rng.uniform(count, 0, 6) * (y - rng.uniform(count, 0.45, 0.7)).clamp(min=0)
    cover = (rng.uniform(count, 0.7, 3) * (relief + lying + rng.uniform(count, -0.6, 0.5))).clamp(0, 1)
    snow = rng.uniform(count, 0.55, 0.95) * (1 + rng.uniform(count, 0.02, 0.1) * relief)
    bare = grey.lerp(images, rng.uniform(count, 0, 0.6)) * rng.uniform(count, 0.5, 1)
    return (bare.lerp(snow, cover) * rng.tint(count, 0.04)).clamp(0, 1)


def washed_out(images: Tensor, rng: Rng) -> Tensor:
    """A clear day through a poor lens or a windscreen, with hills that fade in the far distance."""
    count = len(images)
    images = images.lerp(paved(images, rng), rng.bernoulli(count, 0.5))
    distance = (road_depth(halved(images), rng) - rng.uniform(count, 0.8, 1.3)).clamp(min=0)
    veil = resize_like(1 - torch.exp(-rng.uniform(count, 0, 0.45) * distance), images)
    blue = rng.uniform(count, 0.6, 0.9) * images.new_tensor([0.75, 0.9, 1.1]).view(3, 1, 1) ** rng.uniform(
        count, 0, 1
    )
    saturation = rng.uniform(count, -0.15, 1.1).clamp(min=0)
    images = images.mean(1, keepdim=True).lerp(images, saturation).lerp(blue, veil * (saturation > 0))
    images = images.lerp(box_mean(images, 1), rng.uniform(count, -0.7, 0.7))
    # Against the light, the ground is dark under a smooth sky, as a dashboard is before fog.
    shade = rng.uniform(count, 0.25, 0.8) ** rng.bernoulli(count, 0.4)
    images = (images * shade).lerp(images, resize_like(sky(halved(images)), images))
    # With the sun behind it, a camera shows pale concrete and no shadow.
    images = images.clamp(min=0) ** rng.uniform(count, 0.55, 1.4).clamp(max=1)
    images = images + blotches(images, rng) * rng.bernoulli(count, 0.5)
    black = rng.uniform(count, 0, 0.095) * rng.tint(count, 0.2 * saturation)
    return black.lerp(rng.uniform(count, 0.5, 1.1) * rng.tint(count, 0.05 * saturation), images).clamp(0, 1)
