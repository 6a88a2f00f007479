"""How fast are the CPU's kernels, the network and each way into a `Dehazer`, each beside its peer?

    python -m benchmarks.cpu [--footage VIDEO] [--model M] [--only PATTERN]

Everything runs on one thread, cycling through 30 foggy 1080p frames, which no cache holds. Ours and the peer
take turns, a cycle each, so that a change in the machine's load falls on both. A time is CPU time: the mean
over a cycle's frames, so that what is done only now and then counts too, and then the median over the cycles.
Prints JSON, and exits 1 if a target is missed. `UNHAZE_SIMD` chooses another instruction set.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnxruntime
import torch
from PIL import Image

import unhaze
from unhaze.base.info import Size
from unhaze.base.memory import keep_freed_memory
from unhaze.builder.build import build
from unhaze.export.graphs import make_graph, maps_alone
from unhaze.kernels import cpu
from unhaze.measures.pictures import clahe
from unhaze.media.reading.clips import open_clip
from unhaze.picture.accelerators.cpu import cpu_steps
from unhaze.picture.denoise import NoiseFilter
from unhaze.picture.frames.frame import Frame, Plane, to_bgr, to_yuv
from unhaze.picture.maps import Maps
from unhaze.picture.smoothing import Effect
from unhaze.runtime.api.formats import Format, to_array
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
    less: Callable[[Any], object] = id  # a part of ours that is not to count, and cannot be left out


class Way(NamedTuple):
    """What a `Dehazer` is given. It estimates and denoises on every frame."""

    name: str
    at_most: float | None = None
    size: Size = FULL_HD
    format: Format = "bgr"
    wrap: Callable[[Plane], Any] = np.asarray
    film: Callable[[list[Plane]], list[Plane]] = list  # makes other footage of the same


def channels_first(rgb: Plane) -> torch.Tensor:
    return torch.from_numpy(rgb).permute(2, 0, 1).contiguous()


def from_a_fixed_camera(pictures: list[Plane]) -> list[Plane]:
    """Nothing moves, so noise reduction holds every pixel."""
    rng, still = np.random.default_rng(0), pictures[0]
    return [cv2.add(still, rng.integers(0, 3, still.shape, np.uint8)) for _ in pictures]


def with_drawn_black(pictures: list[Plane]) -> list[Plane]:
    """Bars, and a privacy mask."""
    for picture in pictures:
        picture[:, :120] = picture[:, -120:] = picture[200:400, 600:900] = 0
    return pictures


WAYS_IN = (
    Way("1080p array", 0.4),
    Way("1080p array from a fixed camera", 0.4, film=from_a_fixed_camera),
    Way("1080p array with bars and a mask", film=with_drawn_black),
    Way("320x180 array", 0.15, Size(320, 180)),
    Way("PIL image", 0.8, format="rgb", wrap=Image.fromarray),
    Way("uint8 tensor", 0.5, format="rgb", wrap=channels_first),
    Way("float tensor", 1.5, format="rgb", wrap=lambda rgb: channels_first(rgb) / 255),
    Way("I420 array", format="i420"),
    Way("NV12 array", format="nv12"),
    Way("1279x719 array", size=Size(1279, 719)),
    Way("4K array", size=Size(3840, 2160)),
)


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


def denoising(maps: Maps) -> Callable[[Frame], None]:
    """Applies, and draws each frame towards the one before it."""
    effect, steps, memory = Effect(maps, 1.0), cpu_steps(), None

    def denoise(frame: Frame) -> None:
        nonlocal memory
        steps.apply(maps, frame, filter=(turn := NoiseFilter(effect, memory, True)))
        memory = turn.after

    return denoise


def races(bgr: list[Frame], model: str | None) -> Iterator[Race]:
    steps, graph = cpu_steps(), maps_alone(make_graph(model))
    tuned, portable = OnnxRuntimeBackend(graph, 1, tuned=True), OnnxRuntimeBackend(graph, 1)
    size = tuned.working_size
    pictures = [steps.shrink(frame, size) for frame in bgr]
    (maps,) = CpuCorrector(tuned).estimate(bgr[:1])
    ours, theirs = (backend.maps if tuned.info.gives_maps else backend.infer for backend in (tuned, portable))

    apply = partial(steps.apply, maps)
    for layout, frames in in_each_layout(bgr):
        yield Race(f"apply, {layout}", frames, apply, "a copy", copy, 4)
        yield Race(f"denoise, {layout}", frames, denoising(maps), "a copy", copy, 3, less=apply)
        yield Race(f"shrink, {layout}", frames, lambda frame: steps.shrink(frame, size), "a copy", copy)
    yield Race("the network", pictures, ours, "its portable graph", theirs, None if model else 1 / 3)

    for way in WAYS_IN:
        with unhaze.Dehazer(model, format=way.format, backend="onnxruntime") as dehaze:
            yield way_in(way, dehaze, bgr)
    yield whole_frame_graph(bgr, model, Way("uint8", 3))
    yield whole_frame_graph(bgr, model, Way("with bars and a mask", film=with_drawn_black))


def beside_clahe(work: str, bgr: list[Frame], ours: Callable[[Frame], object], at_most: float | None) -> Race:
    return Race(work, bgr, ours, "CLAHE at 1080p", lambda frame: clahe(frame.planes[0]), at_most)


def way_in(way: Way, dehaze: unhaze.Dehazer, bgr: list[Frame]) -> Race:
    @cache
    def filmed() -> list[Plane]:
        return way.film([cv2.resize(frame.planes[0], way.size) for frame in bgr])

    @cache
    def given(frame: Frame) -> Any:
        return way.wrap(to_array(frame.with_planes(filmed()[bgr.index(frame)]), way.format))

    def ours(frame: Frame) -> None:
        is_first = given.cache_info().currsize < len(bgr)
        result = dehaze(given(frame))
        if is_first and np.array_equal(result, given(frame)):
            sys.exit("the model leaves a frame as it is, which costs less; name foggier footage")

    return beside_clahe(f"Dehazer, {way.name}", bgr, ours, way.at_most)


def whole_frame_graph(bgr: list[Frame], model: str | None, way: Way) -> Race:
    @cache
    def session() -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        with tempfile.TemporaryDirectory() as folder:
            build(model, path := Path(folder, "whole.onnx"), size=FULL_HD, io="uint8")
            return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    @cache
    def given(frame: Frame) -> dict[str, Plane]:
        return {"hazy": way.film([to_array(frame, "rgb").copy()])[0][None]}

    def ours(frame: Frame) -> None:
        session().run(None, given(frame))

    return beside_clahe(f"the whole-frame graph in plain ONNX Runtime, {way.name}", bgr, ours, way.at_most)


def run(race: Race, cycles: int) -> dict[str, Any]:
    def cycle(call: Callable[[Any], object]) -> list[float]:
        times = []
        for item in race.inputs:
            start = time.process_time()
            call(item)
            times.append(1000 * (time.process_time() - start))
        return times

    turns = np.array([[*map(cycle, (race.ours, race.less, race.theirs))] for _ in range(cycles + 1)])[1:]
    whole, part, theirs = map(float, np.median(turns.mean(2), axis=0))
    ours = whole - part
    return {
        "work": race.work,
        "ms": round(ours, 3),
        "p99_ms": round(float(np.percentile(turns[:, 0], 99)) - part, 3),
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
    parser.add_argument("--only", default="", help="a regular expression for the work to time")
    args = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # Or a peer's time would double whenever the allocator chose to fault its pages in again.
    keep_freed_memory()
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    every = races(foggy_frames(args.footage, FULL_HD, FRAMES), args.model)
    rows = [run(race, args.cycles) for race in every if re.search(args.only, race.work)]
    library = cpu.load()
    print(json.dumps({"instruction_set": library and library.instruction_set, "rows": rows}, indent=2))
    return 0 if all(row["met"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
