"""Replaces a module's nodes with one fused node, and back. See docs/internals/fusion.md."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from unhaze.export.fusion.cells import fuse_cells
from unhaze.export.fusion.convolutions import fuse_convolutions
from unhaze.export.fusion.originals import as_function, restore_modules
from unhaze.export.fusion.patterns import PATTERNS, Module
from unhaze.export.scopes import scope
from unhaze.export.surgery import DOMAIN, TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from unhaze.kernels.fusable import worth_fusing
from unhaze.kernels.packing import CpuPacker, Packer

__all__ = ["fuse_for_cpu", "fuse_modules", "restore_modules"]


def fuse_modules(graph: gs.Graph) -> list[onnx.FunctionProto]:
    """Fuse what can be, in place. `restore_modules` needs the returned functions in the model."""
    originals = []
    for pattern in PATTERNS:
        for module in pattern.find(graph):
            x = module.inputs[0]
            width = x.shape[1 if pattern.reads_channels_first else 3]
            if module.is_plain(graph) and worth_fusing(width, np.dtype(x.dtype).itemsize):
                originals.append(as_function(module.path, module.nodes, graph.opset))
                _replace(graph, module, Packer)
    return originals


def fuse_for_cpu(graph: gs.Graph) -> None:
    """Fuse every module of an FP32 graph, in place, for our operators in ONNX Runtime."""
    for pattern in PATTERNS:
        for module in pattern.find(graph):
            if module.is_plain(graph):
                _replace(graph, module, CpuPacker)
    fuse_cells(graph)
    fuse_convolutions(graph.cleanup())
    graph.cleanup()


def _replace(graph: gs.Graph, module: Module, packer: type[Packer]) -> None:
    pattern, last = module.pattern, module.nodes[-1]
    name = f"{scope(last)}/{pattern.op}_{len(graph.nodes)}"

    def transposed(x: gs.Variable, axes: tuple[int, ...], role: str) -> gs.Variable:
        result = gs.Variable(f"{name}:{role}", x.dtype, [x.shape[axis] for axis in axes])
        graph.nodes.append(gs.Node("Transpose", f"{name}/Transpose_{role}", {"perm": axes}, [x], [result]))
        return result

    inputs = module.inputs
    if pattern.reads_channels_first:
        inputs = [transposed(x, TO_CHANNELS_LAST, f"input{index}") for index, x in enumerate(inputs)]
    x = inputs[0]
    vectors, matrices = pattern.pack(packer(module.weights()))
    constants, attributes = module.operator_arguments()
    constants += [
        gs.Constant(f"{name}:vectors", vectors),
        gs.Constant(f"{name}:matrices", matrices.astype(x.dtype)),
    ]
    result = gs.Variable(f"{name}:fused", x.dtype, x.shape)
    graph.nodes.append(gs.Node(pattern.op, name, attributes, inputs + constants, [result], domain=DOMAIN))
    if pattern.writes_channels_first:
        transposed(result, TO_CHANNELS_FIRST, "output")
    # The module's result keeps its name, so that tensors can be compared across graphs.
    graph.nodes[-1].outputs = [last.outputs.pop()]
