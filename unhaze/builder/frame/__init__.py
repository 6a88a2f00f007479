"""Puts the whole picture path around a network's graph: what `unhaze image` does, in standard nodes."""

import onnx
import onnx_graphsurgeon as gs

from unhaze.base.info import FrameInfo, Mode
from unhaze.builder.frame.path import dehaze_guided, dehaze_native
from unhaze.builder.frame.values import Value
from unhaze.export.graphs import described, graph_info, read_info
from unhaze.export.ports import FRAME_SCOPE, HAZE, INNER, INPUT, OUTPUT, ports
from unhaze.export.scopes import FRAGILE
from unhaze.export.surgery import Builder, finish, import_graph


def whole_frame(network: onnx.ModelProto, frame: FrameInfo, mode: Mode) -> onnx.ModelProto:
    """The last pass, so what it adds is FP32 in every precision. `network_of` undoes it."""
    info, built = read_info(network), graph_info(network).model_copy(update={"frame": frame})
    usage = info.usage.model_copy(
        update={"mode": mode, "working_size": info.usage.working_size or built.size}
    )
    graph = import_graph(network)
    (given,), (result,) = graph.inputs, graph.outputs
    given.name, result.name = INNER[INPUT], INNER[OUTPUT]
    build = Builder(graph)
    build.prefix = f"{FRAME_SCOPE}/{FRAGILE}"

    def run_network(picture: Value) -> Value:
        picture("Identity").becomes(given)
        return Value(build, result)

    outer = {name: gs.Variable(name, port.dtype, port.shape) for name, port in ports(built).items()}
    hazy = Value(build, outer[INPUT])
    if frame.io == "uint8":
        # TensorRT has uint8 only at a graph's edges, where it is cast from or to a float.
        hazy = hazy.as_float()("Transpose", perm=[0, 3, 1, 2]) / 255
    clear, haze = (dehaze_guided if mode == "guided" else dehaze_native)(hazy, run_network, built, usage)
    if frame.io == "uint8":
        clear = (clear * 255)("Round")("Transpose", perm=[0, 2, 3, 1])("Cast", to=onnx.TensorProto.UINT8)
    clear.becomes(outer[OUTPUT])
    haze.reshape(built.batch, 1).becomes(outer[HAZE])
    graph.inputs, graph.outputs = [outer[INPUT]], [outer[OUTPUT], outer[HAZE]]
    whole = finish(graph, functions=network.functions)
    return described(whole, info.model_copy(update={"usage": usage, "graph": built}))
