"""The CPU's forms of the airlight head and its summary, for each instruction set, against PyTorch's."""

import numpy as np
import pytest
import torch

from tests.kernels.fences import fenced
from tests.kernels.test_cell_statistics import statistics
from unhaze.kernels import cpu
from unhaze.model import airlight
from unhaze.picture.maps import CELL_CHANNELS

pytestmark = pytest.mark.parametrize("library", cpu.libraries().values(), ids=list(cpu.libraries()))
CELL = 4
GRIDS = pytest.mark.parametrize(("rows", "columns"), [(16, 16), (1, 1), (3, 7), (24, 19)])


def drawn(rows, columns):
    """A picture whose cells run from blank to busy, and a U-Net's outputs that reach every limit."""
    generator = torch.Generator().manual_seed(0)
    levels, detail = torch.rand(2, 1, 3, rows, columns, generator=generator)
    levels, detail = (torch.kron(cells, torch.ones(CELL, CELL)) for cells in (levels, detail**4))
    picture = levels.lerp(torch.rand(levels.shape, generator=generator), detail)
    outputs = torch.randn(1, airlight.OUTPUTS, rows, columns, generator=generator)
    return picture, 1.5 * outputs + 0.3 * torch.randn(airlight.OUTPUTS, 1, 1, generator=generator)


def run(library, name, channels, picture, *outputs):
    cells = statistics(library, picture[0].numpy(), CELL)
    grid, name = cells.shape[1:], f"cpu_airlight_{name}"
    inputs = [fenced((1, np.prod(values.shape)), np.float32) for values in (cells, *outputs)]
    for given, values in zip(inputs, (cells, *outputs), strict=True):
        given[0] = np.ravel(values)
    found = fenced((1, channels * cells[0].size), np.float32)
    workspace = fenced((1, library.workspace_size(name, *grid)), np.uint8)
    workspace[...] = 255  # NaN
    library.call(name, *grid, *inputs, found, workspace)
    return found.reshape(1, channels, *grid)


@GRIDS
def test_the_summary(library, rows, columns):
    picture, _ = drawn(rows, columns)
    found = run(library, "summary", airlight.INPUTS, picture)
    np.testing.assert_allclose(found, airlight.Summary(CELL)(picture.double()), atol=1e-4)


@GRIDS
def test_the_head(library, rows, columns):
    picture, outputs = drawn(rows, columns)
    found = run(library, "head", CELL_CHANNELS, picture, outputs)
    np.testing.assert_allclose(found, airlight.Head(CELL)(outputs.double(), picture.double()), atol=2e-5)


@pytest.mark.parametrize("channel", range(airlight.OUTPUTS))
def test_the_head_hides_no_nan(library, channel):
    picture, outputs = drawn(3, 7)
    outputs[0, channel, 1, 2] = np.nan
    assert np.isnan(run(library, "head", CELL_CHANNELS, picture, outputs)).any()
