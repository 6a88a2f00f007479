"""Finds the nodes and the weights of each module that has a fused kernel, by the nodes' names."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from unhaze.export.scopes import scope
from unhaze.kernels.packing import Array, Packed, Packer, Weights

# A node: the path of the module that made it, from the pattern's own, and its type.
Landmark = tuple[str, str]


@dataclass(frozen=True)
class Pattern:
    op: str
    pack: Callable[[Packer], Packed]
    # A path within the module that no other kind of module has.
    signature: str
    # Each input, as a node that reads it and its place among that node's inputs.
    inputs: tuple[tuple[Landmark, int], ...]
    last: Landmark
    # Whether the kernel also does the Add that follows.
    residual: bool = False
    reads_channels_first: bool = False
    writes_channels_first: bool = False

    def find(self, graph: gs.Graph) -> Iterator["Module"]:
        by_scope = defaultdict(list)
        for node in graph.nodes:
            by_scope[scope(node), node.op].append(node)
        ending = f".{self.signature}"
        for path in dict.fromkeys(
            inner.removesuffix(ending) for inner, _ in by_scope if inner.endswith(ending)
        ):
            *readers, lasts = (
                by_scope.get((f"{path}.{inner}".rstrip("."), op), [])
                for inner, op in (*(landmark for landmark, _ in self.inputs), self.last)
            )
            if all(len(nodes) == 1 for nodes in (*readers, lasts)):
                inputs = [
                    _before_cast(reader.inputs[place])
                    for [reader], (_, place) in zip(readers, self.inputs, strict=True)
                ]
                last = lasts[0].o() if self.residual else lasts[0]
                yield Module(self, path, inputs, _nodes_between(inputs, last))


_SHIFT_INPUT = ((("shift.norm", "LayerNormalization"), 0),)
_NORM_INPUT = ((("norm", "LayerNormalization"), 0),)

PATTERNS = (
    Pattern(
        "UnhazeFourierMix",
        Packer.fourier_mix,
        signature="attention.wkv",
        inputs=_SHIFT_INPUT,
        last=("output", "MatMul"),
        residual=True,
    ),
    Pattern(
        "UnhazeChannelMix",
        Packer.channel_mix,
        signature="activation",
        inputs=_SHIFT_INPUT,
        last=("", "Mul"),
        residual=True,
    ),
    Pattern(
        "UnhazeSemanticBridge",
        Packer.semantic_bridge,
        signature="correct",
        inputs=((("correct", "ReduceMean"), 0), (("", "Concat"), 1)),
        last=("merge", "Conv"),
        reads_channels_first=True,
        writes_channels_first=True,
    ),
    Pattern(
        "UnhazeFeedForward",
        Packer.feed_forward,
        signature="local",
        inputs=_NORM_INPUT,
        last=("output", "Conv"),
        writes_channels_first=True,
    ),
    Pattern(
        "UnhazeStateSpace",
        Packer.state_space,
        signature="state_space.scan",
        inputs=_NORM_INPUT,
        last=("state_space.output", "MatMul"),
    ),
)


@dataclass(frozen=True)
class Module:
    pattern: Pattern
    path: str
    inputs: list[gs.Variable]
    # Each comes after those that it reads, so the last makes the result.
    nodes: list[gs.Node]

    def is_plain(self, graph: gs.Graph) -> bool:
        """Whether it has one type at both ends, no INT8, and nothing inside that others read."""
        inside = {id(node) for node in self.nodes}
        temporaries = [tensor for node in self.nodes[:-1] for tensor in node.outputs]
        return (
            all(x.dtype == self.nodes[-1].outputs[0].dtype for x in self.inputs)
            and not any(node.op in ("QuantizeLinear", "DequantizeLinear") for node in self.nodes)
            and all(id(reader) in inside for tensor in temporaries for reader in tensor.outputs)
            and not any(tensor in graph.outputs for tensor in temporaries)
        )

    def weights(self) -> Weights:
        """What PyTorch's `state_dict` held before the exporter transposed and folded it."""
        weights: dict[str, Array] = {}
        factors = defaultdict(list)
        for node in self.nodes:
            layer = scope(node).removeprefix(self.path).lstrip(".")
            values = [x.values.astype(np.float32) for x in node.inputs if isinstance(x, gs.Constant)]
            if node.op in ("Conv", "LayerNormalization"):
                weights.update(zip((f"{layer}.weight", f"{layer}.bias"), values, strict=False))
            elif node.op == "MatMul":
                weights[f"{layer}.weight"] = values[0].T
            elif node.op == "Add" and values:
                weights[f"{layer}.bias"] = values[0]
            elif node.op == "Mul" and values:
                factors[layer].append((int(node.name.rpartition("_")[2]), values[0]))
            elif node.op == "UnhazeSelectiveScan":
                names = (f"{layer}.a_log", f"{layer}.skip", f"{layer}.delta_bias")
                weights.update(zip(names, (np.log(-values[0]), *values[1:]), strict=True))
        # A node's number is its place in the module's `forward`.
        in_order = {layer: [values for _, values in sorted(found)] for layer, found in factors.items()}
        if "shift" in in_order:
            weights["shift.keep"] = np.stack(in_order["shift"])
        if "correct" in in_order:
            _, weights["correct.replacement"], detail, weights["correct.semantic_gain"] = in_order["correct"]
            weights["correct.detail_gain"] = detail - 1
        return weights

    def operator_arguments(self) -> tuple[list[gs.Tensor], dict[str, int]]:
        """The inputs and attributes that the fused node takes over from an operator inside it."""
        for node in self.nodes:
            if node.op == "UnhazeBiWkv":
                return list(node.inputs[2:]), {}
            if node.op == "UnhazeSelectiveScan":
                return [], {"states": node.inputs[2].shape[-1]}
        return [], {}


def _before_cast(tensor: gs.Variable) -> gs.Variable:
    return tensor.i() if tensor.inputs and tensor.inputs[0].op == "Cast" else tensor


def _nodes_between(inputs: list[gs.Variable], last: gs.Node) -> list[gs.Node]:
    """`last` and all that it depends on, back to `inputs`."""
    boundary, nodes = {x.name for x in inputs}, {}

    def visit(node: gs.Node) -> None:
        for tensor in node.inputs:
            if tensor.name not in boundary and tensor.inputs and id(tensor.inputs[0]) not in nodes:
                visit(tensor.inputs[0])
        nodes[id(node)] = node

    visit(last)
    return list(nodes.values())
