"""LayerNormalization as plain arithmetic, for a TensorRT whose parser cannot be trusted with it."""

import onnx

from unhaze.export.surgery import Builder, finish, import_graph


def spell_out_norms(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Each is computed in FP32 along the last axis, as ours all are."""
    graph = import_graph(proto)
    build = Builder(graph)
    for node in [node for node in graph.nodes if node.op == "LayerNormalization"]:
        build.prefix = node.name
        output = node.outputs.pop()
        x, weight, bias = (build("Cast", tensor, to=onnx.TensorProto.FLOAT) for tensor in node.inputs)
        centred = build("Sub", x, build("ReduceMean", x, [-1]))
        variance = build("ReduceMean", build("Mul", centred, centred), [-1])
        unit = build("Div", centred, build("Sqrt", build("Add", variance, node.attrs["epsilon"])))
        result = build("Add", build("Mul", unit, weight), bias)
        narrowed = build("Cast", result, to=onnx.helper.np_dtype_to_tensor_dtype(output.dtype))
        narrowed.inputs[0].outputs = [output]
    return finish(graph, like=proto, functions=proto.functions)
