import torch

from unhaze.training.probes import draw_probes, with_figure, with_thing, with_traffic
from unhaze.training.reading import Haze
from unhaze.training.rng import Rng

# A blank sky over busy ground.
FOG = torch.full((24, 3, 128, 128), 0.7)
FOG[..., 64:, :] = 0.2 + 0.4 * torch.rand(64, 128, generator=torch.Generator().manual_seed(0))


def rng():
    return Rng([0], torch.device("cpu"))


def test_a_figure_is_small_and_faint():
    shown, figures = with_figure(FOG, rng())
    difference = (shown - FOG).abs().amax((1, 2, 3)) * 255
    assert 12 < (difference > 1).sum() < len(FOG)
    assert difference.max() < 8
    assert figures.mean((1, 2, 3)).max() < 0.005


def test_things_are_dark_or_bright_and_mostly_stand_in_blank_fog():
    busy, things = with_thing(FOG, rng())
    difference = (busy - FOG).flatten(1)
    assert (difference.amax(1) > 0.1).any()
    assert (difference.amin(1) < -0.1).any()
    assert things[..., :64, :].sum() > 3 * things[..., 64:, :].sum()


def test_a_twin_differs_only_within_its_thing_or_mask():
    probes = draw_probes(FOG, Haze(torch.ones(24, 1, 1, 1), torch.zeros(24, 1, 1, 1).bool()), rng())
    changed = (probes.twins != probes.shown).any(1, keepdim=True)
    assert len(probes.masks) == 6
    assert changed[:18].flatten(1).any(1).all()
    assert changed[18:].any()
    assert not (changed & (torch.cat([probes.things, probes.masks]) == 0)).any()


def test_traffic_stands_on_the_ground_of_some_pictures():
    changed = with_traffic(FOG, FOG.flip(2), rng()) != FOG
    assert 4 < changed.flatten(1).any(1).sum() < 18
    assert not changed[..., :25, :].any()
