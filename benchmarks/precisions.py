"""Quality, size and time of each trained preset in FP32, FP16 and INT8, built with default settings.

python -m benchmarks.precisions SOTS/outdoor --calib other_hazy_pictures/
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, get_args

from unhaze.base.catalog import PRESETS
from unhaze.base.files import write_bytes
from unhaze.base.info import Precision
from unhaze.builder.build import build
from unhaze.calibration.calibration_file import read_calibration
from unhaze.calibration.settings import Int8Settings
from unhaze.comparison.subject import describe_backend
from unhaze.picture.accelerators.host import network_input
from unhaze.runtime.backends import open_backend
from unhaze.sampling import sample_frames
from unhaze.training.evaluation import evaluate

WARM_UP, RUNS = 5, 50


def measure(model: str, precision: Precision, args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    graph, ranges = folder / f"{precision}.onnx", folder / "ranges.json"
    int8 = Int8Settings(args.calib, ranges) if precision == "int8" else None
    start = time.perf_counter()
    build(model, graph, precision=precision, int8=int8)
    build_seconds = time.perf_counter() - start
    score = evaluate(args.data, graph, backend=args.backend)
    return {
        "model": model,
        "precision": precision,
        "psnr": score.psnr,
        "ssim": score.ssim,
        "file_bytes": graph.stat().st_size,
        "int8_share": read_calibration(ranges).int8_share if int8 else 0.0,
        "build_seconds": build_seconds,
        **time_network(graph, args.backend),
    }


def time_network(graph: Path, backend_name: str) -> dict[str, Any]:
    with open_backend(graph, backend_name) as backend:
        image = network_input([sample.frame for sample in sample_frames(["demo"], 1)], backend.working_size)
        seconds = []
        for _ in range(WARM_UP + RUNS):
            start = time.perf_counter()
            backend.infer(image)
            seconds.append(time.perf_counter() - start)
        return {"median_ms": 1000 * median(seconds[WARM_UP:]), "run_on": ", ".join(describe_backend(backend))}


def main() -> None:
    trained = [name for name, preset in PRESETS.items() if preset.trained]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="hazy and clear pairs to score on")
    parser.add_argument("--calib", nargs="+", required=True, help="other footage, to calibrate on")
    parser.add_argument("--models", nargs="+", default=trained)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--json", type=Path, metavar="OUT", help="also write the rows here")
    args = parser.parse_args()

    rows = []
    print("| Model | Precision | PSNR, dB | Change, dB | SSIM | INT8 share | File, MB | Run, ms | Build, s |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for model in args.models:
            measured = [measure(model, precision, args, Path(folder)) for precision in get_args(Precision)]
            for row in measured:
                row["psnr_change"] = row["psnr"] - measured[0]["psnr"]
                print(
                    f"| {model} | {row['precision'].upper()} | {row['psnr']:.2f} | {row['psnr_change']:+.2f} "
                    f"| {row['ssim']:.4f} | {row['int8_share']:.0%} | {row['file_bytes'] / 1e6:.2f} "
                    f"| {row['median_ms']:.1f} | {row['build_seconds']:.1f} |",
                    flush=True,
                )
            rows += measured
    print(f"\nRun in {rows[0]['run_on']}")
    if args.json:
        write_bytes(args.json, json.dumps({"version": 1, "rows": rows}, indent=2).encode())


if __name__ == "__main__":
    main()
