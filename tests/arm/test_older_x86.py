"""The choice of an instruction set on emulated x86-64 processors, where a wrong one is a crash."""

import sys

import pytest

from tests.arm.emulators import ON_X86_64, emulate
from unhaze.kernels import cpu

pytestmark = ON_X86_64

# It does without NumPy, whose wheels need more than the oldest of these has.
FIT_WITH_EACH_SET = """
import sys
from ctypes import CDLL, c_char_p, c_float, c_int64, create_string_buffer

def library(name):
    return CDLL(f"{sys.argv[1]}/libunhaze_cpu_{name}.so")

usable_sets = library("sse2").unhaze_cpu_instruction_sets
usable_sets.restype = c_char_p
for name in usable_sets().decode().split():
    kernels, sizes, Picture = library(name), [c_int64(9), c_int64(21), 2], c_float * (3 * 9 * 21)
    hazy = Picture(*(i % 5 / 10 for i in range(3 * 9 * 21)))
    output, gain, offset = Picture(*(2 * x for x in hazy)), Picture(), Picture()
    workspace = create_string_buffer(kernels.unhaze_cpu_fit_workspace(*sizes))
    assert kernels.unhaze_cpu_fit(*sizes, c_float(1e-6), hazy, output, gain, offset, workspace) == 0
    assert all(abs(1 + x - 2) < 0.01 for x in gain)
    print(name)
"""


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        ("Opteron_G1", ["sse2"]),
        ("Nehalem", ["sse2"]),
        ("SandyBridge", ["sse2"]),  # AVX alone
        ("Opteron_G5", ["sse2"]),  # FMA without AVX2
        ("Haswell", ["avx2", "sse2"]),
        # What a hypervisor or the kernel may hide
        ("Haswell,-xsave", ["sse2"]),
        ("Haswell,-fma", ["sse2"]),
        ("Haswell,-bmi2", ["sse2"]),
    ],
    ids=str,
)
def test_a_processor_is_offered_the_sets_that_it_can_run(processor, expected):
    folder = cpu.libraries()["sse2"].path.parent
    printed = emulate("x86_64", processor, sys.executable, "-I", "-S", "-c", FIT_WITH_EACH_SET, folder)
    assert printed.split() == expected
