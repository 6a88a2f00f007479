"""Runs a test's operators with the kernels: in the host build, and on a GPU. Import the `device` fixture."""

import ctypes
import re
from functools import cache

import pytest
import torch

from tests.kernels.builds import gpu_library, host_library
from tests.kernels.cases import VANISHING
from unhaze.kernels import Library
from unhaze.model.ops import use_library

GUARD_BYTES = 4096
POISON = 0xFF  # NaN, as FP32 and as FP16
DEVICES = [pytest.param("cpu", id="host"), pytest.param("cuda", id="gpu", marks=pytest.mark.gpu)]


class Guarded:
    """A copy of a tensor between two bands of NaN, at the same alignment. An output starts as NaN too."""

    def __init__(self, original, written):
        self.original, self.written = original, written
        self.start = GUARD_BYTES + original.data_ptr() % 16
        self.end = self.start + original.nbytes
        self.bytes = torch.full([self.end + GUARD_BYTES], POISON, dtype=torch.uint8, device=original.device)
        self.tensor = self.bytes[self.start : self.end].view(original.dtype).view(original.shape)
        if not written:
            self.tensor.copy_(original)

    def check(self, name, rtol):
        bands = torch.cat((self.bytes[: self.start], self.bytes[self.end :]))
        assert (bands == POISON).all(), f"wrote outside {name}"
        if name != "workspace":
            rtol *= self.written
            atol = rtol * float(self.original.nan_to_num(0, 0, 0).abs().max() + VANISHING)
            problem = f"{name} differs between two runs" if self.written else f"changed {name}"
            torch.testing.assert_close(
                self.tensor, self.original, rtol=rtol, atol=atol, equal_nan=True, msg=problem
            )


class CheckedLibrary(Library):
    """Runs each kernel a second time on guarded tensors, on the host with its threads in reverse order.

    That shows a write out of bounds, a read of memory that nothing wrote, and a race.
    """

    def __init__(self, folder):
        super().__init__(folder)
        self.headers = "".join(header.read_text() for header in folder.glob("include/*.h"))

    def call(self, name, *arguments):
        super().call(name, *arguments)
        parameters = re.search(rf"\bunhaze_{name}\(([^)]*)\);", self.headers)[1].split(",")
        guarded = {
            index: Guarded(argument, written="const" not in parameters[index])
            for index, argument in enumerate(arguments)
            if torch.is_tensor(argument)
        }
        self._run_backwards(True)
        try:
            super().call(name, *(guarded[i].tensor if i in guarded else a for i, a in enumerate(arguments)))
        finally:
            self._run_backwards(False)
        for index, copy in guarded.items():
            # Only gradients are added up in an order that varies.
            copy.check(parameters[index].split()[-1], rtol=1e-3 if name.endswith("_backward") else 0)

    def _run_backwards(self, backwards):
        if self.on_host:
            ctypes.CDLL(self.path).unhaze_host_run_backwards(int(backwards))


def library_for(device):
    return host_library() if device == "cpu" else gpu_library()


@cache
def checked_library(device):
    return CheckedLibrary(library_for(device).path.parents[1])


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    """A device on which the operators run checked kernels, for the rest of the module."""
    # By default cuDNN rounds FP32 to ten bits, which is far more than the tests allow our kernels.
    with use_library(checked_library(request.param)), torch.backends.cudnn.flags(True, allow_tf32=False):
        yield request.param
