"""Loads the CPU's vector kernels, for the best instruction set that this processor has."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from unhaze.base.errors import InputError
from unhaze.kernels import installed_folder
from unhaze.kernels.library import Library

VARIABLE = "UNHAZE_SIMD"
NONE = "none"
# What every x86-64 and every ARM processor runs. An install has one of the two.
_BASELINES = ("sse2", "neon")


class CpuLibrary(Library):
    """The functions of plugins/include/unhaze_cpu.h, less the `unhaze_`."""

    def __init__(self, folder: Path, instruction_set: str) -> None:
        super().__init__(folder, _file(instruction_set))
        self.instruction_set = instruction_set

    def run(self, name: str, leading: tuple[object, ...], *others: object) -> None:
        """`call`, with the workspace that the leading arguments need."""
        self.call(name, *leading, *others, np.empty(self.workspace_size(name, *leading), np.uint8))

    def usable_sets(self) -> list[str]:
        return self._function("cpu_instruction_sets")().decode().split()


@cache
def libraries() -> dict[str, CpuLibrary]:
    """By instruction set, fastest first. There are none in a checkout that was never installed."""
    for baseline in _BASELINES:
        if folder := installed_folder(_file(baseline)):
            return {name: CpuLibrary(folder, name) for name in CpuLibrary(folder, baseline).usable_sets()}
    return {}


def load() -> CpuLibrary | None:
    """The fastest library, or the one that `$UNHAZE_SIMD` names. With None, the references run instead."""
    choices = libraries() | {NONE: None}
    name = os.environ.get(VARIABLE, "").strip().lower() or next(iter(choices))
    if name not in choices:
        raise InputError(f"{VARIABLE}={name}: cannot run here; unset it, or use {', '.join(choices)}")
    return choices[name]


@cache
def for_training(instruction_set: str) -> Library | None:
    """The functions of plugins/include/unhaze_cpu_training.h."""
    file = _file(instruction_set, "training")
    folder = installed_folder(file)
    return Library(folder, file) if folder else None


def _file(instruction_set: str, part: str = "cpu") -> str:
    return f"lib/libunhaze_{part}_{instruction_set}.so"
