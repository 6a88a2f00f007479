"""ONNX graphs: where they come from, what they say about themselves, and their lowerings."""

import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
import onnx_graphsurgeon as gs
from google.protobuf.message import DecodeError

from unhaze.base.catalog import FALLBACK_SIZE, UNTRAINED_USAGE, ModelFile, find_model, read_weights_info
from unhaze.base.documents import parse_json
from unhaze.base.errors import InputError, require
from unhaze.base.files import check_input
from unhaze.base.info import MAX_PIXELS, METADATA_KEY, GraphInfo, Lowering, ModelInfo, Precision, Size
from unhaze.export import half
from unhaze.export.fusion import fuse_for_cpu, fuse_modules, restore_modules
from unhaze.export.graph_cache import cached_graph
from unhaze.export.portable import replace_operators
from unhaze.export.ports import FUSED_KEY, INNER, MAPS, ports
from unhaze.export.resizing import multiply_out_resizes
from unhaze.export.surgery import DOMAIN, finish, import_graph, sort_nodes, with_lowest_ir_version
from unhaze.model.fusable import is_fusable

if TYPE_CHECKING:
    from unhaze.model.base import Network

log = logging.getLogger(__name__)

EXPORTER = ("torch", "onnxscript")


def make_graph(
    model: str | Path | None = None,
    *,
    size: Size | None = None,
    batch: int | None = None,
    precision: Precision | None = None,
    lowering: Lowering | None = None,
) -> onnx.ModelProto:
    """The network alone, of a preset, a weights file or an ONNX file. None keeps what the model has."""
    found = find_model(model)
    proto = _stored_graph(found, size, batch) or _exported_graph(found, size, batch)
    built = graph_info(proto)
    if precision not in (None, built.precision):
        if (built.precision, precision) != ("fp32", "fp16"):
            raise InputError(
                f"{found.name}: is {built.precision} and cannot be made {precision}; build from its weights"
            )
        proto = to_half(proto)
    if (built.lowering, lowering) == ("portable", "plugins"):
        raise InputError(f"{found.name}: is portable and has no plugin nodes; build from its weights")
    return lower(proto, lowering) if lowering else proto


def export_graph(network: "Network", info: ModelInfo, size: Size, batch: int = 1) -> onnx.ModelProto:
    """The neutral FP32 graph of a network."""
    check_pixels(size, batch)
    from unhaze.export.tracing import trace

    log.info("exporting the network at %s", size)
    cells = Size(*(math.ceil(side / network.cell) for side in size)) if network.gives_maps else None
    graph = GraphInfo(size=size, batch=batch, cells=cells)
    return described(trace(network, size, batch), info.model_copy(update={"graph": graph}))


def check_pixels(size: Size, batch: int) -> None:
    if batch * size.width * size.height > MAX_PIXELS:
        raise InputError(
            f"a batch of {batch} at {size} is past the limit of {MAX_PIXELS:,} pixels; "
            "choose a smaller size or batch"
        )


