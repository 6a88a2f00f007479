"""The whole loss of a network with the airlight head, which gives its maps with no guided fit."""

import torch
from torch import Tensor

from unhaze.picture.formula import change_of
from unhaze.picture.maps import Maps, from_cells
from unhaze.training import close_up
from unhaze.training.config import Loss
from unhaze.training.losses import PAIRED
from unhaze.training.probes import Probes
from unhaze.training.reading import haze_between, reading_loss
from unhaze.training.real_fog import masking_loss, real_fog_terms
from unhaze.training.spatial import resize_like
from unhaze.training.synthesis.haze import Batch

# Of the terms on fog, as multiples of `loss.real_fog`.
FOG_WEIGHTS = {
    "contrast": 4,
    "veil": 94,
    "ground": 20,
    "cast": 25,
    "tint": 3,
    "blotches": 12,
    "clouds": 5,
    "dimmed": 12,
    "figure": 17,
    "grain": 0.5,
    "bands": 8,
    "excess": 4,
    "crushing": 114,
    "lettering": 5,
    "colour": 13,
    "speckle": 22,
    "halo": 150,
    "masking": 4,
}
# Ground that is darkened by this share counts double. So dim fog keeps its veil rather than lose its road.
DARKENED = 0.15


def term_weights(loss: Loss) -> dict[str, float]:
    """By the names that `paired_terms` and `fog_terms` give."""
    on_fog = {f"fog_{name}": loss.real_fog * weight for name, weight in FOG_WEIGHTS.items()}
    return loss.model_dump() | on_fog | {"fog_reading": loss.reading / 2}


def paired_terms(cells: Tensor, batch: Batch, names: tuple[str, ...]) -> dict[str, Tensor]:
    """The reading's, and those of `losses.PAIRED` that are named."""
    hazy, clear = batch
    output = hazy + change_of(hazy, _enlarged(cells, hazy))
    terms = {name: PAIRED[name](output, clear) for name in names}
    return terms | {"reading": reading_loss(from_cells(cells).haze, haze_between(hazy, clear))}


def fog_terms(cells: Tensor, fog: Probes) -> dict[str, Tensor]:
    """`cells` are those of `fog.shown`, and then those of `fog.twins`."""
    own, beside, masked = (
        _enlarged(part, fog.pictures) for part in cells.split([*map(len, (fog.shown, fog.things, fog.masks))])
    )
    split = len(fog.things)
    busy = fog.twins[:split]
    # Without the figure and the faults, which are not the scene's.
    effect = change_of(fog.pictures, own)
    gain = close_up.contrast_gain(own, fog.pictures)
    colour, speckle = close_up.colour_losses(own, fog.pictures)
    terms = real_fog_terms(fog.pictures, fog.pictures + effect)
    terms["ground"] = terms["ground"] * (1 + terms["ground"] / DARKENED)
    terms |= {
        "figure": close_up.figure_loss(gain, fog.figures),
        "grain": close_up.grain_loss(gain, fog.shown, fog.figures),
        "bands": close_up.bands_loss(fog.shown, change_of(fog.shown, own), fog.figures),
        "excess": close_up.excess_loss(gain),
        "crushing": close_up.crushing_loss(own, fog.pictures, torch.ones_like(gain)),
        "lettering": close_up.crushing_loss(beside, busy, fog.things)
        + close_up.shortfall_loss(close_up.contrast_gain(beside, busy), close_up.LETTERING_GAIN, fog.things),
        "colour": colour,
        "speckle": speckle,
        "halo": close_up.halo_loss(change_of(fog.pictures[:split], beside) - effect[:split], fog.things),
    }
    if len(fog.masks):
        terms["masking"] = masking_loss(effect[split:], change_of(fog.pictures[split:], masked), fog.masks)
    reading, haze, is_least = from_cells(cells).haze, *(part.repeat(2, 1, 1, 1) for part in fog.haze)
    terms["reading"] = reading_loss(reading, haze, is_least)
    return {f"fog_{name}": term.mean() for name, term in terms.items()}


def _enlarged(cells: Tensor, like: Tensor) -> Maps:
    return from_cells(cells).each(lambda part: part if part.shape[2:] == (1, 1) else resize_like(part, like))
