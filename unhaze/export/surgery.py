"""What the passes over a graph share."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

# The ONNX domain of our operators.
DOMAIN = "unhaze"
# The first IR version whose functions state their tensors' shapes, and the last that ONNX Runtime 1.20 reads.
FUNCTIONS_IR_VERSION = 10
TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def import_graph(proto: onnx.ModelProto) -> gs.Graph:
    """Without the functions that hold a plugins graph's replaced nodes, which graphsurgeon would drop."""
    return gs.import_onnx(onnx.helper.make_model(proto.graph, opset_imports=proto.opset_import))


def finish(
    graph: gs.Graph, *, like: onnx.ModelProto | None = None, functions: Iterable[onnx.FunctionProto] = ()
) -> onnx.ModelProto:
    """Drop what is unused and give every tensor its shape and type. The metadata is that of `like`."""
    proto = gs.export_onnx(graph.cleanup().toposort())
    del proto.opset_import[:]
    proto.opset_import.append(onnx.helper.make_opsetid("", graph.opset))
    if any(node.domain == DOMAIN for node in graph.nodes):
        proto.opset_import.append(onnx.helper.make_opsetid(DOMAIN, 1))
    if like:
        proto.metadata_props.extend(like.metadata_props)
    proto = onnx.shape_inference.infer_shapes(proto, strict_mode=True)
    proto.functions.extend(functions)
    return with_lowest_ir_version(proto)


def with_lowest_ir_version(proto: onnx.ModelProto) -> onnx.ModelProto:
    """In place. `onnx` declares its own newest version, and older readers refuse a graph for that alone."""
    for_opset = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(for_opset, FUNCTIONS_IR_VERSION) if proto.functions else for_opset
    return proto


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads from, unless they are so already."""
    maker = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    reads = {
        index: [maker[x] for x in inputs_of(node) if x in maker] for index, node in enumerate(graph.node)
    }
    if any(earlier > index for index in reads for earlier in reads[index]):
        with suppress(CycleError):  # which the checker then reports
            nodes = [graph.node[index] for index in TopologicalSorter(reads).static_order()]
            graph.node.extend(nodes)
            del graph.node[: len(nodes)]


def inputs_of(node: onnx.NodeProto) -> list[str]:
    """With all that the nodes in its branches read."""
    branches = (one.g for one in node.attribute) if node.op_type == "If" else ()
    return [*node.input, *(name for branch in branches for inner in branch.node for name in inputs_of(inner))]


class Builder:
    """Adds standard nodes to a graph. Equal constants are stored once."""

    def __init__(self, graph: gs.Graph) -> None:
        self.graph = graph
        # The start of each new node's name.
        self.prefix = ""
        self._constants = {name: x for name, x in graph.tensors().items() if isinstance(x, gs.Constant)}

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> gs.Variable:
        """One node with one output. An input is a tensor, an array, or a list of integers."""
        return self._add(op_type, inputs, attributes, outputs=1)[0]

    def split(self, x: gs.Tensor, parts: int, axis: int) -> list[gs.Variable]:
        return self._add("Split", (x,), {"axis": axis, "num_outputs": parts}, outputs=parts)

    def reshape(self, x: gs.Tensor, *shape: int) -> gs.Variable:
        return self("Reshape", x, shape)

    def pad_end(self, x: gs.Tensor, count: int) -> gs.Tensor:
        """Append `count` zeros along the middle axis of three."""
        return self("Pad", x, [0, 0, 0, 0, count, 0]) if count else x

    def drop_end(self, x: gs.Tensor, count: int) -> gs.Tensor:
        """Undo `pad_end`."""
        return self("Slice", x, [0], [-count], [1]) if count else x

    def _add(
        self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], outputs: int
    ) -> list[gs.Variable]:
        name = f"{self.prefix}/{op_type}_{len(self.graph.nodes)}"
        results = [gs.Variable(f"{name}:{index}") for index in range(outputs)]
        tensors = [x if isinstance(x, gs.Tensor) else self._constant(x) for x in inputs]
        self.graph.nodes.append(gs.Node(op_type, name, attributes, tensors, results))
        return results

    def _constant(self, value: Any) -> gs.Constant:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, order="C")
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        name = f"constant_{digest[:16]}"
        return self._constants.setdefault(name, gs.Constant(name, array))