def network_of(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The network inside a whole-frame graph. Any other graph stays as it is."""
    if graph_info(proto).frame is None:
        return proto
    graph = import_graph(proto)
    tensors, names = graph.tensors(), ports(graph_info(proto).model_copy(update={"frame": None}))
    if not all(INNER[name] in tensors for name in names):
        raise InputError("another tool has rewritten this whole-frame graph; use the file that `build` wrote")
    hazy, *outputs = inner = [tensors[INNER[name]] for name in names]
    hazy.inputs.clear()
    if (maker := outputs[0].inputs[0]).op == "If":  # A graph for a CPU keeps what it does not need there.
        unread = maker.attrs.pop("then_branch")
        unread.outputs[0].inputs[0].outputs = [maker.outputs.pop()]
        graph.nodes += unread.nodes
    graph.inputs, graph.outputs = [hazy], outputs
    graph.cleanup()
    for tensor, name in zip(inner, names, strict=True):
        tensor.name = name
    return with_info(finish(graph, like=proto, functions=proto.functions), frame=None)


def maps_alone(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Without the network's picture, where it gives maps. Guided mode has no use for it."""
    if not graph_info(proto).cells:
        return proto
    graph = import_graph(proto)
    graph.outputs = [tensor for tensor in graph.outputs if tensor.name == MAPS]
    return finish(graph, like=proto, functions=proto.functions)


def to_half(proto: onnx.ModelProto) -> onnx.ModelProto:
    if graph_info(proto).lowering == "plugins":  # what is worth fusing depends on the type
        return lower(to_half(unlower(proto)), "plugins")
    return with_info(half.to_half(proto), precision="fp16")


def lower(proto: onnx.ModelProto, lowering: Lowering) -> onnx.ModelProto:
    """Make our operators fused plugins or standard nodes. A portable graph stays as it is."""
    if graph_info(proto).lowering in (lowering, "portable"):
        return proto
    info, graph, originals = read_info(proto), gs.import_onnx(unlower(proto)), []
    if lowering == "portable":
        replace_operators(graph)
    elif is_fusable(info.architecture, info.config):
        originals = fuse_modules(graph)
    for node in graph.nodes:
        if node.domain == DOMAIN:
            node.attrs.update(plugin_version="1", plugin_namespace="")
    return with_info(finish(graph, like=proto, functions=originals), lowering=lowering)


def lower_for_cpu(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The portable form, but with each FP32 module as one of our CPU operators. Only the cache stores it."""
    info, built = read_info(proto), graph_info(proto)
    if (
        built.lowering == "portable"
        or built.precision != "fp32"
        or not is_fusable(info.architecture, info.config)
    ):
        return lower(proto, "portable")
    graph = gs.import_onnx(unlower(proto))
    fuse_for_cpu(graph)
    multiply_out_resizes(graph)
    replace_operators(graph)
    lowered = finish(graph, like=proto)
    lowered.metadata_props.add(key=FUSED_KEY, value="cpu")
    return lowered


def unlower(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The neutral graph that a plugins graph came from. Any other stays as it is."""
    if graph_info(proto).lowering != "plugins":
        return proto
    graph = restore_modules(proto)
    for node in graph.nodes:
        node.attrs = {key: value for key, value in node.attrs.items() if not key.startswith("plugin_")}
    return with_info(finish(graph, like=proto), lowering=None)


def read_graph(path: Path) -> onnx.ModelProto:
    check_input(path)
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise InputError(f"{path}: is cut off, damaged or not an ONNX file; build or copy it again") from None
    read_info(proto, path)
    try:
        onnx.load_external_data_for_model(proto, str(path.parent))
    except (OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"{path}: its weights are in another file, which cannot be read ({_first_line(error)}); "
            "copy that file whole into the same folder"
        ) from None
    # ONNX Runtime takes a graph with no name, or with its nodes in any order, where the checker does not.
    proto.graph.name = proto.graph.name or "unhaze"
    sort_nodes(proto.graph)
    try:
        onnx.checker.check_model(with_lowest_ir_version(proto))
    except onnx.checker.ValidationError as error:
        raise InputError(f"{path}: is damaged ({_first_line(error)}); build or copy it again") from None
    return proto


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def read_info(proto: onnx.ModelProto, origin: str | Path = "the graph") -> ModelInfo:
    for entry in proto.metadata_props:
        if entry.key == METADATA_KEY and (info := parse_json(ModelInfo, entry.value, origin)).graph:
            return info
    raise InputError(f"{origin}: holds no unhaze model; make one with `unhaze build`")


def graph_info(proto: onnx.ModelProto) -> GraphInfo:
    graph = read_info(proto).graph
    assert graph
    return graph


def with_info(proto: onnx.ModelProto, **changes: Any) -> onnx.ModelProto:
    """Record, in place, what a pass has changed of the `GraphInfo`."""
    graph = graph_info(proto).model_copy(update=changes)
    return described(proto, read_info(proto).model_copy(update={"graph": graph}))


def described(proto: onnx.ModelProto, info: ModelInfo) -> onnx.ModelProto:
    onnx.helper.set_model_props(proto, {METADATA_KEY: info.model_dump_json(exclude_none=True)})
    return proto


def _stored_graph(found: ModelFile, size: Size | None, batch: int | None) -> onnx.ModelProto | None:
    if found.engine:
        raise InputError(f"{found.name}: is already an engine; name its weights or an .onnx file")
    if not found.graph:
        return None
    proto = network_of(read_graph(found.graph))
    built = graph_info(proto)
    if size in (None, built.size) and batch in (None, built.batch):
        return proto
    if found.weights:
        return None
    raise InputError(
        f"{found.name}: its network is fixed at {built.size} with batch {built.batch}; "
        "for others, build from its weights"
    )


def _exported_graph(found: ModelFile, size: Size | None, batch: int | None) -> onnx.ModelProto:
    purpose = f"{found.name} at another size or batch" if found.graph else f"{found.name}: exporting it"
    for module in EXPORTER:
        require(module, extra="torch", purpose=purpose)
    usage = read_weights_info(found.weights).usage if found.weights else UNTRAINED_USAGE
    size, batch = size or usage.working_size or FALLBACK_SIZE, batch or 1

    def export() -> bytes:
        from unhaze.model.weights import load_network

        return export_graph(*load_network(found.name), size, batch).SerializeToString()

    source = found.weights.read_bytes() if found.weights else found.name.encode()
    return onnx.load_model_from_string(cached_graph(f"{size} {batch} ".encode() + source, export))
