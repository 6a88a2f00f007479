"""Swaps a network's modules for the fused kernels, for inference. See docs/internals/fusion.md."""

import copy
import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import nn

from unhaze.kernels.fusable import worth_fusing
from unhaze.model.base import Network
from unhaze.model.fourier_rwkv.bridge import SemanticBridge
from unhaze.model.fourier_rwkv.network import Stage
from unhaze.model.fusable import is_fusable
from unhaze.model.fused.modules import FusedBridge, FusedLayer, FusedStage
from unhaze.model.laplace_mamba.network import Layer
from unhaze.model.ops.native import use_kernels
from unhaze.model.precision import needs_full_precision

__all__ = ["fuse"]

# The most that fits in the 64 KB of shared memory of GPUs before Ampere.
TURING_WIDTH = 160
SWAPS: dict[type[nn.Module], Callable[[Any, torch.dtype], nn.Module]] = {
    Stage: FusedStage,
    SemanticBridge: FusedBridge,
    Layer: FusedLayer,
}


def fuse(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A channels-last copy that cannot be trained, saved or moved. For FP16, run it under autocast.

    Nothing is swapped in an ablated network, or on a device for which there are no kernels.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False)
    if (
        isinstance(network, Network)
        and use_kernels(weight := next(network.parameters()))
        and is_fusable(network.architecture, network.config)
    ):
        turing = weight.is_cuda and torch.cuda.get_device_capability(weight.device) < (8, 0)
        _swap(network, dtype, widest=TURING_WIDTH if turing else math.inf)
    _prepare_layers(network, dtype)
    return network


def _swap(parent: nn.Module, dtype: torch.dtype, widest: float) -> None:
    for name, child in list(parent.named_children()):
        if type(child) not in SWAPS:
            _swap(child, dtype, widest)
        elif (width := cast(int, child.width)) <= widest and worth_fusing(width, dtype.itemsize):
            setattr(parent, name, SWAPS[type(child)](child, dtype))


def _prepare_layers(module: nn.Module, dtype: torch.dtype) -> None:
    """Convert weights once. Autocast would do so on every frame."""
    if isinstance(module, nn.Conv2d | nn.Linear):
        module.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    elif not needs_full_precision(module):
        for child in module.children():
            _prepare_layers(child, dtype)
