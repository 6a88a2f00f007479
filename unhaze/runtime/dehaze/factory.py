"""Opens a model as a corrector. Every command that dehazes, and the Python interface, starts here."""

import logging
from pathlib import Path

from unhaze import kernels
from unhaze.base.errors import InputError
from unhaze.base.info import Mode
from unhaze.kernels import cpu, cuda
from unhaze.runtime.backends import open_backend
from unhaze.runtime.backends.base import Backend, GpuBackend, GraphBackend
from unhaze.runtime.dehaze.correctors import Corrector, CpuCorrector, NativeCorrector, WholeFrameCorrector
from unhaze.runtime.dehaze.gpu import NO_KERNELS, GpuCorrector

log = logging.getLogger(__name__)


def open_corrector(
    model: str | Path | None = None,
    backend: str = "auto",
    *,
    mode: Mode | None = None,
    batch: int = 1,
    threads: int | None = None,
    allow_untrained: bool = False,
) -> Corrector:
    """A corrector for a preset or a model file. The arguments are those of `open_backend`."""
    opened = open_backend(
        model, backend, mode=mode, batch=batch, threads=threads, allow_untrained=allow_untrained
    )
    if not cpu.libraries():
        log.warning("the CPU kernels are missing, so this is several times slower; run `pip install .`")
    return create_corrector(opened, mode)


def create_corrector(backend: Backend, mode: Mode | None = None) -> Corrector:
    """The corrector for `mode`, by default the one that the weights were trained for. It owns the backend."""
    if isinstance(backend, GraphBackend) and backend.graph.frame:
        if mode not in (None, built := backend.info.usage.mode):
            backend.close()
            raise InputError(
                f"the engine was built in {built} mode; leave out `--mode`, or build it with that"
            )
        return WholeFrameCorrector(backend)
    if (mode or backend.info.usage.mode) == "native":
        return NativeCorrector(backend)
    backend.info.usage.warn_if_smeared(backend.working_size)
    if backend.on_gpu and isinstance(backend, GpuBackend):
        library = kernels.load()
        reason = cuda.why_no_gpu() if library else NO_KERNELS
        if library and not reason:
            return GpuCorrector(backend, library)
        log.warning("only the network runs on the GPU, because %s", reason)
    return CpuCorrector(backend)
