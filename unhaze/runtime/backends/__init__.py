"""The table of backends, and the one way to open a network on one.

`--help` reads the table, so NumPy and each backend are imported only when a model is opened.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from unhaze.base.catalog import PRESETS, UNTRAINED_USAGE, ModelFile, find_model, read_weights_info
from unhaze.base.errors import InputError, UnhazeError, installed, require
from unhaze.base.info import Mode, Size
from unhaze.kernels.cuda import has_nvidia_driver, has_nvidia_gpu, why_no_gpu

if TYPE_CHECKING:
    from onnx import ModelProto

    from unhaze.runtime.backends.base import Backend

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Request:
    model: ModelFile
    batch: int
    threads: int | None
    # Native mode on weights: the pictures decide the size.
    any_size: bool
    size: Size | None = None
    as_built: bool = False


class _Row(NamedTuple):
    open: Callable[[_Request], Backend]
    # Whether `auto` tries it for a request on this machine.
    suits: Callable[[_Request], bool]


def check_backend(name: str) -> str:
    if name not in CHOICES:
        raise InputError(f"there is no backend {name!r}; use {', '.join(CHOICES)}")
    return name


def open_backend(
    model: str | Path | None = None,
    backend: str = "auto",
    *,
    mode: Mode | None = None,
    batch: int = 1,
    threads: int | None = None,
    allow_untrained: bool = False,
    as_built: bool = False,
) -> Backend:
    """Open a preset or a model file. `batch` is a hint: how many pictures will arrive together.

    Of an .onnx file for whole frames only the network is run, unless it is wanted `as_built`.
    `allow_untrained` is for timing and checking: it takes weights that would give a bad picture.
    """
    check_backend(backend)
    found = find_model(model)
    if found.kind == "untrained" and not allow_untrained:
        raise _untrained(found)
    usage = read_weights_info(found.weights).usage if found.weights else UNTRAINED_USAGE
    if not allow_untrained:  # before a missing PyTorch is blamed
        usage.check_mode(mode, found.name)
    any_size = not (found.kind in ("onnx", "engine") or (mode or usage.mode) == "guided")
    if any_size:
        require("torch", extra="torch", purpose="native mode")
    request = _Request(found, batch, threads, any_size, as_built=as_built and found.kind == "onnx")
    opened = _open_fastest(request) if backend == "auto" else BACKENDS[backend].open(request)
    try:
        if not allow_untrained:
            if not opened.info.trained:
                raise _untrained(found)
            opened.info.usage.check_mode(mode, found.name)
    except InputError:
        opened.close()
        raise
    if not opened.on_gpu and has_nvidia_gpu():
        from unhaze.runtime.backends.idle_gpu import why_gpu_is_idle

        log.warning("this machine's NVIDIA GPU is not used: %s", why_gpu_is_idle(backend, opened.name))
    return opened


def _untrained(found: ModelFile) -> InputError:
    trained = " or ".join(name for name, preset in PRESETS.items() if preset.trained)
    return InputError(
        f"{found.name}: has no trained weights; use {trained}, or make some with `unhaze train`"
    )


def _open_fastest(request: _Request) -> Backend:
    *preferred, last = (name for name, row in BACKENDS.items() if row.suits(request))
    for name in preferred:
        try:
            return _announced(BACKENDS[name].open(request))
        except UnhazeError as error:
            log.warning("not using %s: %s", name, error)
    return _announced(BACKENDS[last].open(request))


def _announced(backend: Backend) -> Backend:
    log.info("using %s on the %s", backend.name, "GPU" if backend.on_gpu else "CPU")
    return backend


def _suits_tensorrt(request: _Request) -> bool:
    if request.model.engine:
        return True
    if request.any_size or not has_nvidia_driver():
        return False
    from unhaze.export import tensor_rt

    return tensor_rt.is_installed() and why_no_gpu() is None


def _suits_torch(request: _Request) -> bool:
    if request.any_size:  # the others would spend seconds or minutes on each new size
        return True
    if request.model.kind in ("onnx", "engine") or not (has_nvidia_driver() and installed("torch")):
        return False
    import torch

    return torch.cuda.is_available()


def _suits_onnxruntime(request: _Request) -> bool:
    return not (request.any_size or request.model.engine)


def _open_torch(request: _Request) -> Backend:
    require("torch", extra="torch", purpose="the torch backend")
    from unhaze.model.weights import load_network
    from unhaze.runtime.backends.pytorch import TorchBackend

    return TorchBackend(*load_network(request.model.name), threads=request.threads)


def _open_onnxruntime(request: _Request) -> Backend:
    from unhaze.runtime.backends.onnx_runtime import OnnxRuntimeBackend, has_cuda_provider

    if request.any_size:
        return _at_any_size("onnxruntime", request, on_gpu=has_cuda_provider() and has_nvidia_driver())
    if request.model.engine:
        raise InputError(f"{request.model.name}: only TensorRT runs an engine; use `--backend tensorrt`")
    model = _read_graph(request.model) if request.as_built else request.model
    return OnnxRuntimeBackend(model, request.threads, tuned=True, size=request.size)


def _open_tensorrt(request: _Request) -> Backend:
    from unhaze.export import engine, graphs, tensor_rt
    from unhaze.runtime.backends.engine_check import check_engine
    from unhaze.runtime.backends.tensor_rt import TensorRtBackend

    tensor_rt.load_tensorrt().check_can_run()
    model = request.model
    if model.engine:
        return TensorRtBackend(engine.load_engine(model.engine))
    if request.any_size:
        return _at_any_size("tensorrt", request, on_gpu=True)
    if model.kind == "onnx":
        proto = _read_graph(model) if request.as_built else graphs.make_graph(model.name)
    else:
        batch = request.batch if all(map(installed, graphs.EXPORTER)) else None
        proto = graphs.make_graph(model.name, size=request.size, batch=batch, precision="fp16")
    return TensorRtBackend(engine.obtain_engine(graphs.lower(proto, engine.default_lowering()), check_engine))


def _read_graph(model: ModelFile) -> ModelProto:
    from unhaze.export.graphs import read_graph

    return read_graph(Path(model.name))


def _at_any_size(name: str, request: _Request, *, on_gpu: bool) -> Backend:
    from unhaze.model.weights import load_network
    from unhaze.runtime.backends.any_size import AnySizeBackend

    def open_at(size: Size) -> Backend:
        return BACKENDS[name].open(replace(request, any_size=False, size=size, batch=1))

    return AnySizeBackend(name, load_network(request.model.name)[1], open_at, on_gpu)


# Fastest first.
BACKENDS = {
    "tensorrt": _Row(_open_tensorrt, _suits_tensorrt),
    "torch": _Row(_open_torch, _suits_torch),
    "onnxruntime": _Row(_open_onnxruntime, _suits_onnxruntime),
}
CHOICES = ("auto", *BACKENDS)
