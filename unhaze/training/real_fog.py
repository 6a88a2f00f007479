"""Learning from real fog, which has no clear twin: the loss says what a good result is like.

Pictures are (N, 3, H, W) in [0, 1], at the working size.
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from unhaze.picture.colour import weighted
from unhaze.training.rng import Rng
from unhaze.training.spatial import box_mean, coordinates

THICKENED_SHARE = 0.4
# The mean detail of a clear road. The less of it a picture has, the more gain it is given, though not all
# that would restore it: most of what is missing is hidden, not faint.
CLEAR_DETAIL, GAIN_EXPONENT, GAIN_LIMITS = 0.048, 0.6, (1.35, 5.0)
# The share of the veil over a picture's busier parts that may stay.
VEIL_KEPT = 0.37
# But no part need be darker than this gain makes it. In thick fog that would draw a cloud round things.
MOST_VEIL_GAIN = 7
# The grey of a lit road. Bright fog may be taken down to it, and dim fog must not get dimmer.
LIT_ROAD, GROUND_KEPT = 0.42, 0.95
# Greys past which detail is lost to the eye, and how softly they are counted.
BLACK, WHITE, SOFTNESS = 0.06, 0.98, 0.008
# Detail this faint is the sensor's and the codec's, not the scene's.
NOISE = 0.003
WEIGHTS = {
    "contrast": 1.3,
    "veil": 7,
    "ground": 3,
    "cast": 20,
    "tint": 8,
    "blotches": 22,
    "clouds": 5,
    "dimmed": 1.5,
}

_PICTURE = (1, 2, 3)


class RealFog(NamedTuple):
    pictures: Tensor
    # One of the camera's own pixels for each of theirs. Shrinking hides the darkest, which clip first.
    pixels: Tensor
    # The first few pictures as the runtime shows them to a network when they have a mask, and those masks.
    covered: Tensor
    masks: Tensor


def real_fog_batch(crops: Tensor, rng: Rng) -> RealFog:
    """`crops` has the three channels of the pictures, and then those of their pixels."""
    pictures, pixels = thicken(vary_exposure(crops, rng), rng)[0].chunk(2, 1)
    return RealFog(pictures, pixels, *cover(pictures[: max(1, len(pictures) // 3)], rng))


def vary_exposure(crops: Tensor, rng: Rng) -> Tensor:
    """Other exposures and white balances, so that a few hundred pictures are not learnt by heart."""
    look = rng.uniform(len(crops), 0.85, 1.08) * rng.tint(len(crops), 0.02)
    return crops * look.repeat(1, crops.shape[1] // 3, 1, 1)


def thicken(crops: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """Put more of their own fog in front of some pictures, since few were taken in the very thickest.

    Also gives the transmission of what was added.
    """
    count, fog = len(crops), crops[:, :3]
    veil = _dark_channel(fog)
    weights = (40 * veil.flatten(1)).softmax(1).view_as(veil)
    light = (fog * weights).sum((2, 3), keepdim=True) * rng.uniform(count, 0.9, 1.05)
    transmission = rng.log_uniform(count, 0.15, 0.8) ** rng.bernoulli(count, THICKENED_SHARE)
    return light.repeat(1, crops.shape[1] // 3, 1, 1).lerp(crops, transmission).clamp(0, 1), transmission


def cover(fog: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """The pictures with a box filled by the mirror image of what lies beside it, and the box's mask."""
    count, width = len(fog), fog.shape[3]
    x, y = coordinates(fog)
    edge, side = rng.numpy.uniform(0.2, 0.8), float(rng.numpy.choice((-1, 1)))
    across, down = side * (x - edge), y - rng.uniform(count, 0, 0.6)
    masks = (across > 0) & (across < rng.uniform(count, 0.2, 0.45))
    masks = masks & (down > 0) & (down < rng.uniform(count, 0.25, 0.6))
    return torch.where(masks, fog.flip(3).roll(round(2 * edge * width), 3), fog), masks.float()


def masking_loss(plain: Tensor, covered: Tensor, masks: Tensor) -> Tensor:
    """How much a mask changes the effect on the rest of the picture, as a share of that effect.

    `plain` and `covered` are what is added to the picture, without the mask and with it.
    """
    rest = 1 - masks
    effect = _mean(plain.detach().abs(), rest)
    return (_mean((covered - plain).abs(), rest) / (effect + 0.02)).mean()


