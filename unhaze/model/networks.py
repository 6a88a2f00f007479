"""The table of architectures. docs/internals/networks.md shows how to add one."""

from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from unhaze.base.documents import validate
from unhaze.base.errors import InputError
from unhaze.model.base import Network
from unhaze.model.fourier_rwkv.network import FourierRwkv
from unhaze.model.laplace_mamba.network import LaplaceMamba

MAX_PARAMETERS = 250_000_000
# A file that lacks fewer values than this is told which tensor is at fault.
_SLACK = 20_000_000

ARCHITECTURES: dict[str, type[Network]] = {
    FourierRwkv.architecture: FourierRwkv,
    LaplaceMamba.architecture: LaplaceMamba,
}


class _Allowance(TorchFunctionMode):
    """Ends the making of a network that outgrows `most` values, before their memory is touched."""

    def __init__(self, most: int, refusal: str) -> None:
        super().__init__()
        self._left, self._refusal = most, refusal

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.empty:  # as every layer of `torch.nn` starts its weights
            self._left -= result.numel()
            if self._left < 0:
                raise InputError(self._refusal)
        return result


def create_network(
    architecture: str, config: dict[str, Any], origin: str | Path = "network", stored: int | None = None
) -> Network:
    """A network with random weights. Keys missing from `config` take their defaults.

    `stored` is how many values a file has to fill it with.
    """
    if architecture not in ARCHITECTURES:
        raise InputError(f"{origin}: unknown architecture {architecture!r}; use {' or '.join(ARCHITECTURES)}")
    kind = ARCHITECTURES[architecture]
    settings = validate(kind.config_class, config, origin)
    if stored is not None and stored + _SLACK < MAX_PARAMETERS:
        most, fault = (
            stored + _SLACK,
            "its settings call for far more than its tensors hold; use a complete file",
        )
    else:
        most, fault = MAX_PARAMETERS, f"has over {MAX_PARAMETERS:,} parameters; make it narrower or shallower"
    with _Allowance(most, f"{origin}: {fault}"):
        return kind(settings)
