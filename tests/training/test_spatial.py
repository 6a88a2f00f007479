import pytest
import torch
from torch.nn import functional as F

from tests.networks import pictures
from unhaze.training.spatial import resize_like


@pytest.mark.parametrize("size", [(5, 9), (40, 23), (3, 4)])
def test_resizing_is_bilinear(size):
    images = pictures(2, 5, 9)
    torch.testing.assert_close(
        resize_like(images, torch.empty(size)), F.interpolate(images, size, mode="bilinear")
    )