def clipping_loss(pixels: Tensor, result: Tensor) -> Tensor:
    """About the share of pixels that are newly black or white, and more the further they go."""
    before, after = _grey(pixels), _grey(result)
    past = torch.maximum(BLACK - after, after - WHITE)
    unclipped = torch.maximum(BLACK - before, before - WHITE) < -SOFTNESS
    return (unclipped * (torch.sigmoid(past / SOFTNESS) + 10 * F.relu(past))).mean()


def real_fog_loss(fog: Tensor, result: Tensor) -> Tensor:
    terms = real_fog_terms(fog, result)
    return torch.stack([WEIGHTS[name] * term.mean() for name, term in terms.items()]).sum()


def real_fog_terms(fog: Tensor, result: Tensor) -> dict[str, Tensor]:
    """More detail and less veil, with the ground still lit, and no new tint or blotches. By picture."""
    before, after = _grey(fog), _grey(result.clamp(0, 1))
    old, new = _detail(before), _detail(after)
    busy = _blur(old.abs(), 9)
    busier = (busy >= busy.flatten(1).median(1).values.view(-1, 1, 1, 1)).float()
    blank = torch.exp(-_blur(old.abs(), 5) / NOISE)

    amount = old.abs().mean(_PICTURE) + 1e-5
    wanted = ((CLEAR_DETAIL / amount) ** GAIN_EXPONENT).clamp(*GAIN_LIMITS)
    # Only detail that follows the input's counts, so that noise earns nothing.
    gain = (old.sign() * new).mean(_PICTURE) / amount
    contrast = (gain.clamp(min=0.1) / wanted).log().abs()

    dark = _dark_channel(fog)
    light = dark.amax(_PICTURE, keepdim=True)
    allowed = torch.maximum(VEIL_KEPT * dark, light + MOST_VEIL_GAIN * (dark - light))
    # Through the grey alone. Else a network lowers blue, keeps the road lit with green, and so tints it.
    left = _dark_channel(after + (result.clamp(0, 1) - after).detach())
    veil = F.relu(_mean(left - allowed, busier) - BLACK / 2)
    grounds = [grey[:, :, grey.shape[2] // 2 :].mean(_PICTURE) for grey in (before, after)]
    ground = F.relu(GROUND_KEPT - grounds[1] / grounds[0].clamp(0.02, LIT_ROAD))

    tints = [_blur(picture - picture.mean(1, keepdim=True), 3) for picture in (fog, result)]
    strengths = [(tint.square().sum(1, keepdim=True) + 1e-6).sqrt() for tint in tints]
    veiled = torch.exp(8 * (dark - light))
    cast, tint = _mean(F.relu(strengths[1] - strengths[0]), veiled), (tints[1] - tints[0]).abs()

    # Where there is nothing to see, the change must be even: a halo is as plain there as a blotch.
    change = after - before
    blotches = _mean(_detail(change).abs() + 0.5 * (change - _blur(change, 21)).abs(), blank)
    # Fog lies in layers, so a change from sky to road looks natural, and one from side to side does not.
    layers = (change * blank).mean(3, keepdim=True) / (blank.mean(3, keepdim=True) + 1e-4)
    clouds = _mean((change - layers).abs(), blank)
    # The sky may be dimmed a little, but no more than the fog before it.
    dimmed = _mean(F.relu(-change - 0.04) + F.relu(change - 0.12), blank)
    terms = contrast, veil, ground, cast, tint, blotches, clouds, dimmed
    return dict(zip(WEIGHTS, terms, strict=True))


def _grey(pictures: Tensor) -> Tensor:
    return weighted(pictures, (0.3, 0.6, 0.1))


def _blur(pictures: Tensor, side: int) -> Tensor:
    return box_mean(pictures, side // 2)


def _detail(grey: Tensor) -> Tensor:
    return grey - _blur(grey, 5)


def _dark_channel(pictures: Tensor) -> Tensor:
    """The least value within a pixel of each. Slices are far quicker than pooling, on a CPU."""
    dark = F.pad(reduce(_least, pictures.split(1, 1)), (1, 1, 1, 1), value=1e3)
    dark = reduce(_least, (dark[:, :, :-2], dark[:, :, 1:-1], dark[:, :, 2:]))
    return reduce(_least, (dark[..., :-2], dark[..., 1:-1], dark[..., 2:]))


def _least(first: Tensor, second: Tensor) -> Tensor:
    """`torch.minimum`, whose own gradient is several times slower on a CPU."""
    if not first.requires_grad:
        return first.minimum(second)
    return first.lerp(second, (first.detach() - second.detach()).sign_().add_(1).mul_(0.5))


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """Of each picture. The constant keeps a few pixels from standing for the whole."""
    return (values * weights).mean(_PICTURE) / (weights.mean(_PICTURE) + 0.02)
