"""How fast are the CPU's kernels and the network, each beside its peer?

    python -m benchmarks.cpu [--footage VIDEO] [--model M]

Everything runs on one thread, cycling through 30 foggy 1080p frames, which no cache holds. Ours and the peer
take turns, a cycle each, so that a change in the machine's load falls on both. Needs a quiet machine. Prints
JSON, and exits 1 if a target is missed. `UNHAZE_SIMD` chooses another instruction set.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import cv2
import numpy as np

import unhaze
from unhaze.base.info import Size
from unhaze.export.graphs import make_graph
from unhaze.kernels import cpu
from unhaze.media.reading.clips import open_clip
from unhaze.picture.accelerators.cpu import cpu_steps
from unhaze.picture.accelerators.denoisers import Planes, cpu_denoiser
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Frame, Plane, to_bgr, to_yuv
from unhaze.picture.maps import Maps
from unhaze.picture.smoothing import Effect
from unhaze.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from unhaze.runtime.dehaze.correctors import CpuCorrector

FULL_HD = Size(1920, 1080)
FRAMES = 30


class Race(NamedTuple):
    work: str
    inputs: Sequence[Any]
    ours: Callable[[Any], object]
    peer: str
    theirs: Callable[[Any], object]
    at_most: float | None = None  # our time over the peer's


def foggy_frames(footage: str, size: Size, count: int) -> list[Frame]:
    with open_clip(footage) as clip:
        return [Frame((cv2.resize(to_bgr(frame), size),)) for frame in islice(clip.frames(), count)]


def in_each_layout(bgr: list[Frame]) -> Iterator[tuple[str, list[Frame]]]:
    yield "BGR", bgr
    yield "RGB", [replace(frame, planes=(frame.planes[0][..., ::-1].copy(),), rgb=True) for frame in bgr]
    yuv = [to_yuv(frame) for frame in bgr]
    yield "YUV", [Frame(planes) for planes in yuv]
    yield "NV12", [Frame((y, np.dstack([u, v]))) for y, u, v in yuv]
    yield "10-bit YUV", [Frame(tuple(plane.astype(np.uint16) << 2 for plane in planes)) for planes in yuv]


def copy(frame: Frame) -> None:
    """Into memory of the kind that our results get."""
    for target, plane in zip(frame.empty_like().planes, frame.planes, strict=True):
        target[:] = plane


def own_planes(frame: Frame) -> tuple[Frame, Planes]:
    return frame, Planes([plane.copy() for plane in frame.planes], frame.peak)


def denoising(maps: Maps) -> Callable[[tuple[Frame, Planes]], None]:
    """Each frame against the one before it."""
    effect, memory = Effect(maps, 1.0), None

    def denoise(pair: tuple[Frame, Planes]) -> None:
        nonlocal memory
        turn = NoiseFilter(effect, memory, True)
        turn(cpu_denoiser(), pair[1], pair[0].size)
        memory = turn.after

    return denoise


def races(bgr: list[Frame], model: str | None) -> Iterator[Race]:
    steps, graph = cpu_steps(), make_graph(model)
    tuned, portable = OnnxRuntimeBackend(graph, 1, tuned=True), OnnxRuntimeBackend(graph, 1)
    size = tuned.working_size
    pictures = [steps.shrink(frame, size) for frame in bgr]
    (maps,) = CpuCorrector(tuned).estimate(bgr[:1])
    ours, theirs = (backend.maps if tuned.info.gives_maps else backend.infer for backend in (tuned, portable))

    for layout, frames in in_each_layout(bgr):
        yield Race(f"apply, {layout}", frames, lambda frame: steps.apply(maps, frame), "a copy", copy, 4)
        yield Race(
            f"denoise, {layout}",
            [*map(own_planes, frames)],
            denoising(maps),
            "a copy",
            lambda pair: copy(pair[0]),
            3,
        )
        yield Race(f"shrink, {layout}", frames, lambda frame: steps.shrink(frame, size), "a copy", copy)
    yield Race("the network", pictures, ours, "its portable graph", theirs, None if model else 1 / 3)

    clahe = cv2.createCLAHE(2, (8, 8))

    def equalise(picture: Plane) -> Plane:
        luma, *chroma = cv2.split(cv2.cvtColor(picture, cv2.COLOR_BGR2YCrCb))
        return cv2.cvtColor(cv2.merge([clahe.apply(luma), *chroma]), cv2.COLOR_YCrCb2BGR)

    with unhaze.Dehazer(model, backend="onnxruntime") as dehaze:
        arrays = [frame.planes[0] for frame in bgr]
        if any(np.array_equal(dehaze(array), array) for array in arrays):
            sys.exit("the model leaves a frame as it is, which costs less; name foggier footage")
        yield Race("Dehazer, BGR", arrays, dehaze, "CLAHE", equalise, 0.5)


def run(race: Race, cycles: int) -> dict[str, Any]:
    def cycle(call: Callable[[Any], object]) -> list[float]:
        times = []
        for item in race.inputs:
            start = time.perf_counter()
            call(item)
            times.append(1000 * (time.perf_counter() - start))
        return times

    turns = np.array([[cycle(race.ours), cycle(race.theirs)] for _ in range(cycles + 1)])[1:]
    ours, theirs = map(float, np.median(turns, axis=(0, 2)))
    return {
        "work": race.work,
        "ms": round(ours, 3),
        "p99_ms": round(float(np.percentile(turns[:, 0], 99)), 3),
        "peer": race.peer,
        "peer_ms": round(theirs, 3),
        "ratio": round(ours / theirs, 3),
        "at_most": race.at_most,
        "met": race.at_most is None or ours / theirs <= race.at_most,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--footage", default="demo", help="a hazy video (default: the demo)")
    parser.add_argument("--model")
    parser.add_argument("--cycles", type=int, default=10)
    args = parser.parse_args()
    # Every library sizes its thread pool by this.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    rows = [run(race, args.cycles) for race in races(foggy_frames(args.footage, FULL_HD, FRAMES), args.model)]
    library = cpu.load()
    print(json.dumps({"instruction_set": library and library.instruction_set, "rows": rows}, indent=2))
    return 0 if all(row["met"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
