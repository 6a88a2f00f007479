"""Puts the whole picture path around a network's graph, in standard nodes."""

from functools import partial

import onnx
import onnx_graphsurgeon as gs

from unhaze.base.info import PICTURE_REVISION, FrameInfo, GraphInfo, Host, Mode
from unhaze.builder.branches import skip_unchosen, skip_unread
from unhaze.builder.integers import side_of
from unhaze.builder.pixels import pixels_of
from unhaze.builder.state import StateLayout
from unhaze.builder.values import GraphArrays, Value
from unhaze.export.graphs import described, graph_info, read_info
from unhaze.export.ports import (
    ELAPSED,
    FRAME_SCOPE,
    HAZE,
    INNER,
    INPUT,
    NEXT_STATE,
    OUTPUT,
    STATE,
    STRENGTH,
    Port,
    inputs,
    outputs,
)
from unhaze.export.scopes import FRAGILE
from unhaze.export.surgery import Builder, finish, import_graph
from unhaze.picture.steps import State, as_built, dehaze

# In seconds. Nothing is remembered for nearly so long.
LONGEST_PAUSE = 3600


def whole_frame(
    network: onnx.ModelProto, frame: FrameInfo, mode: Mode, host: Host = "gpu"
) -> onnx.ModelProto:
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
    xp, shown = GraphArrays(build, host), []

    def run_network(picture: Value) -> Value:
        shown.append(picture)
        return Value(xp, result, tuple(result.shape))

    taken = {name: _read(xp, name, port) for name, port in inputs(built).items()}
    pixels, each = pixels_of(taken[INPUT], frame), partial(xp.reshape, shape=(built.batch, 1, 1, 1))
    estimate, settings = as_built(run_network, info)
    settings = settings._replace(denoise=frame.state)
    if frame.strength:
        settings = settings._replace(strength=_within(each(taken[STRENGTH]), 1))
    time = _within(each(taken[ELAPSED]), LONGEST_PAUSE) if frame.state else 0.0
    state, given_back = State(), {}
    if frame.state:
        for _ in range(2):  # to see what a state holds; these nodes are dropped
            state = dehaze(state, pixels, time, estimate, settings)[0]
        layout = StateLayout(state, pixels, built.batch)
        built = _with_state_length(built, int(layout.length))
        taken[STATE] = _read(xp, STATE, inputs(built)[STATE])
        state = layout.unpack(taken[STATE], settings)
    state, given_back[OUTPUT], haze = dehaze(state, pixels, time, estimate, settings)
    shown[-1].becomes(given)
    given_back[HAZE] = xp.reshape(haze, (built.batch, 1))
    if frame.state:
        given_back[NEXT_STATE] = layout.pack(state)

    outer = [gs.Variable(name, port.dtype, port.declared) for name, port in outputs(built).items()]
    for tensor in outer:
        given_back[tensor.name].becomes(tensor)
    graph.inputs, graph.outputs = [value.tensor for value in taken.values()], [*outer, *results]
    whole = finish(graph, functions=network.functions)
    # The network's own outputs stay in the graph, even one that nothing reads, for `network_of` to find.
    whole.graph.value_info.extend(whole.graph.output[len(outer) :])
    del whole.graph.output[len(outer) :]
    if host == "cpu":
        skip_unchosen(whole.graph, xp.choices, xp.forks)
        if info.runs_on_maps:
            skip_unread(whole.graph, INNER[OUTPUT], INNER[INPUT])
    return described(whole, info.model_copy(update={"graph": built}))


def _read(xp: GraphArrays, name: str, port: Port) -> Value:
    tensor = gs.Variable(name, port.dtype, port.declared)
    bounds = enumerate(zip(port.least or port.shape, port.shape, strict=True))
    return Value(xp, tensor, tuple(side_of(xp.build, tensor, axis, *pair) for axis, pair in bounds))


def _within(given: Value, most: float) -> Value:
    """From 0 to `most`, where NaN is 0."""
    return given.xp.where(given > 0, given.xp.minimum(given, most), 0)


def _with_state_length(built: GraphInfo, length: int) -> GraphInfo:
    assert built.frame
    return built.model_copy(update={"frame": built.frame.model_copy(update={"state_length": length})})
