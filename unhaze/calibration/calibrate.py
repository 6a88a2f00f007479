"""From an FP32 graph and footage to a calibration, or from a file to one that fits the graph."""

import logging
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs

from unhaze.base.catalog import retired_weights
from unhaze.base.errors import InputError
from unhaze.calibration.budget import choose_layers
from unhaze.calibration.calibration_file import Calibration, LayerRecord, read_calibration
from unhaze.calibration.footage import gather_footage
from unhaze.calibration.layers import find_layers, share_of_multiply_adds
from unhaze.calibration.ranges import measure_ranges
from unhaze.calibration.settings import DEFAULT_FRAMES, DEFAULT_METHOD, Int8Settings
from unhaze.comparison.tolerance import DEFAULT_BUDGET
from unhaze.export.graphs import graph_info, read_info

log = logging.getLogger(__name__)


def calibrate(proto: onnx.ModelProto, settings: Int8Settings) -> Calibration:
    method, min_psnr = settings.method or DEFAULT_METHOD, settings.min_psnr or DEFAULT_BUDGET
    graph, size = gs.import_onnx(proto), graph_info(proto).size
    layers = find_layers(graph)
    if not layers:
        raise InputError("no layer of this network is wide enough for INT8; build with `--precision fp16`")
    inputs = {name: node.inputs[0].name for name, node in layers.items()}
    with gather_footage(settings.sources, settings.frames or DEFAULT_FRAMES, size) as (frames, held_out):
        log.info(
            "calibrating %d layers on %d frames, with %d held out", len(layers), len(frames), len(held_out)
        )
        by_tensor = measure_ranges(proto, sorted(set(inputs.values())), frames, method)
        ranges = {name: by_tensor[tensor] for name, tensor in inputs.items()}
        choice = choose_layers(proto, ranges, held_out, min_psnr)
    return Calibration(
        weights_hash=read_info(proto).weights_hash,
        size=size,
        method=method,
        frames=len(frames),
        held_out_frames=len(held_out),
        min_psnr=min_psnr,
        psnr=choice.psnr,
        int8_share=share_of_multiply_adds(graph, (layers[name] for name in choice.int8)),
        layers=[
            LayerRecord(
                name=name,
                precision="int8" if name in choice.int8 else "fp16",
                range=ranges[name],
                psnr_alone=psnr,
            )
            for name, psnr in choice.psnr_alone.items()
        ],
    )


def load_calibration(proto: onnx.ModelProto, path: Path, min_psnr: float | None) -> Calibration:
    """Read a calibration file, and refuse it unless it is for this graph and meets `min_psnr`."""
    calibration, info = read_calibration(path), read_info(proto)
    if calibration.weights_hash != info.weights_hash:
        if weights := retired_weights(calibration.weights_hash):
            raise InputError(
                f"{path}: was made for {weights}; calibrate again with `--calib`, "
                f"or {weights.how_to_get} and name that file with `--model`"
            )
        raise InputError(
            f"{path}: was made for other weights (hash {calibration.weights_hash[:12]}, not "
            f"{info.weights_hash[:12]}); name those with `--model`, or calibrate again with `--calib`"
        )
    if unknown := calibration.int8_ranges.keys() - find_layers(gs.import_onnx(proto)).keys():
        raise InputError(
            f"{path}: the model has no layer {min(unknown)} that can be INT8; calibrate again with `--calib`"
        )
    if min_psnr and min_psnr > max(calibration.psnr, calibration.min_psnr):
        raise InputError(
            f"{path}: its layers reach {calibration.psnr:g} dB at best, under the budget of {min_psnr:g}; "
            "add `--calib` with footage, to choose them again"
        )
    if calibration.size != (size := graph_info(proto).size):
        log.warning(
            "%s was made at %s; check this %s model with `unhaze compare`", path, calibration.size, size
        )
    return calibration.model_copy(update={"min_psnr": min_psnr or calibration.min_psnr})


def log_summary(calibration: Calibration) -> None:
    returned = [layer.name for layer in calibration.layers if layer.precision == "fp16"]
    log.info(
        "%.0f%% of the multiply-adds stay INT8, in %d layers; worst held-out frame: %g dB (budget %g)",
        100 * calibration.int8_share,
        len(calibration.int8_ranges),
        calibration.psnr,
        calibration.min_psnr,
    )
    log.info("layers returned to FP16: %d%s", len(returned), f" ({', '.join(returned)})" if returned else "")
    if not calibration.int8_ranges:
        log.warning("no layer is left in INT8, so this is the FP16 model; lower `--min-psnr`")
