import pytest
import torch

from tests.networks import pictures, tiny_network
from unhaze.base.errors import InputError
from unhaze.model import airlight
from unhaze.model.networks import ARCHITECTURES
from unhaze.picture.apply import apply
from unhaze.picture.colour import luma
from unhaze.picture.maps import from_cells


def change(cells, images):
    return apply(from_cells(cells), images) - images


def any_maps(images):
    """The maps of a U-Net that gives whatever it likes."""
    shape = len(images), airlight.OUTPUTS, *(side // 8 for side in images.shape[2:])
    return airlight.Head(8)(torch.randn(shape, generator=torch.Generator().manual_seed(0)), images)


def test_maps_of_zeros_change_nothing():
    assert change(torch.zeros(2, 7, 4, 4), pictures(2, 32, 32)).abs().max() == 0


def test_no_output_of_the_network_tints_a_grey_picture_or_dims_white():
    grey = pictures(8, 32, 32)[:, :1].repeat(1, 3, 1, 1)
    grey[..., :5, :5] = 1
    added = change(any_maps(grey), grey)
    assert added.abs().max() > 0.2
    assert (added - added[:, :1]).abs().max() < 1e-4
    assert added[..., :5, :5].abs().max() < 1e-4


def test_luma_stays_in_range_and_in_order():
    ramp = torch.linspace(0, 1, 256).expand(8, 3, 1, -1)
    maps = any_maps(pictures(8, 32, 32))[..., :1, :1]
    after = luma(ramp + change(maps, ramp))
    assert after.diff().min() > 0
    assert after.min() > -1e-5
    assert after.max() < 1 + 1e-5


def test_the_head_needs_cells():
    with pytest.raises(InputError, match="set `cell`"):
        tiny_network("fourier-rwkv", head="airlight")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_any_size_works_and_pictures_do_not_affect_each_other(architecture):
    network, hazy = tiny_network(architecture, cell=8, head="airlight"), pictures(2, 17, 131)
    hazy[1] = 0.4 + 0.2 * hazy[1]
    with torch.no_grad():
        together = network(hazy)
        assert together.shape == hazy.shape
        torch.testing.assert_close(together[1:], network(hazy[1:]))
