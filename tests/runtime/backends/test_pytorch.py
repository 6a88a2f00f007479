import numpy as np
import pytest
import torch

from tests.doubles.graphs import INFO, SIZE, darken, pictures
from tests.kernels.builds import gpu_library
from unhaze.base.catalog import PRESETS
from unhaze.base.info import Size
from unhaze.kernels import cuda
from unhaze.model.ops import use_library
from unhaze.model.weights import load_network
from unhaze.picture.accelerators.host import network_input
from unhaze.runtime.backends.pytorch import TorchBackend
from unhaze.runtime.dehaze.correctors import CpuCorrector
from unhaze.runtime.dehaze.gpu import GpuCorrector
from unhaze.sampling import sample_frames

SHIPPED = [name for name, preset in PRESETS.items() if preset.trained]


class Darken(torch.nn.Module):
    def __init__(self, error=None):
        super().__init__()
        self.error = error

    def forward(self, images):
        if self.error:
            raise self.error
        return 1.3 * images * images


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_takes_any_size_in_any_order(device):
    with TorchBackend(Darken(), INFO, device=device) as backend:
        assert (backend.fixed_size, backend.on_gpu) == (None, device == "cuda")
        for side in [*range(16, 28), 16]:
            for count in (1, 1, 2):
                images = pictures(count, Size(side, SIZE.height))
                np.testing.assert_allclose(backend.infer(images), darken(images), rtol=1e-6)


@pytest.mark.parametrize(
    ("error", "expected", "cause"),
    [
        (
            RuntimeError("CUDA error: launch failure\nCompile with"),
            cuda.GpuError,
            r"\(CUDA error: launch failure\)",
        ),
        (torch.OutOfMemoryError("Tried to allocate"), cuda.GpuError, "out of memory"),
        (RuntimeError("shapes differ"), RuntimeError, "shapes differ"),
    ],
)
def test_torch_reports_a_gpu_failure_as_one(error, expected, cause):
    with TorchBackend(Darken(error), INFO, device="cpu") as backend, pytest.raises(expected, match=cause):
        backend.infer(pictures(1))


@pytest.mark.gpu
@pytest.mark.parametrize("model", SHIPPED)
def test_torch_on_a_gpu_matches_the_cpu_with_and_without_the_frame_kernels(model):
    frames = [sample.frame for sample in sample_frames(["demo"], 5)]
    with TorchBackend(*load_network(model), device="cpu") as reference:
        images = network_input(frames, reference.info.usage.working_size)
        expected, cpu = reference.infer(images), CpuCorrector(reference)
        wanted = cpu.apply(cpu.estimate(frames)[4], frames[4])
    # The backend fuses modules only if the kernels are there when it is made.
    with (
        use_library(gpu_library()),
        GpuCorrector(backend := TorchBackend(*load_network(model), device="cuda"), gpu_library()) as gpu,
    ):
        for _ in ("eager", "captured", "replayed"):
            assert np.mean((backend.infer(images) - expected) ** 2) < 1e-5
        result = gpu.apply(gpu.estimate(frames)[4], frames[4])
    assert np.abs(result.planes[0].astype(int) - wanted.planes[0]).mean() < 1
