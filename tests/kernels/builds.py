"""Builds the kernel library under build/, incrementally, for any test that needs it."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from unhaze import kernels

ROOT = Path(__file__).resolve().parents[2]


def build(name, *options, target="unhaze_kernels"):
    """Configure build/NAME with CMake's `options`, build `target` there and return the folder.

    The compilers' output is added to its `log`.
    """
    if not (shutil.which("cmake") and shutil.which("c++")):
        pytest.skip("needs CMake and a C++ compiler")
    folder, jobs = ROOT / "build" / name, str(len(os.sched_getaffinity(0)))
    folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "MAKEFLAGS": "--output-sync"
    }  # so that jobs do not mix their lines in the log
    with FileLock(folder / "lock"):
        for arguments in (
            ["-S", ROOT, "-B", folder, *options],
            ["--build", folder, "-j", jobs, "-t", target],
        ):
            done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, env=environment)
            with (folder / "log").open("a") as log:
                log.write(done.stdout + done.stderr)
            assert done.returncode == 0, done.stdout + done.stderr
    return folder


@cache
def host_library():
    """The kernels compiled for the CPU: pointers are host addresses, and the stream is ignored."""
    return kernels.Library(build("host", "-DUNHAZE_HOST=ON"))


@cache
def cuda_library():
    """The kernels compiled by nvcc, which leaves their PTX in the build folder."""
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    options = "-DUNHAZE_CUDA=ON", "-DUNHAZE_GPUS=all", "-DCMAKE_CUDA_FLAGS=--resource-usage --keep"
    return kernels.Library(build("cuda", *options))


@cache
def gpu_library():
    """The kernels that run on the GPU: the build that $UNHAZE_KERNELS names, or else a new one."""
    return kernels.Library(Path(named)) if (named := os.environ.get("UNHAZE_KERNELS")) else cuda_library()
