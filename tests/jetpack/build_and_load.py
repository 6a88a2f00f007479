"""Run by a Python under test: builds each kind of graph, and runs it in every way that needs no GPU."""

import sys
from itertools import product
from pathlib import Path

import onnxruntime

from unhaze.base.metrics import psnr
from unhaze.cli import main
from unhaze.export.graphs import graph_info, read_graph
from unhaze.export.norms import spell_out_norms
from unhaze.runtime.backends import open_backend
from unhaze.runtime.backends.engine_check import foggy_pictures
from unhaze.runtime.backends.onnx_runtime import OnnxRuntimeBackend

clip, stored = sys.argv[1:]


def build(name, *options):
    assert main(["build", *options, "-o", name]) == 0
    return name


def run(path):
    proto = read_graph(Path(path))
    hazy = foggy_pictures(graph_info(proto).input_size, 1)
    # The first is the reference of the engine check, and the second what TensorRT 10.3 is given.
    expected = OnnxRuntimeBackend(proto).infer(hazy)
    assert expected.std() > hazy.std()
    if graph_info(proto).lowering == "portable":
        assert psnr(OnnxRuntimeBackend(spell_out_norms(proto)).infer(hazy), expected, 1) > 30
    with open_backend(path, "onnxruntime", as_built=True) as tuned:
        assert psnr(tuned.infer(hazy), expected, 1) > 30
    open_backend(path, "onnxruntime").close()  # the network, taken out of it
    print(f"{path}: runs")


run(build("alone.onnx", "--precision=int8", "--calib", clip, "--calib-frames=8", "--calib-file=ranges.json"))
precisions = {"fp32": [], "fp16": [], "int8": ["--calib-file=ranges.json"]}
for precision, lowering in product(precisions, ("portable", "plugins")):
    options = f"--precision={precision}", *precisions[precision], f"--lowering={lowering}", "--size=160x96"
    run(path := build(f"{precision}-{lowering}.onnx", *options))
    if lowering == "portable":
        onnxruntime.InferenceSession(path)  # as another program opens it
run(build("mamba.onnx", "--model=laplace-mamba-small", "--size=160x96"))
run(stored)
