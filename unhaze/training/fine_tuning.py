"""The settings of a run that is given only a model and some footage."""

from pathlib import Path
from typing import Any

from unhaze.base.catalog import find_model, read_weights_info
from unhaze.base.documents import validate
from unhaze.training.config import TrainingConfig
from unhaze.training.progress import read_progress

STEPS = 2000
# The recipe of the shipped weights at a lower rate. configs/fine-tune.yaml has it as a file to edit.
_GUIDED: dict[str, Any] = {
    "synthesis": {
        "weather": {"clear": 0.33, "haze": 0.6, "fog": 0.03, "night": 0.04},
        "as_filmed": 0.45,
        "cabin": 0.42,
        "max_gain": 4,
    },
    "loss": {"pixel": 0.2, "guided": 1, "contrast": 0.05, "colour": 0.7, "real_fog": 0.03},
    "optimizer": {
        "name": "muon",
        "rate": 2e-4,
        "final_rate": 1e-5,
        "schedule": "linear",
        "warmup_steps": 30,
        "ema": 0.99,
    },
    "batch": 12,
}
# Likewise for the airlight head, after configs/fourier-rwkv-open.yaml. Drawn asphalt replaces its lookalikes.
_AIRLIGHT: dict[str, Any] = _GUIDED | {
    "synthesis": {
        "weather": {"clear": 0.44, "haze": 0.45, "fog": 0.02, "night": 0.09},
        "as_filmed": 0.45,
        "surfaces": 0.12,
        "from_above": 0.36,
        "washed_out": 0.5,
        "snow": 0.1,
        "deepened": 0.85,
        "collages": 0.3,
        "cabin": 0.2,
        "noise": 0.08,
        "compression": 0.03,
        "max_gain": 4,
    },
    "loss": {"pixel": 0.2, "guided": 5, "contrast": 0.05, "colour": 0.7, "real_fog": 0.013, "reading": 0.8},
}
# With the user's own fog to learn from, it counts for more. At the settings above it changes too little.
_AIRLIGHT_ON_FOG: dict[str, Any] = _AIRLIGHT | {
    "loss": _AIRLIGHT["loss"] | {"real_fog": 0.025},
    "optimizer": _AIRLIGHT["optimizer"] | {"rate": 5e-4, "warmup_steps": 10},
}


def fine_tuning(
    model: str,
    data: dict[str, Any],
    output: Path | None = None,
    steps: int | None = None,
    minutes: float | None = None,
) -> TrainingConfig:
    output = output or Path("runs", Path(model).stem)
    if (begun := read_progress(output)) and begun.recipe.get("model") == model:
        # A run keeps the recipe that it began with, which may be an earlier release's.
        recipe = begun.recipe | {"data": begun.recipe.get("data", {}) | data}
    elif (weights := find_model(model).weights) and (
        info := read_weights_info(weights)
    ).usage.mode == "guided":
        if info.gives_maps:
            base, drawn = (_AIRLIGHT_ON_FOG, 0.25) if data.get("fog") else (_AIRLIGHT, 0.5)
            recipe = base | {"data": data | {"detail": 1, "drawn_fog": drawn, "turned": 0.3}}
        else:
            recipe = _GUIDED | {"data": data | {"detail": 1}}
    else:
        recipe = {"data": data, "loss": {"real_fog": _GUIDED["loss"]["real_fog"] if data.get("fog") else 0}}
    settings = {
        "output": output,
        "model": model,
        "steps": steps if steps or minutes else STEPS,
        "minutes": minutes,
        "checkpoint_every": 250,
    }
    return validate(TrainingConfig, recipe | settings, "train")
