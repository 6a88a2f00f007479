"""Weights files: safetensors, with a `ModelInfo` in the metadata."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from unhaze.base.catalog import PRESETS, UNTRAINED_USAGE, find_model, read_weights_info, terms_of
from unhaze.base.errors import InputError
from unhaze.base.files import write_bytes
from unhaze.base.info import METADATA_KEY, InferenceSettings, ModelInfo
from unhaze.model.base import Network
from unhaze.model.networks import create_network


def describe(network: Network, usage: InferenceSettings, *, trained: bool = True) -> ModelInfo:
    return ModelInfo(
        architecture=network.architecture,
        config=network.config,
        usage=usage,
        trained=trained,
        weights_hash=_hash(_tensors(network)),
    )


def save_weights(network: Network, usage: InferenceSettings, path: Path, terms: str | None = None) -> None:
    _check_values(network, path)
    info = describe(network, usage).model_copy(update={"terms": terms})
    metadata = {METADATA_KEY: info.model_dump_json(exclude_none=True)}
    write_bytes(path, safetensors.torch.save(_tensors(network), metadata))


def load_network(model: str | Path | None = None) -> tuple[Network, ModelInfo]:
    """Load a preset or a weights file. A preset without weights gets the same random ones every time."""
    found = find_model(model)
    if found.kind == "untrained":
        preset = PRESETS[found.name]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network = create_network(preset.architecture, {})
        return network.eval(), describe(network, UNTRAINED_USAGE, trained=False)
    if found.weights is None:
        raise InputError(f"{found.name}: PyTorch needs weights; name a preset or a .safetensors file")

    info = read_weights_info(found.weights)
    tensors = safetensors.torch.load(found.weights.read_bytes())
    if any(tensor.dtype != torch.float32 for tensor in tensors.values()):
        # Someone has saved them in another type, such as FP16, so the hash is of what they were before.
        tensors = {name: tensor.float() for name, tensor in tensors.items()}
        info = info.model_copy(update={"weights_hash": _hash(tensors), "terms": terms_of(info)})
    if _hash(tensors) != info.weights_hash:
        raise InputError(
            f"{found.weights}: is damaged or was edited (its tensors do not match their hash); copy it again"
        )
    return restore_network(info.architecture, info.config, tensors, found.weights), info


def restore_network(architecture: str, config: dict, tensors: Mapping[str, Tensor], origin: Path) -> Network:
    """A network that holds `tensors`, which must be exactly the ones that its configuration calls for."""
    with torch.random.fork_rng(devices=[]):
        network = create_network(architecture, config, origin, sum(map(torch.numel, tensors.values())))
    expected = network.state_dict()
    for name in sorted(expected.keys() | tensors.keys()):
        if name not in expected or name not in tensors or tensors[name].shape != expected[name].shape:
            raise InputError(f"{origin}: tensor {name} does not fit this {architecture}; use a complete file")
    network.load_state_dict(tensors)
    _check_values(network, origin)
    return network.eval()


def _tensors(network: Network) -> dict[str, Tensor]:
    return {name: tensor.float().cpu().contiguous() for name, tensor in network.state_dict().items()}


def _hash(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _check_values(network: Network, origin: Path) -> None:
    for name, tensor in network.state_dict().items():
        if not tensor.isfinite().all():
            raise InputError(f"{origin}: tensor {name} holds NaN or infinity; use an earlier checkpoint")
    for name, module in network.named_modules():
        if (find_fault := getattr(module, "weights_fault", None)) and (fault := find_fault()):
            raise InputError(f"{origin}: {name} {fault}; use an earlier checkpoint")
