"""The presets, and what a `--model` argument refers to. Needs no PyTorch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError, safe_open

from unhaze.base.documents import parse_json
from unhaze.base.errors import InputError
from unhaze.base.files import check_input
from unhaze.base.info import METADATA_KEY, InferenceSettings, ModelInfo, Size
from unhaze.base.releases import APACHE, RELEASED, RESEARCH_ONLY, ReleasedWeights, released_as

SHIPPED = Path(__file__).parents[1] / "weights"
DEFAULT = "fourier-rwkv-open"
# For weights that were trained with no working size.
FALLBACK_SIZE = Size(256, 256)
UNTRAINED_USAGE = InferenceSettings(mode="native", working_size=FALLBACK_SIZE)


@dataclass(frozen=True)
class Preset:
    architecture: str
    summary: str
    # Stated only where there is no weights file to count them in.
    parameters: int | None = None
    # Of its weights, which take them from their training pictures.
    terms: str | None = None

    @property
    def trained(self) -> bool:
        return self.parameters is None


PRESETS = {
    DEFAULT: Preset("fourier-rwkv", "the default, for edge devices", terms=APACHE),
    "fourier-rwkv-small": Preset("fourier-rwkv", "the same, with research data too", terms=RESEARCH_ONLY),
    "laplace-mamba-small": Preset("laplace-mamba", "for edge devices", terms=RESEARCH_ONLY),
    "fourier-rwkv": Preset("fourier-rwkv", "the paper's size", parameters=5_306_848),
    "laplace-mamba": Preset("laplace-mamba", "the paper's size", parameters=10_059_771),
}


# Of convolutions and matrix products, for one picture at the working size. A test counts them, in PyTorch.
MULTIPLY_ADDS = {
    "fourier-rwkv-open": 11_475_712,
    "fourier-rwkv-small": 13_715_200,
    "laplace-mamba-small": 2_725_664,
    "fourier-rwkv": 15_829_127_616,
    "laplace-mamba": 15_153_048_064,
}


@dataclass(frozen=True)
class ModelFile:
    """The files behind a model. A trained preset has both weights and a graph at its working size."""

    kind: Literal["weights", "onnx", "engine", "untrained"]
    name: str
    weights: Path | None = None
    graph: Path | None = None
    engine: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.weights, self.graph, self.engine) if path]


def find_model(model: str | Path | None = None) -> ModelFile:
    """Resolve a preset's name or a file's path; None is the default preset."""
    name = DEFAULT if model is None else str(model)
    if name.lower() in PRESETS:
        name = name.lower()
        if not PRESETS[name].trained:
            return ModelFile("untrained", name)
        return ModelFile("weights", name, SHIPPED / f"{name}.safetensors", SHIPPED / f"{name}.onnx")
    for weights in released_as(name):
        raise InputError(
            f"{name}: no longer ships; name {weights.preset}, or for {weights}, "
            f"{weights.how_to_get} and name that file"
        )

    path = Path(name)
    files = {
        ".safetensors": ModelFile("weights", name, weights=path),
        ".onnx": ModelFile("onnx", name, graph=path),
        ".engine": ModelFile("engine", name, engine=path),
    }
    suffix = path.suffix.lower()
    if suffix in (".pth", ".pt", ".pkl", ".ckpt"):
        raise InputError(f"{name}: is a PyTorch checkpoint; convert it with `unhaze import` first")
    if suffix not in files:
        raise InputError(
            f"{name}: is not a model; name a {', '.join(files)} file or one of {', '.join(PRESETS)}"
        )
    check_input(path)
    return files[suffix]


def read_weights_info(path: Path) -> ModelInfo:
    """What a weights file says about itself, without loading its tensors."""
    check_input(path)
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
    except SafetensorError:
        raise InputError(f"{path}: is cut off, damaged or not a safetensors file; copy it again") from None
    if METADATA_KEY not in metadata:
        raise InputError(f"{path}: holds no unhaze model; make one with `unhaze train` or `unhaze import`")
    return parse_json(ModelInfo, metadata[METADATA_KEY], path)


def preset_with(weights_hash: str) -> str | None:
    """The preset that has these weights, whatever file they were read from."""
    trained = (name for name, preset in PRESETS.items() if preset.trained)
    return next(
        (
            name
            for name in trained
            if read_weights_info(SHIPPED / f"{name}.safetensors").weights_hash == weights_hash
        ),
        None,
    )


def retired_weights(weights_hash: str) -> ReleasedWeights | None:
    """Where these weights are from, if a preset had them once and none has them now."""
    return None if preset_with(weights_hash) else RELEASED.get(weights_hash)


def terms_of(info: ModelInfo) -> str | None:
    if preset := preset_with(info.weights_hash):
        return PRESETS[preset].terms
    return (RELEASED.get(info.weights_hash) or info).terms


def working_size_of(preset: str) -> Size:
    weights = find_model(preset).weights
    return (weights and read_weights_info(weights).usage.working_size) or FALLBACK_SIZE


def count_parameters(preset: str) -> int:
    stated = PRESETS[preset].parameters
    if stated is not None:
        return stated
    with safe_open(SHIPPED / f"{preset}.safetensors", framework="numpy") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
