"""The side that is in question: a graph or an engine, and what can be found out about its origin."""

import platform
import re
from contextlib import suppress
from pathlib import Path

import cv2
import onnx
import onnxruntime

from unhaze.base.catalog import (
    DEFAULT,
    PRESETS,
    ModelFile,
    find_model,
    preset_with,
    read_weights_info,
    retired_weights,
)
from unhaze.base.errors import InputError
from unhaze.base.info import ModelInfo
from unhaze.export.graphs import make_graph, read_info
from unhaze.export.manifest import read_manifest
from unhaze.kernels import cuda
from unhaze.runtime.backends.base import Backend
from unhaze.runtime.backends.onnx_runtime import OnnxRuntimeBackend


def find_subject(path: str | Path) -> ModelFile:
    found = find_model(path)
    if found.kind not in ("onnx", "engine"):
        raise InputError(f"{path}: is not an .onnx or .engine file; make one from it with `unhaze build`")
    return found


def find_weights(subject: ModelFile, info: ModelInfo) -> str:
    """The weights that have the subject's hash, or failing that a preset of its architecture."""
    if preset := preset_with(info.weights_hash):
        return preset
    if source := _source(subject):
        with suppress(InputError):  # an engine's source may be on another machine
            weights = find_model(source).weights
            if weights and read_weights_info(weights).weights_hash == info.weights_hash:
                return source
    if retired := retired_weights(info.weights_hash):
        raise InputError(
            f"{subject.name}: was built from {retired}; build it again, "
            f"or {retired.how_to_get} and name that file with `--model`"
        )
    alike = (
        name
        for name, preset in PRESETS.items()
        if (preset.architecture, preset.trained) == (info.architecture, info.trained)
    )
    return next(alike, DEFAULT)


def find_graph(subject: ModelFile, info: ModelInfo, weights: str) -> tuple[str, onnx.ModelProto] | None:
    """A portable graph whose layers stand for the subject's, and how to speak of it."""
    if subject.graph:
        return subject.name, make_graph(subject.graph, lowering="portable")
    assert info.graph
    for source in filter(None, [_source(subject), weights]):
        with suppress(InputError):  # gone, or weights, which do not hold an INT8 engine's ranges
            size, batch, precision = info.graph.size, info.graph.batch, info.graph.precision
            proto = make_graph(source, size=size, batch=batch, precision=precision, lowering="portable")
            if read_info(proto).weights_hash == info.weights_hash:
                return f"the {precision} graph of {source}", proto
    return None


def describe_backend(backend: Backend) -> tuple[str, str]:
    """Its software and its device."""
    if isinstance(backend, OnnxRuntimeBackend):
        software = f"ONNX Runtime {onnxruntime.__version__}"
        if backend.on_gpu:
            software += ", CUDA provider"
        elif backend.instruction_set:
            software += f" with our {backend.instruction_set.upper()} operators"
    else:
        from unhaze.export.tensor_rt import load_tensorrt

        software = str(load_tensorrt())
    return software, _describe_gpu() if backend.on_gpu else describe_cpu()


def describe_cpu() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.MULTILINE)
    return f"CPU: {f'{model[1]}, ' if model else ''}{platform.machine()}, {cv2.getNumberOfCPUs()} cores"


def _describe_gpu() -> str:
    # ONNX Runtime's CUDA provider does without cuda-python.
    return f"GPU: unnamed, since {why}" if (why := cuda.why_no_gpu()) else f"GPU: {cuda.gpu_name()}"


def _source(subject: ModelFile) -> str | None:
    return read_manifest(subject.engine).source if subject.engine else None
