"""Runs a graph in ONNX Runtime: on its CUDA provider, or on the CPU with our fused operators."""

import logging
import math
from typing import TYPE_CHECKING

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from unhaze.base.catalog import ModelFile
from unhaze.base.errors import UnhazeError
from unhaze.base.info import GraphInfo, Size
from unhaze.export.ports import FUSED_KEY
from unhaze.export.runnable import runnable_graph, serialise
from unhaze.kernels import cpu
from unhaze.kernels.cuda import GpuError
from unhaze.kernels.fusable import FEW_CELLS
from unhaze.runtime.backends.base import GraphBackend

if TYPE_CHECKING:
    from onnx import ModelProto

log = logging.getLogger(__name__)

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# TF32 has the mantissa of FP16, and what a graph keeps in FP32 is what cannot bear that.
_PROVIDER_OPTIONS = {CPU: {}, CUDA: {"use_tf32": "0"}}
_DISABLED_OPTIMIZERS = [
    # On ARM it gives FP16 nodes to channels-last kernels. In 1.20 those miscompute a depthwise convolution
    # that is fused with a sum, and lack the pooling that an INT8 graph asks of them.
    "NhwcTransformer",
    # It merges two Q/DQ pairs into one, and in 1.20 fails on an FP32 Q before an FP16 DQ.
    "DoubleQDQPairsRemover",
]


class OnnxRuntimeError(UnhazeError):
    """ONNX Runtime refused a graph, or failed while it ran one."""

    def __init__(self, cause: Exception | str) -> None:
        super().__init__(cause := str(cause).strip().partition("\n")[0])
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"ONNX Runtime {onnxruntime.__version__} cannot run the graph ({self.cause}); "
            "build the graph again, or upgrade onnxruntime"
        )


def has_cuda_provider() -> bool:
    """Whether this is `onnxruntime-gpu`. It may still lack a driver or cuDNN."""
    return CUDA in onnxruntime.get_available_providers()


def open_session(
    graph: "ModelProto | bytes",
    threads: int | None = None,
    *,
    provider: str = CPU,
    operators: cpu.CpuLibrary | None = None,
) -> onnxruntime.InferenceSession:
    """A session for a graph of standard nodes, and with `operators` of our fused ones too."""
    options = onnxruntime.SessionOptions()
    # Left to choose, it pins a thread to every core, whatever this process is allowed.
    options.intra_op_num_threads = threads or cv2.getNumberOfCPUs()
    # Its threads would spin between frames, on cores that the codecs need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its integer kernels can saturate on AVX2, where TensorRT computes Q/DQ as written.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.log_severity_level = 4  # errors also arrive as exceptions
    if operators:
        options.register_custom_ops_library(str(operators.path))
    graph = graph if isinstance(graph, bytes) else serialise(graph)
    try:
        session = onnxruntime.InferenceSession(
            graph,
            options,
            [provider],
            [_PROVIDER_OPTIONS[provider]],
            disabled_optimizers=_DISABLED_OPTIMIZERS,
            enable_fallback=False,
        )
    except Exception as error:  # Its errors have no base of their own.
        raise OnnxRuntimeError(error) from None
    session.disable_fallback()  # 1.20 ignores the argument, and would move to the CPU after a failed run
    session._model_bytes = None  # It would keep a copy of the graph, for that fallback alone.
    return session


class OnnxRuntimeBackend(GraphBackend):
    """Takes a graph in any lowering, or a model's files and the size to run their network at.

    By default it runs the portable form on the CPU, which is what engines and kernels are checked against.
    With `tuned`, it runs the fastest form that this machine has. `threads` is the most that it takes.
    """

    name = "onnxruntime"

    def __init__(
        self,
        model: "ModelProto | ModelFile",
        threads: int | None = None,
        *,
        tuned: bool = False,
        size: Size | None = None,
    ) -> None:
        session, operators = None, cpu.load() if tuned else None
        if tuned and has_cuda_provider():
            graph, self.info = runnable_graph(model, fused=False, size=size)
            session = _open_on_gpu(graph, threads)
        self.on_gpu = session is not None
        if session is None:
            graph, self.info = runnable_graph(model, fused=bool(operators), size=size)
            session = open_session(graph, 1 if _is_small(self.graph) else threads, operators=operators)
        metadata = session.get_modelmeta().custom_metadata_map
        # That of our CPU operators, if the graph runs on any.
        self.instruction_set = operators.instruction_set if operators and FUSED_KEY in metadata else None
        self._session: onnxruntime.InferenceSession | None = session
        self._input = session.get_inputs()[0].name
        self._names = [output.name for output in session.get_outputs()]

    def close(self) -> None:
        self._session = None

    def run(self, pictures: NDArray, **others: NDArray) -> dict[str, NDArray]:
        if self._session is None:
            raise UnhazeError("the backend is closed")
        count, given = len(pictures), {self._input: pictures, **others}
        if missing := self.graph.batch - count:
            given = {name: np.pad(x, [(0, missing), *[(0, 0)] * (x.ndim - 1)]) for name, x in given.items()}
        try:
            values = self._session.run(None, given)
            return {name: value[:count] for name, value in zip(self._names, values, strict=True)}
        except Exception as error:
            failure = OnnxRuntimeError(error)
            raise (GpuError(failure.cause) if self.on_gpu else failure) from None


def _is_small(graph: GraphInfo) -> bool:
    return bool(graph.cells and not graph.frame and graph.batch * math.prod(graph.cells) <= FEW_CELLS)


def _open_on_gpu(portable: bytes, threads: int | None) -> onnxruntime.InferenceSession | None:
    if hasattr(onnxruntime, "preload_dlls"):  # From 1.21, it can use the CUDA and cuDNN that pip installs.
        onnxruntime.preload_dlls()
    try:
        session = open_session(portable, threads, provider=CUDA)
    except OnnxRuntimeError as error:
        reason = error.cause
    else:
        if CUDA in session.get_providers():
            return session
        reason = "its CUDA and cuDNN libraries did not load"
    log.warning("onnxruntime runs on the CPU, since its CUDA provider did not start (%s)", reason)
    return None
