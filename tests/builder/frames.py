"""A network that depends on no weights, frames for it, and the two sides that are compared."""

import cv2
import numpy as np
import onnx
import onnx.parser
import onnxruntime
from skimage import data

from unhaze.base.info import METADATA_KEY, GraphInfo, InferenceSettings, ModelInfo, Size
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer

CLEAR_BELOW = 0.1
DETECTOR = """
    <ir_version: 8, opset_import: ["": 17]>
    detector (float[1, 3, 640, 640] images) => (float[1, 3, 1, 1] boxes) {
        boxes = GlobalAveragePool(images)
    }"""


def veil_graph(batch=1, mode="guided"):
    """Takes the darkest value for the veil, as real networks do in part, with a tint and a curve."""
    proto = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        veil (float[{batch}, 3, 32, 48] hazy) => (float[{batch}, 3, 32, 48] clear)
        <int64[3] axes = {{1, 2, 3}}, float[3, 1, 1] tint = {{1.0, 1.1, 1.2}}, float white = {{1.1}}> {{
            darkest = ReduceMin(hazy, axes)
            veil = Mul(darkest, tint)
            room = Sub(white, hazy)
            taken = Mul(veil, room)
            curved = Mul(taken, room)
            clear = Sub(hazy, curved)
        }}""")
    size = Size(48, 32)
    usage = InferenceSettings(mode=mode, working_size=size, radius=2, eps=1e-5, clear_below=CLEAR_BELOW)
    graph = GraphInfo(size=size, batch=batch, lowering="portable")
    info = ModelInfo(architecture="veil", config={}, usage=usage, weights_hash="0", graph=graph)
    onnx.helper.set_model_props(proto, {METADATA_KEY: info.model_dump_json()})
    return proto


def foggy(size, fog=0.5):
    """RGB of 8 bits. With no fog, it has a shadow that is nearly black."""
    picture = 0.05 + 0.8 * cv2.resize(data.coffee(), size, interpolation=cv2.INTER_AREA) / 255
    return (255 * (picture * (1 - fog) + 0.85 * fog)).round().astype(np.uint8)


def run_plain(path, *frames):
    """In ONNX Runtime with nothing of ours. Gives the frames in 8 bits, and their haze."""
    session, batch = onnxruntime.InferenceSession(path), np.stack(frames)
    if session.get_inputs()[0].type == "tensor(uint8)":
        clear, haze = session.run(None, {"hazy": batch})
    else:
        clear, haze = session.run(None, {"hazy": np.float32(batch / 255).transpose(0, 3, 1, 2)})
        clear = (255 * clear).round().transpose(0, 2, 3, 1)
    return clear, haze[:, 0]


def run_ours(model, frame, strength=1.0, **options):
    """As `unhaze image` does."""
    with open_corrector(model, **options) as corrector:
        dehazer = StreamDehazer(corrector, strength=strength)
        return dehazer.process(Frame((frame,), rgb=True)).planes[0], dehazer.haze
