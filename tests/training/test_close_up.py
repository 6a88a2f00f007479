"""Each loss at full size must charge for its own fault, and not for a good result."""

import math

import pytest
import torch

from unhaze.picture.colour import luma
from unhaze.picture.formula import change_of
from unhaze.picture.maps import Maps
from unhaze.training import close_up

SIDE, LIGHT = 48, 0.7
# A blank sky over ground that has detail in both lightness and colour.
FOG = torch.full((1, 3, SIDE, SIDE), LIGHT)
FOG[..., 24:, :] = 0.5 + 0.04 * torch.rand(3, 24, SIDE, generator=torch.Generator().manual_seed(0))
EVERYWHERE = torch.ones(1, 1, SIDE, SIDE)
SKY = EVERYWHERE * (torch.arange(SIDE) < 22).view(-1, 1)


def stretch(luma_gain=1.0, colour_gain=1.0, tone=0.0):
    """Maps that multiply contrast about the airlight, and colour about grey."""
    gain, total = (colour_gain - 1) * EVERYWHERE, (luma_gain - 1) * EVERYWHERE
    return Maps(gain, -LIGHT * total.repeat(1, 3, 1, 1), total - gain, tone * EVERYWHERE)


def test_the_contrast_gain_is_what_applying_the_maps_gives():
    maps = stretch(2.5, 1.5, tone=0.4)
    step = luma(change_of(FOG + 0.001, maps) - change_of(FOG, maps))
    torch.testing.assert_close(close_up.contrast_gain(maps, FOG), 1 + step / 0.001, rtol=0.01, atol=0)


def test_only_a_shortfall_within_the_mask_costs():
    gain = 1 + 3 * SKY
    assert close_up.shortfall_loss(gain, 3, SKY) == 0
    assert close_up.shortfall_loss(gain, 3, 1 - SKY) == pytest.approx(1.1, abs=0.01)


def test_a_figure_that_gains_too_little_costs_more_than_one_that_gains_too_much():
    low, right, high = (
        close_up.figure_loss(factor * close_up.FIGURE_GAIN * EVERYWHERE, SKY) for factor in (0.5, 1, 2)
    )
    assert low > high > right == 0


def test_gain_costs_anywhere_once_it_is_extreme():
    assert close_up.excess_loss(4 * EVERYWHERE) == 0 < close_up.excess_loss(1 + 6 * SKY)


def test_gain_costs_in_blank_fog_but_not_on_detail_or_a_figure():
    assert close_up.grain_loss(1 + 3 * SKY, FOG, 0 * SKY) > math.log(4 / close_up.BLANK_GAIN)
    assert close_up.grain_loss(4 - 3 * SKY, FOG, 0 * SKY) < 0.01
    assert close_up.grain_loss(1 + 3 * SKY, FOG, SKY) == 0


def test_blank_fog_may_gain_less_in_the_sky_and_where_it_is_grainy():
    rows = torch.arange(SIDE).view(-1, 1)
    high, low = (1 + 1.5 * EVERYWHERE * part for part in (rows < 5, (rows > 15) & (rows < 21)))
    grainy = FOG + 0.003 * SKY * torch.randn(SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    assert close_up.grain_loss(low, FOG, 0 * SKY) < 1e-6
    assert close_up.grain_loss(high, FOG, 0 * SKY) > 0.1
    assert close_up.grain_loss(low, grainy, 0 * SKY) > 0.02


def test_bands_cost_when_they_gain_but_not_detail_nor_a_figure():
    def cost(pictures, gain, figures=0 * SKY):
        return close_up.bands_loss(pictures, (gain - 1) * (pictures - LIGHT), figures)

    banded = FOG + SKY * (torch.arange(SIDE) // 3 % 2).view(-1, 1) * 2 / 255
    assert cost(banded, 3) > cost(banded, 2) > cost(banded, 1.2) == 0
    assert cost(FOG, 3) == 0
    blown = torch.cat([torch.ones_like(FOG), banded], 2)
    assert close_up.bands_loss(blown, 2 * (blown - LIGHT) * (blown < 1), 0 * blown[:, :1]) > 1
    figure = torch.zeros_like(SKY)
    figure[..., 4:9, 4:6] = 1
    assert cost(FOG - 0.02 * figure, 3, figure) == 0


def test_crushing_the_ground_costs_and_has_a_gradient_past_the_toe():
    assert close_up.crushing_loss(stretch(2), FOG, EVERYWHERE) == 0
    gain = torch.tensor(6.0, requires_grad=True)
    close_up.crushing_loss(stretch(gain), FOG, EVERYWHERE).backward()
    assert gain.grad > 0.1


def test_details_must_gain_colour_and_blank_fog_must_not():
    wanted = close_up.COLOUR_GAIN
    grey, noisy, good = (
        close_up.colour_losses(stretch(2, gain), FOG) for gain in (1, wanted, wanted - (wanted - 1) * SKY)
    )
    assert max(good) < 0.05
    assert grey[0] > 0.6
    assert noisy[1] > 0.6


def test_colour_that_is_vivid_already_is_not_asked_to_double():
    sodium = FOG * torch.tensor([1, 0.6, 0.2]).view(3, 1, 1)
    mild, doubled = (close_up.colour_losses(stretch(2, gain), sodium)[0] for gain in (1.2, 2))
    assert mild < doubled


def test_a_halo_and_a_fringe_cost_but_the_thing_itself_may_change():
    thing, around = torch.zeros(2, 1, 1, SIDE, SIDE)
    thing[..., 10:20, 10:20] = around[..., 6:24, 6:24] = 1
    grey, cyan = (0.02 * torch.tensor(colour).view(3, 1, 1) for colour in ([1, 1, 1], [-1, 1, 1]))
    assert close_up.halo_loss(grey * thing, thing) == 0
    assert close_up.halo_loss(cyan * around, thing) > close_up.halo_loss(grey * around, thing) > 0.03
