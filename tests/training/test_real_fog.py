"""The loss on real fog must prefer a good result to each kind of bad one."""

import pytest
import torch

from unhaze.training.real_fog import clipping_loss, masking_loss, real_fog_batch, real_fog_loss, thicken
from unhaze.training.rng import Rng

SIDE, LIGHT = 64, 0.7
RANDOM = torch.Generator().manual_seed(0)
# A blank sky over textured ground.
CLEAR = torch.full((1, 3, SIDE, SIDE), LIGHT)
CLEAR[..., 24:, :] = 0.25 + 0.35 * torch.rand(40, SIDE, generator=RANDOM)
FOG = LIGHT + 0.4 * (CLEAR - LIGHT)
IN_SKY = (torch.arange(SIDE) < 20).view(-1, 1)
FAULTS = {
    "left alone": FOG,
    "a dark road": torch.where(IN_SKY, CLEAR, CLEAR - 0.15),
    "a cast": CLEAR + torch.tensor([-0.02, 0, 0.02]).view(3, 1, 1),
    "a blotchy sky": CLEAR + IN_SKY * 0.02 * torch.randn(SIDE, SIDE, generator=RANDOM),
    "a halo": CLEAR + IN_SKY * 0.1 * torch.linspace(0, 3.2, SIDE).view(-1, 1) ** 4,
    "a white sky": torch.where(IN_SKY, 1.0, CLEAR),
    "a cloud": CLEAR - IN_SKY * 0.07 * torch.linspace(0, torch.pi, SIDE).sin() ** 2,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_costs_more_than_the_clear_scene(fault):
    assert real_fog_loss(FOG, FAULTS[fault]) > real_fog_loss(FOG, CLEAR) + 0.05


def test_only_the_scenes_own_detail_counts_as_contrast():
    def with_detail(detail):
        result = FOG.clone()
        result[..., 24:, :] += detail - 0.17
        return real_fog_loss(FOG, result)

    detail = 0.5 * (FOG[..., 24:, :] - FOG[..., 24:, :].mean())
    assert with_detail(detail) < with_detail(detail.flip(3)) - 0.2


def test_the_veil_is_not_to_be_removed_by_tinting():
    fog = FOG - torch.tensor([0, 0, 0.01]).view(3, 1, 1)
    real_fog_loss(fog, result := fog.clone().requires_grad_()).backward()
    pull = result.grad.abs().sum((0, 2, 3))
    assert (pull / pull.sum()).tolist() == pytest.approx([0.3, 0.6, 0.1], abs=1e-3)


@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_a_blank_picture_has_a_finite_gradient(level):
    fog = torch.full((1, 3, SIDE, SIDE), level)
    real_fog_loss(fog, result := fog.clone().requires_grad_()).backward()
    assert result.grad.isfinite().all()


def test_clipping_counts_the_pixels_that_are_newly_black_or_white():
    result = CLEAR.clone()
    assert clipping_loss(FOG, result) < 1e-3
    result[..., :4, :], result[..., -4:, :] = 1, 0.04
    assert 8 / SIDE <= clipping_loss(FOG, result) < 10 / SIDE
    assert clipping_loss(result, result) < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_a_mask_costs_what_it_changes_outside_itself(seed):
    fog = real_fog_batch(FOG.repeat(6, 2, 1, 1), Rng([seed], torch.device("cpu")))
    changed = (fog.covered != fog.pictures[:2]).any(1, keepdim=True)
    assert changed.any() and not (changed > fog.masks).any()
    effect = fog.pictures[:2] ** 2 - fog.pictures[:2]
    assert masking_loss(effect, effect + fog.masks, fog.masks) == 0
    assert masking_loss(effect, 0 * effect, fog.masks) > 0.8


def test_some_pictures_get_more_of_their_own_fog():
    tinted = FOG * torch.tensor([1, 0.9, 0.7]).view(3, 1, 1)
    thick, transmission = thicken(tinted.repeat(50, 1, 1, 1), Rng([0], torch.device("cpu")))
    contrast = thick[:, 1].std((1, 2)) / tinted[0, 1].std()
    assert torch.allclose(contrast, transmission.flatten(), atol=1e-3)
    assert 10 < (contrast < 0.81).sum() < 30
    assert 0.14 < contrast.min() < 0.3
    assert torch.allclose(thick[:, 2] / thick[:, 0], torch.tensor(0.7), atol=1e-3)
