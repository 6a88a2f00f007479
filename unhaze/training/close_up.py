"""Losses on what a viewer sees at full size, for the airlight head.

The working picture hides grain, lettering and the darkest pixels, but the maps say what becomes of them.
Maps are enlarged to the pictures' size, and each loss is a mean over the pictures.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from unhaze.picture.colour import luma
from unhaze.picture.formula import SHOULDER
from unhaze.picture.maps import Maps
from unhaze.training.spatial import box_mean, coordinates

# The gains in contrast that are asked for. A codec's bands and grain lie in blank fog, and gain with it.
FIGURE_GAIN, LETTERING_GAIN = 3.4, 1.8
# Blank fog's, high in the sky and lower down. There, a walker whom the network misses must still stand out.
SKY_GAIN, BLANK_GAIN, SKY = 1.5, 2.7, (0.12, 0.3)
# The texture that may be added to it, so fog that is grainy already gains less, down to the sky's gain.
ADDED_GRAIN = 0.002
# The share of a picture that is its blankest part, and the texture that may be added there unseen.
BLANKEST, UNSEEN = 0.13, 0.0012
MOST_GAIN, COLOUR_GAIN = 4.5, 2.55
# The share of its grey that a pixel must keep, and the grey under which it must keep all.
KEPT, BLACK = 0.2, 0.075
# A camera's own pixels stray this many times as far from their surroundings as the working picture's.
SHARPNESS = 2.1
# Chroma from which a detail is vivid already, and from which a whole picture is, as under street lamps.
VIVID_DETAIL, VIVID_PICTURE = 0.05, 0.16

_PICTURE = (1, 2, 3)


def contrast_gain(maps: Maps, pictures: Tensor) -> Tensor:
    """What a faint detail's contrast is multiplied by at each pixel, unless a limit holds it."""
    stretched = _stretched(maps, luma(pictures)).clamp(0, 1)
    return (1 + maps.gain + maps.luma_gain) * (1 + maps.tone * (1 - 2 * stretched))


def shortfall_loss(gain: Tensor, wanted: float, where: Tensor) -> Tensor:
    """How far `gain` is under `wanted` within a mask, as the logarithm of a ratio."""
    return _within(F.relu((wanted / gain).log()), where)


def figure_loss(gain: Tensor, figures: Tensor) -> Tensor:
    """Too much also counts: a gain that follows how plainly the figure shows varies between frames."""
    error = (gain / FIGURE_GAIN).log()
    return _within(torch.maximum(-error, 0.8 * error) + 3 * F.relu(-error) ** 2, figures)


def excess_loss(gain: Tensor) -> Tensor:
    """Gain so high that a soft edge gets a glow, and a codec's blocks stand out."""
    return F.relu((gain / MOST_GAIN).log()).mean()


def grain_loss(gain: Tensor, pictures: Tensor, figures: Tensor) -> Tensor:
    """Gain where there is nothing to see."""
    far = box_mean(figures, 6) == 0
    lowness = ((coordinates(gain)[1] - SKY[0]) / (SKY[1] - SKY[0])).clamp(0, 1)
    allowed = SKY_GAIN + (BLANK_GAIN - SKY_GAIN) * lowness
    allowed = allowed.minimum(1 + ADDED_GRAIN / _busy(pictures)).clamp(min=SKY_GAIN)
    return _within(F.relu((gain / allowed).log()), _blank(pictures) ** 2 * far)


def bands_loss(pictures: Tensor, change: Tensor, figures: Tensor) -> Tensor:
    """The texture that is added to the blankest part of each picture, past what cannot be seen."""
    grey = luma(pictures)
    before, after = ((one - box_mean(one, 4)).abs() for one in (grey, luma(pictures + change)))
    # Bars and a blown sky are blanker than any fog, and cannot gain.
    clipped = box_mean(((grey - 0.5).abs() > 0.485).float(), 4) > 0.5
    busy = box_mean(box_mean(before, 5), 5) + (clipped | (box_mean(figures, 9) > 0))
    limit = busy[..., ::4, ::4].flatten(1).quantile(BLANKEST, 1).view(-1, 1, 1, 1)
    blank = (busy <= limit).float()
    return F.relu(((after - before) * blank).sum(_PICTURE) / blank.sum(_PICTURE) / UNSEEN - 1).log1p().mean()


def crushing_loss(maps: Maps, pictures: Tensor, where: Tensor) -> Tensor:
    """How far pixels are pushed into the toe or the shoulder, which flatten their detail."""
    grey = luma(pictures)
    grey = box_mean(grey, 1).lerp(grey, SHARPNESS).clamp(0, 1)
    stretched = _stretched(maps, grey)
    floor = torch.maximum(KEPT * grey, (0.95 * grey).clamp(max=BLACK))
    # Lamps and glare belong in the shoulder.
    over = F.relu(stretched - grey - SHOULDER * (1 - grey)) * (grey < 0.85)
    past = F.relu(floor - stretched) + 0.3 * over
    return _within((past / 0.03).log1p(), where)


def colour_losses(maps: Maps, pictures: Tensor) -> tuple[Tensor, Tensor]:
    """Coloured details that do not regain their colour, and blank fog whose colour noise gains."""
    chroma = pictures - luma(pictures)
    strength = (chroma - box_mean(chroma, 2)).square().sum(1, keepdim=True)
    details = strength * (strength < VIVID_DETAIL**2)
    details = details / (details.mean(_PICTURE, keepdim=True) + 1e-6)
    vividness = chroma.square().sum(1, keepdim=True).mean(_PICTURE, keepdim=True) / VIVID_PICTURE**2
    wanted = 1.15 + (COLOUR_GAIN - 1.15) * torch.exp(-vividness)
    gain = maps.gain.log1p()
    excess = gain - wanted.log()
    # Too much colour is a fault wherever it is: it turns a grey road orange.
    return (excess.abs() * details + F.relu(excess)).mean(), _within(gain, _blank(pictures) ** 2)


def halo_loss(difference: Tensor, things: Tensor) -> Tensor:
    """`difference` is what drawing the things did to the result. They do not change the air beside them."""
    outside = (things == 0).float()
    ring = outside * (box_mean(things, 4) > 0.02)
    # A glow or a tint all round shows more than the same error in patches.
    glow = (difference * ring).sum((2, 3), keepdim=True) / (ring.sum((2, 3), keepdim=True) + 1)
    glow = luma(glow).abs().mean() + 3 * (glow - luma(glow)).abs().mean()
    return glow + _within(difference.abs(), ring) + _within(difference.abs(), outside)


def _stretched(maps: Maps, grey: Tensor) -> Tensor:
    """The new luma, before the limits and the tone curve."""
    return (1 + maps.gain + maps.luma_gain) * grey + luma(maps.offset)


def _busy(pictures: Tensor) -> Tensor:
    grey = luma(pictures)
    return box_mean((grey - box_mean(grey, 1)).abs(), 3) + 3e-4


def _blank(pictures: Tensor) -> Tensor:
    """Near 1 where a picture has least detail, by its own standard."""
    busy = _busy(pictures)
    typical = busy.log().mean(_PICTURE, keepdim=True).exp()
    return torch.exp(-((busy / typical) ** 2) * 1.5)


def _within(values: Tensor, mask: Tensor) -> Tensor:
    return ((values * mask).sum(_PICTURE) / (mask.sum(_PICTURE) + 1)).mean() / values.shape[1]
