"""Helpers for batches of pictures, (N, C, H, W)."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from unhaze.base.info import InferenceSettings, Size
from unhaze.model.arrays import torch_arrays


def shrink(images: Tensor, size: Size) -> Tensor:
    return torch_arrays(images).shrink(images, size)


def to_working_size(images: Tensor, usage: InferenceSettings) -> Tensor:
    """The pictures at the size that the network gets them."""
    return shrink(images, usage.working_size) if usage.mode == "guided" and usage.working_size else images


def resize_like(images: Tensor, like: Tensor) -> Tensor:
    """Bilinearly. On a CPU, matrices are far quicker than an interpolation, and so is their gradient."""
    rows, columns = (_ramps(images.shape[axis], like.shape[axis], images.device) for axis in (-2, -1))
    return rows @ (images @ columns.T)


def box_mean(images: Tensor, radius: int) -> Tensor:
    return torch_arrays(images).box_mean(images, radius)


def coordinates(like: Tensor) -> tuple[Tensor, Tensor]:
    """x (W,) and y (H, 1), from 0 at the top left to 1."""
    height, width = like.shape[-2:]
    x, y = (torch.linspace(0, 1, side, device=like.device) for side in (width, height))
    return x, y[:, None]


@lru_cache(maxsize=128)
@torch.inference_mode(False)
def _ramps(before: int, after: int, device: torch.device) -> Tensor:
    places = ((torch.arange(after, device=device) + 0.5) * (before / after) - 0.5).clamp(0, before - 1)
    return F.relu(1 - (places[:, None] - torch.arange(before, device=device)).abs())
