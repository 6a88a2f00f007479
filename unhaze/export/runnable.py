"""Graphs as ONNX Runtime is given them. One from the cache needs no import of `onnx`, which is large."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from unhaze.base.catalog import ModelFile
from unhaze.base.documents import parse_json
from unhaze.base.info import ModelInfo, Size
from unhaze.export.graph_cache import cached_graph

if TYPE_CHECKING:
    from onnx import ModelProto

# How an ONNX file encodes the key "location", by which a tensor names the file that holds it.
_EXTERNAL_DATA = b"\n\x08location"


class Runnable(NamedTuple):
    graph: bytes
    info: ModelInfo


def runnable_graph(model: ModelProto | ModelFile, *, fused: bool, size: Size | None = None) -> Runnable:
    """The portable form, or with `fused` the one for our CPU operators. `size` is for a file."""
    info, _, graph = _line_and_graph(model, fused, size).partition(b"\n")
    return Runnable(graph, parse_json(ModelInfo, info.decode(), "the graph"))


def _line_and_graph(model: ModelProto | ModelFile, fused: bool, size: Size | None) -> bytes:
    """The line is the graph's info, as JSON."""

    def make() -> bytes:
        from unhaze.export.graphs import lower, lower_for_cpu, make_graph, maps_alone, read_info

        proto = maps_alone(make_graph(model.name, size=size)) if isinstance(model, ModelFile) else model
        proto = lower_for_cpu(proto) if fused else lower(proto, "portable")
        return f"{read_info(proto).model_dump_json(exclude_none=True)}\n".encode() + serialise(proto)

    if not (isinstance(model, ModelFile) and model.paths):
        return make()
    files = b"".join(path.read_bytes() for path in model.paths)
    if _EXTERNAL_DATA in files:  # Its weights are in other files, which may change while it does not.
        return make()
    return cached_graph(f"runnable {model.kind} {size} {fused} ".encode() + files, make, slow=False)


def serialise(proto: ModelProto) -> bytes:
    """From FP16, the QuantizeLinear of ONNX Runtime 1.20 rounds towards zero, so it is given FP32."""
    import onnx
    import onnx_graphsurgeon as gs

    from unhaze.export.surgery import Builder, finish

    if any(node.op_type == "QuantizeLinear" for node in proto.graph.node):
        build = Builder(graph := gs.import_onnx(proto))
        for node in [n for n in graph.nodes if n.op == "QuantizeLinear" and n.inputs[1].dtype == "float16"]:
            for place in (0, 1):  # the values and their scale
                node.inputs[place] = build("Cast", node.inputs[place], to=onnx.TensorProto.FLOAT)
        proto = finish(graph, like=proto)
    return proto.SerializeToString()
