"""Puts the whole picture path around a network's graph: what `unhaze image` does, in standard nodes."""

import onnx
import onnx_graphsurgeon as gs

from unhaze.base.info import PICTURE_REVISION, FrameInfo, Mode
from unhaze.builder.values import GraphArrays, Value
from unhaze.export.graphs import described, graph_info, read_info
from unhaze.export.ports import FRAME_SCOPE, HAZE, INNER, INPUT, OUTPUT, ports
from unhaze.export.scopes import FRAGILE
from unhaze.export.surgery import Builder, finish, import_graph
from unhaze.picture.steps import dehaze_alone


def whole_frame(network: onnx.ModelProto, frame: FrameInfo, mode: Mode) -> onnx.ModelProto:
    """The last pass, so what it adds is FP32 in every precision. `network_of` undoes it."""
    frame = frame.model_copy(update={"revision": PICTURE_REVISION})
    info, built = read_info(network), graph_info(network).model_copy(update={"frame": frame})
    usage = info.usage.model_copy(
        update={"mode": mode, "working_size": info.usage.working_size or built.size}
    )
    graph = import_graph(network)
    (given,), results = graph.inputs, list(graph.outputs)
    for tensor in (given, *results):
        tensor.name = INNER[tensor.name]
    info = info.model_copy(update={"usage": usage, "graph": built})
    result = results[-1] if info.runs_on_maps else results[0]
    build = Builder(graph)
    build.prefix = f"{FRAME_SCOPE}/{FRAGILE}"
    xp = GraphArrays(build)

    def run_network(picture: Value) -> Value:
        picture.becomes(given)
        return Value(xp, result, tuple(result.shape))

    outer = {name: gs.Variable(name, port.dtype, port.shape) for name, port in ports(built).items()}
    hazy = Value(xp, outer[INPUT], ports(built)[INPUT].shape)
    if frame.io == "uint8":
        # TensorRT has uint8 only at a graph's edges, where it is cast from or to a float.
        hazy = xp.permute_dims(hazy.cast(onnx.TensorProto.FLOAT), (0, 3, 1, 2)) / 255
    clear, haze = dehaze_alone(hazy, run_network, info)
    if frame.io == "uint8":
        clear = xp.permute_dims(xp.elementwise("Round", clear * 255), (0, 2, 3, 1))
    clear.becomes(outer[OUTPUT])
    xp.reshape(haze, (built.batch, 1)).becomes(outer[HAZE])
    graph.inputs, graph.outputs = [outer[INPUT]], [outer[OUTPUT], outer[HAZE], *results]
    whole = finish(graph, functions=network.functions)
    # The network's own outputs stay in the graph, even one that nothing reads, for `network_of` to find.
    whole.graph.value_info.extend(whole.graph.output[2:])
    del whole.graph.output[2:]
    return described(whole, info)
