"""A whole-frame graph in plain ONNX Runtime, against `unhaze image` on the same pictures.

Each is taken as it is, with a concave mask, and with a clock.

python -m benchmarks.whole_frames foggy_stills/ clear_stills/ --size 640x360
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from typing import Any, get_args

import cv2
import numpy as np
import onnxruntime

from unhaze.base.info import Precision, Size
from unhaze.base.metrics import psnr
from unhaze.base.trees import Walk
from unhaze.builder.build import build
from unhaze.calibration.settings import Int8Settings
from unhaze.cli import arguments
from unhaze.comparison.tolerance import FRAME_TOLERANCE
from unhaze.media.containers import is_still
from unhaze.media.stills import read_still
from unhaze.picture.frames.frame import Frame, Plane, resize, to_bgr
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import dehaze_still


def with_mask(picture: Plane) -> Plane:
    corners = np.array([[0.1, 0.3], [0.45, 0.55], [0.1, 0.8], [0.22, 0.55]]) * picture.shape[1::-1]
    return cv2.fillPoly(picture.copy(), [corners.astype(np.int32)], (0, 0, 0))


def with_clock(picture: Plane) -> Plane:
    boxed = cv2.rectangle(picture.copy(), (10, 8), (270, 34), (0, 0, 0), cv2.FILLED)
    return cv2.putText(boxed, "2026-11-05 07:48:09", (14, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 2)


def measure(
    session: onnxruntime.InferenceSession, corrector: Corrector, folder: Path, size: Size, every: int = 1
) -> dict[str, Any]:
    scores, clear, unchanged = {}, 0, 0
    for path in Walk(folder, is_still, "pictures").whole()[::every]:
        plain = resize(to_bgr(read_still(path).frame), size)[..., ::-1].copy()
        for kind, hazy in (("", plain), (", mask", with_mask(plain)), (", clock", with_clock(plain))):
            (expected,) = dehaze_still(corrector, Frame((hazy,), rgb=True), path).planes
            ((actual,),) = session.run(["clear"], {"hazy": hazy[None]})
            scores[path.name + kind] = psnr(actual, expected, 255)
            if np.array_equal(expected, hazy):
                clear, unchanged = clear + 1, unchanged + np.array_equal(actual, hazy)
    return {
        "pictures": len(scores),
        "median": median(scores.values()),
        "worst": min(scores.values()),
        "under_tolerance": {name: score for name, score in scores.items() if score < FRAME_TOLERANCE},
        "left_alone_by_image": clear,
        "of_those_by_the_graph": unchanged,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--size", type=arguments.size, default=Size(640, 360), metavar="WxH")
    parser.add_argument("--precision", choices=get_args(Precision), default="fp32")
    parser.add_argument("--calib", nargs="+", help="for int8: other footage, to calibrate on")
    arguments.add_model(parser)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        graph, int8 = Path(folder) / "whole.onnx", Int8Settings(args.calib, None) if args.calib else None
        build(args.model, graph, size=args.size, io="uint8", precision=args.precision, int8=int8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Its idle threads would spin while the other side runs.
        session = onnxruntime.InferenceSession(graph, options)
    with open_corrector(args.model, "onnxruntime") as corrector:
        arguments.print_json({str(x): measure(session, corrector, x, args.size) for x in args.folders})


if __name__ == "__main__":
    main()
