import pytest
import torch

from tests.networks import pictures
from unhaze.training.reading import Haze, haze_between, reading_loss, unless_blank

CLEAR = pictures(1, 128, 128)


@pytest.mark.parametrize("transmission", [1, 0.7, 0.25])
@pytest.mark.parametrize("light", [0.2, 0.9])
def test_haze_is_measured_whatever_its_light_and_the_noise(transmission, light):
    noise = 0.01 * torch.randn(CLEAR.shape, generator=torch.Generator().manual_seed(2))
    hazy = light + transmission * (CLEAR - light) + noise
    assert haze_between(hazy, CLEAR).item() == pytest.approx(1 - transmission, abs=0.02)


def test_a_blank_sky_does_not_thin_the_haze_and_a_blank_picture_has_none():
    clear = CLEAR.clone()
    clear[..., :96, :] = 0.8
    assert haze_between(0.4 + 0.5 * clear, clear).item() == pytest.approx(0.5, abs=0.01)
    assert haze_between(clear[..., :64, :], clear[..., :64, :]) == 0


@pytest.mark.parametrize(
    ("reading", "is_least", "pull"), [(0.1, False, 1), (0.1, True, 1), (0.7, False, -1), (0.7, True, 0)]
)
def test_real_fog_may_read_higher_than_its_least(reading, is_least, pull):
    reading = torch.tensor(reading, requires_grad=True)
    reading_loss(reading, torch.tensor(0.4), torch.tensor(is_least)).backward()
    assert -reading.grad.round(decimals=4).sign() == pull


def test_fog_that_shows_nothing_has_no_least_reading():
    fog = 0.6 + torch.cat([0.1 * CLEAR, 0.002 * CLEAR])
    known = unless_blank(Haze(torch.ones(2, 1, 1, 1), torch.zeros(2, 1, 1, 1).bool()), fog)
    assert (known.amount.flatten().tolist(), known.is_least.flatten().tolist()) == ([1, 0], [False, True])
