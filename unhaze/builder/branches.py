"""Lets a graph skip one side of a `choose`, as the other arrays do, where that side is much work."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, helper

from unhaze.export.ports import FRAME_SCOPE
from unhaze.export.scopes import scope
from unhaze.export.surgery import inputs_of, sort_nodes

# Fewer cost less than to copy the other side out of an `If`.
LEAST_NODES = 100
_FIRST, _SECOND = 1, 2  # inputs of a `Where`


def skip_unchosen(graph: GraphProto, choices: Sequence[str], forks: Sequence[str]) -> None:
    """In place. Each of `choices` is a tensor with one answer for each picture, which `Where` nodes read.

    They and all that only their first side needs go into an `If`, which runs when any picture chooses that.
    Each of `forks` has one answer for all, so an `If` with both sides takes the place of its `Where`.
    """
    for condition in choices:
        wheres = _wheres(graph, condition)
        needed = _needed_only_by(graph, wheres, _FIRST)
        if len(needed) >= LEAST_NODES:
            _put_in_branch(graph, condition, needed, wheres)
    for condition in forks:
        for where in _wheres(graph, condition):
            _fork(graph, where)


def skip_unread(graph: GraphProto, name: str, like: str) -> None:
    """In place. ONNX Runtime would compute a tensor that nothing reads, so that goes into an untaken branch.

    `like` is another tensor of its shape.
    """
    wanted, unread = {port.name for port in graph.output}, list[NodeProto]()
    for node in reversed(graph.node):
        if wanted.isdisjoint(node.output):
            unread.insert(0, node)
        else:
            wanted.update(inputs_of(node))
    never, then, otherwise = (f"{FRAME_SCOPE}/unread/{part}" for part in ("never", "then", "else"))
    branches = {
        "then_branch": _branch(graph, then, unread, {then: name}),
        "else_branch": _branch(graph, otherwise, [_step("Identity", [like], otherwise)], {otherwise: name}),
    }
    next(node for node in branches["then_branch"].node if node.output[0] == name).output[0] = then
    graph.initializer.append(helper.make_tensor(never, onnx.TensorProto.BOOL, [], [False]))
    _replace(graph, unread, [_step("If", [never], name, **branches)])


def _wheres(graph: GraphProto, condition: str) -> list[NodeProto]:
    """Those that can be made at once, since none reads what another has chosen."""
    wheres, later = [], set[str]()
    for node in graph.node:
        if not later.isdisjoint(inputs_of(node)):
            later.update(node.output)
        elif node.op_type == "Where" and node.input[0] == condition:
            wheres.append(node)
            later.update(node.output)
    return wheres


def _needed_only_by(graph: GraphProto, wheres: list[NodeProto], side: int) -> list[NodeProto]:
    wanted, elsewhere = {node.input[side] for node in wheres}, {port.name for port in graph.output}
    elsewhere.update(name for node in wheres for place, name in enumerate(node.input) if place != side)
    names, needed = {node.name for node in wheres}, []
    for node in reversed(graph.node):
        if node.name in names:
            continue
        if scope(node) == FRAME_SCOPE and node.output[0] in wanted and elsewhere.isdisjoint(node.output):
            needed.append(node)
            wanted.update(inputs_of(node))
        else:
            elsewhere.update(inputs_of(node))
    return needed[::-1]


def _narrowing(graph: GraphProto, where: NodeProto) -> list[NodeProto]:
    """The readers of what was chosen, if each makes less of it, which is then less to copy out of an `If`."""
    chosen, constants = where.output[0], {tensor.name for tensor in graph.initializer}
    readers = [node for node in graph.node if chosen in inputs_of(node)]
    narrow = (x.op_type in ("Greater", "ReduceMax") and constants.issuperset(x.input[1:]) for x in readers)
    return readers if all(narrow) else []


def _fork(graph: GraphProto, where: NodeProto) -> None:
    first, second = (_needed_only_by(graph, [where], side) for side in (_FIRST, _SECOND))
    then, otherwise = (
        _branch(graph, result, nodes, {result: where.output[0]})
        for result, nodes in zip(where.input[1:], (first, second), strict=True)
    )
    added = _step("If", where.input[:1], where.output[0], then_branch=then, else_branch=otherwise)
    _replace(graph, [*first, *second, where], [added])


def _put_in_branch(
    graph: GraphProto, condition: str, needed: list[NodeProto], wheres: list[NodeProto]
) -> None:
    readers = [_narrowing(graph, where) for where in wheres]
    outputs = [x.output[0] for where, own in zip(wheres, readers, strict=True) for x in own or [where]]

    def branch(side: str, before: list[NodeProto], op_type: str, inputs: slice) -> GraphProto:
        nodes = [*before]
        for where, own in zip(wheres, readers, strict=True):
            nodes.append(_step(op_type, where.input[inputs], chosen := f"{where.output[0]}/{side}"))
            for reader in own:
                nodes.append(_step(reader.op_type, [chosen, *reader.input[1:]], f"{reader.output[0]}/{side}"))
                nodes[-1].attribute.extend(reader.attribute)
        return _branch(graph, f"{condition}/{side}", nodes, {f"{name}/{side}": name for name in outputs})

    then = branch("then", needed, "Where", slice(None))
    otherwise = branch("else", [], "Identity", slice(_SECOND, None))
    numbers, most, chosen = (f"{condition}/{name}" for name in ("numbers", "most", "any"))
    added = [
        _step("Cast", [condition], numbers, to=onnx.TensorProto.FLOAT),
        _step("ReduceMax", [numbers], most, keepdims=0),
        _step("Cast", [most], chosen, to=onnx.TensorProto.BOOL),
        helper.make_node("If", [chosen], outputs, f"{condition}/If", then_branch=then, else_branch=otherwise),
    ]
    _replace(graph, [*needed, *wheres, *(reader for own in readers for reader in own)], added)


def _step(op_type: str, inputs: Sequence[str], output: str, **attributes: Any) -> NodeProto:
    return helper.make_node(op_type, inputs, [output], output, **attributes)


def _branch(graph: GraphProto, name: str, nodes: list[NodeProto], results: dict[str, str]) -> GraphProto:
    """Each of its results has another name outside, as an output of the `If`."""
    types = defaultdict(onnx.TypeProto, {value.name: value.type for value in graph.value_info})
    ports = [helper.make_value_info(own, types[outer]) for own, outer in results.items()]
    return helper.make_graph(nodes, name, [], ports)


def _replace(graph: GraphProto, old: list[NodeProto], new: list[NodeProto]) -> None:
    made = {name for node in old for name in node.output}
    hidden = made - {name for node in new for name in node.output}
    for place in reversed(range(len(graph.value_info))):
        if graph.value_info[place].name in hidden:
            del graph.value_info[place]
    for place in reversed(range(len(graph.node))):
        if graph.node[place].output[0] in made:
            del graph.node[place]
    graph.node.extend(new)
    sort_nodes(graph)
