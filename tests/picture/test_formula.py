"""The formula is arranged for speed. Here it is as saved weights know it, in FP64."""

import numpy as np
import pytest
import torch

import unhaze.model.arrays  # noqa: F401
from tests.picture.made_maps import airlight_maps
from unhaze.kernels import cpu
from unhaze.picture.accelerators.cpu import VectorSteps
from unhaze.picture.apply import apply
from unhaze.picture.formula import Terms, change_of, terms_of

SIDE = 64
SHARES = torch.tensor([0.299, 0.587, 0.114], dtype=torch.float64).view(1, 3, 1, 1)


def plainly(rgb, maps):
    asked = rgb * maps.gain + maps.offset
    luma, linear = ((part * SHARES).sum(1, keepdim=True) for part in (rgb, asked))
    y = luma.clamp(0, 1)
    step = (linear + maps.luma_gain * luma).clamp(torch.maximum(-0.8 * y, -4 * (1 - y)), 0.6 * (1 - y))
    step = step + maps.tone * (y + step) * (1 - y - step)
    return step + (asked - linear) * (8 * (1 - y)).clamp(max=1)


def in_fp64(array):
    return torch.tensor(array, dtype=torch.float64)


def pixels(least, most):
    """Of every luma, with black and white themselves."""
    rng = np.random.default_rng(0)
    rgb = rng.uniform(least, most, (1, 1, SIDE, SIDE)) + rng.uniform(-0.1, 0.1, (1, 3, SIDE, SIDE))
    rgb[:, :, 0], rgb[:, :, 1] = 0, 1
    return np.float32(rgb.clip(least, most))


@pytest.mark.parametrize("pivot", [-0.2, 0.1, 0.6, 1.3])
@pytest.mark.parametrize(("form", "least", "most"), [(Terms.line_in_range, 0, 1), (Terms.line, -0.2, 1.2)])
@pytest.mark.parametrize(("strength", "white"), [(1, 1), (0.7, 255)])
def test_the_terms_give_the_plain_formula(pivot, form, least, most, strength, white):
    rgb, maps = pixels(least, most), airlight_maps(SIDE, SIDE, strongest=8, pivot=pivot)
    expected = strength * plainly(in_fp64(rgb), maps.each(in_fp64)).numpy()
    line = form(terms_of(maps, strength, white=white), rgb * white)
    np.testing.assert_allclose(line.change(rgb * white) / white, expected, rtol=0, atol=2e-5)
    np.testing.assert_allclose(line.result(rgb * white) / white, rgb + expected, rtol=0, atol=2e-5)


def test_the_gradients_are_the_plain_formulas():
    rgb, maps = pixels(-0.2, 1.2)[:, :, 2:], airlight_maps(SIDE, SIDE - 2)._replace(haze=None)

    def gradients(formula, dtype):
        def leaf(array):
            return torch.tensor(array, dtype=dtype, requires_grad=True)

        given, own = leaf(rgb), maps.each(leaf)
        return torch.autograd.grad(formula(given, own).square().mean() * rgb.size, [given, *own[:4]])

    for found, expected in zip(
        gradients(change_of, torch.float32), gradients(plainly, torch.float64), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("form", [Terms.line, Terms.line_in_range])
def test_no_strength_leaves_every_bit(form):
    rgb = pixels(0, 1)
    line = form(terms_of(airlight_maps(SIDE, SIDE), 0.0), rgb)
    np.testing.assert_array_equal(line.result(rgb), rgb)


@pytest.mark.parametrize("pivot", [-0.2, 0.6, 1.3])
def test_white_stays_white_to_the_last_bit(pivot):
    """Or `(255 * picture).astype(np.uint8)` would make it 254."""
    white = np.ones((1, 3, SIDE, SIDE), np.float32)
    for tone in np.linspace(-0.8, 0.8, 9):
        maps = airlight_maps(6, 5, pivot=pivot, tone=tone)
        assert (apply(maps, white, 0.9) == 1).all()
        for library in cpu.libraries().values():
            VectorSteps(library).apply_planes(maps, list(white[0]), list(found := white[0] * 0), 0.9)
            assert (found == 1).all()
