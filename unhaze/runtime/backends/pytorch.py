"""Runs the network in PyTorch, at any size: eagerly on a CPU, and as a CUDA graph on a GPU."""

import logging
import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from unhaze import kernels
from unhaze.base.info import ModelInfo, Size
from unhaze.kernels.cuda import GpuError
from unhaze.model.fused import fuse
from unhaze.picture.accelerators.gpu import CapturedNetwork
from unhaze.picture.apply import apply
from unhaze.picture.arrays import size_of
from unhaze.picture.maps import from_cells
from unhaze.runtime.backends.base import GpuBackend, Images

log = logging.getLogger(__name__)

# Each graph holds the network's working memory for one shape.
MAX_GRAPHS = 8


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    input: torch.Tensor
    output: torch.Tensor

    def launch(self, stream: int) -> None:
        with _reporting_gpu_errors(), torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            self.graph.replay()


class TorchBackend(GpuBackend):
    """FP32 on a CPU, and FP16 with our kernels on a GPU. `device` defaults to the GPU if there is one."""

    name = "torch"

    def __init__(
        self,
        network: torch.nn.Module,
        info: ModelInfo,
        threads: int | None = None,
        device: str | None = None,
    ) -> None:
        self.info = info
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.on_gpu = self._device.type == "cuda"
        self._graphs: OrderedDict[tuple[int, ...], _Graph] = OrderedDict()
        self._last_shape: tuple[int, ...] = ()
        if threads:
            torch.set_num_threads(threads)
        if self.on_gpu and kernels.load() is None:
            log.warning("unhaze was installed without nvcc, so the operators run as slower PyTorch code")
        with _reporting_gpu_errors():
            self._network = network.eval().to(self._device)
            if self.on_gpu:
                self._network = fuse(self._network, torch.float16)

    def infer(self, images: Images) -> Images:
        output = self._run(images)
        return apply(from_cells(output), images) if self.info.gives_maps else output

    def maps(self, images: Images) -> Images:
        return self._run(images)

    def _run(self, images: Images) -> Images:
        # A folder of stills may never show a shape twice, and capturing costs several runs.
        repeated = images.shape in self._graphs or images.shape == self._last_shape
        self._last_shape = images.shape
        with _reporting_gpu_errors():
            source = torch.tensor(images)
            if not (self.on_gpu and repeated):
                return self._forward(source.to(self._device)).cpu().numpy()
            graph = self._graph(images.shape)
            graph.input.copy_(source)
            graph.graph.replay()
            return graph.output.cpu().numpy()

    def infer_tensor(self, images: torch.Tensor) -> torch.Tensor:
        """`infer` with no trip through the host. The result is on the network's device."""
        with _reporting_gpu_errors():
            output = self._forward(images := images.to(self._device))
        return apply(from_cells(output), images) if self.info.gives_maps else output

    def capture(self, count: int, size: Size) -> CapturedNetwork:
        # The number of cameras with a new frame varies, so large batches share a graph.
        batch = count if count <= 4 else 1 << (count - 1).bit_length()
        with _reporting_gpu_errors():
            graph = self._graph((batch, 3, size.height, size.width))
        cells = size_of(graph.output) if self.info.gives_maps else None
        return CapturedNetwork(batch, graph.input.data_ptr(), graph.output.data_ptr(), graph.launch, cells)

    def close(self) -> None:
        self._graphs.clear()

    def _forward(self, images: torch.Tensor) -> torch.Tensor:
        """The network's maps if it gives any, and otherwise its picture."""
        # Autocast frees its cached weights on exit, while a graph would go on reading them.
        half = torch.autocast("cuda", torch.float16, enabled=self.on_gpu, cache_enabled=False)
        with torch.no_grad(), half:
            network: Any = self._network
            return (network.maps if self.info.gives_maps else network)(images).float().contiguous()

    def _graph(self, shape: tuple[int, ...]) -> _Graph:
        if shape not in self._graphs:
            if len(self._graphs) == MAX_GRAPHS:
                torch.cuda.synchronize()
                self._graphs.popitem(last=False)
            self._graphs[shape] = self._record(shape)
        self._graphs.move_to_end(shape)
        return self._graphs[shape]

    def _record(self, shape: tuple[int, ...]) -> _Graph:
        images = torch.zeros(shape, device=self._device)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # A first run loads kernels and picks algorithms, which a capture may not do.
        with torch.cuda.stream(stream):
            self._forward(images)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = self._forward(images)
        return _Graph(graph, images, output)


@contextmanager
def _reporting_gpu_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise GpuError("out of memory", "use `--mode guided`, or fewer streams") from None
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        if not re.search("CUDA|cuDNN|CUBLAS|cuFFT", reason, re.IGNORECASE):
            raise
        raise GpuError(reason) from None
