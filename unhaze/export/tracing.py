"""From a PyTorch network to a neutral FP32 graph, in which each of our operators is one node."""

import ast
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxscript.optimizer
import torch

from unhaze.base.info import Size
from unhaze.export.ports import INPUT, MAPS, OUTPUT
from unhaze.export.scopes import node_name
from unhaze.export.surgery import finish
from unhaze.model.base import Network
from unhaze.model.precision import needs_full_precision

# TensorRT is reported to get GridSample wrong at opset 20.
OPSET = 18
# Larger constants, such as position grids at camera sizes, are left for the runtime to compute.
MAX_FOLDED_ELEMENTS = 1 << 22
# Where the exporter notes the modules around a node, and last the name of the call.
SCOPES = "pkg.torch.onnx.name_scopes"


def trace(network: Network, size: Size, batch: int) -> onnx.ModelProto:
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            network,
            (torch.empty(batch, 3, size.height, size.width),),
            kwargs={"with_maps": network.gives_maps},
            dynamo=True,
            opset_version=OPSET,
            input_names=[INPUT],
            output_names=[OUTPUT, MAPS] if network.gives_maps else [OUTPUT],
            # Its rewrites forget which module a node came from, and take longer than the export.
            optimize=False,
            verbose=False,
        )
        assert program
        # Besides folding, this rids the graph of sequences and CastLike, which TensorRT lacks.
        # A Resize is left to the folding below, since older releases of `onnx` take minutes over one.
        onnxscript.optimizer.fold_constants(
            program.model,
            onnx_shape_inference=True,
            should_fold=lambda node: False if node.op_type == "Resize" else None,
        )
        onnxscript.optimizer.remove_unused_nodes(program.model)
    proto = program.model_proto
    _name_nodes(proto, network)
    graph = gs.import_onnx(proto).fold_constants(should_exclude_node=_makes_a_large_tensor, error_ok=False)
    for node in graph.nodes:
        if node.op == "Conv":
            _drop_zero_bias(node)
            # Older exporters leave it out, and older TensorRT parsers need it for weights that are computed.
            node.attrs["kernel_shape"] = list(node.inputs[1].shape[2:])
    return finish(graph)


def _name_nodes(proto: onnx.ModelProto, network: Network) -> None:
    modules = dict(network.named_modules())
    # By tensor: the modules around its first reader, from the network inwards.
    reader: dict[str, list[str]] = {}
    for index, node in reversed(list(enumerate(proto.graph.node))):
        notes = {entry.key: entry.value for entry in node.metadata_props}
        if SCOPES in notes:
            paths = ast.literal_eval(notes[SCOPES])[:-1] or [""]
        else:  # made by folding
            paths = next((reader[output] for output in node.output if output in reader), [""])
        reader.update(dict.fromkeys(node.input, paths))
        fragile = (
            paths[-1] == ""
            or node.op_type == "ReduceMean"  # a running sum over the whole picture
            or any(needs_full_precision(modules[path]) for path in paths)
        )
        node.name = node_name(paths[-1], node.op_type, index, fragile=fragile)


def _drop_zero_bias(node: gs.Node) -> None:
    """The exporter invents one for a convolution that has none, and may get its shape wrong."""
    bias = node.inputs[2] if len(node.inputs) == 3 else None
    if isinstance(bias, gs.Constant) and not bias.values.any():
        del node.inputs[2]


def _makes_a_large_tensor(node: gs.Node) -> bool:
    return any(
        out.dtype == np.float32 and out.shape and math.prod(out.shape) > MAX_FOLDED_ELEMENTS
        for out in node.outputs
    )


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter warns of its own deprecations and of optional packages, which users cannot act on."""
    logs = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript")]
    levels = [log.level for log in logs]
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
