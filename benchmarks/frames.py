"""Times the default model on whole frames with a GPU, and checks its pictures against the CPU's.

python -m benchmarks.frames [resident] [dehazer] --json frames.json

resident  1080p frames that are on the GPU and stay there, singly and batched: estimate and apply, no more
dehazer   a Dehazer on arrays and on the GPU's tensors, beside one on the CPU and CLAHE, with all their cores

The clock times each, so Python and the waits for the GPU count.
With $UNHAZE_KERNELS naming a host build, it rehearses at tiny sizes on the CPU, and the times mean nothing.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from benchmarks.rows import Row, make_parser, run
from unhaze import Dehazer
from unhaze.base.catalog import DEFAULT
from unhaze.base.info import Size
from unhaze.base.timing import Timing, time_call
from unhaze.measures.pictures import clahe
from unhaze.picture.accelerators.device_frames import download
from unhaze.picture.frames.frame import to_bgr
from unhaze.runtime.api.formats import Format, to_array
from unhaze.runtime.bench.footage import Footage
from unhaze.runtime.bench.resident import ResidentFrames
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.gpu import GpuCorrector

TOLERANCE = 1.0  # RMS, in levels of 255
BATCHES = (1, 4, 16, 64)
FULL_HD, RATE = Size(1920, 1080), Fraction(30)
# Each way in: its format, and the type of its tensor if it is one.
WAYS: dict[str, tuple[Format, torch.dtype | None]] = {
    "BGR array": ("bgr", None),
    "NV12 array": ("nv12", None),
    "uint8 tensor": ("rgb", torch.uint8),
    "float tensor": ("rgb", torch.float32),
    "NV12 tensor": ("nv12", torch.uint8),
}


def resident(device: str) -> Iterator[Row]:
    if device == "cpu":  # there is no device memory to hold frames; the tests run these rows on a double
        return
    footage = Footage(FULL_HD, RATE)
    for batch in BATCHES:
        with open_corrector(DEFAULT, batch=batch) as corrector:
            yield resident_row(corrector, footage, batch, repeats=200)


def resident_row(corrector: Any, footage: Footage, batch: int, repeats: int) -> Row:
    if not isinstance(corrector, GpuCorrector):
        sys.exit("frames cannot stay on the GPU here; `unhaze doctor` says what is missing")
    sources = [*itertools.islice(itertools.cycle(footage.frames), batch)]
    frames = ResidentFrames(corrector, sources)
    timing = time_call(frames.dehaze, repeats=repeats)
    with open_corrector(DEFAULT, "onnxruntime") as cpu:
        expected = cpu.apply(cpu.estimate(sources[-1:])[0], sources[-1])
    with corrector.device.stream() as stream:
        found = download(corrector.device, stream, frames.targets[-1], sources[-1])
    return {
        "work": f"{DEFAULT}, guided, {corrector.backend.name}, frames on the GPU, no codecs",
        "shape": [batch, *sources[0].size[::-1]],
        "timings": {"unhaze": timing},
        "frames_per_second": 1000 * batch / timing.median_ms,
        "error": max(map(_distance, found.planes, expected.planes)),
        "tolerance": TOLERANCE,
    }


def dehazer(device: str) -> Iterator[Row]:
    sizes, repeats = ([Size(96, 64)], 1) if device == "cpu" else ([FULL_HD, Size(320, 180)], 40)
    for size in sizes:
        footage = Footage(size, RATE)
        for way in WAYS:
            yield _dehazer_row(way, footage, device, repeats)


def _dehazer_row(way: str, footage: Footage, device: str, repeats: int) -> Row:
    format, dtype = WAYS[way]
    arrays = [to_array(frame, format) for frame in footage.frames]
    scale = 255 if dtype == torch.float32 else 1

    def as_given(array: Any) -> Any:
        if dtype is None:
            return array
        channels_first = (
            torch.from_numpy(array).movedim(-1, 0) if array.ndim == 3 else torch.from_numpy(array)
        )
        return (channels_first.to(device) / scale).to(dtype).contiguous()

    def time(call: Callable[[Any], object], pictures: Sequence[Any]) -> Timing:
        played = itertools.cycle(pictures)

        def finished() -> None:
            call(next(played))
            torch.get_device_module(device).synchronize()

        return time_call(finished, repeats=repeats)

    given = [*map(as_given, arrays)]
    with Dehazer(format=format) as ours, Dehazer(format=format, backend="onnxruntime") as cpu:
        timings = {
            "unhaze": time(ours, given),
            "the CPU, on arrays": time(cpu, arrays),
            "CLAHE": time(clahe, [*map(to_bgr, footage.frames)]),
        }
        found, expected = (torch.as_tensor(x).cpu() for x in (ours(given[0]), as_given(cpu(arrays[0]))))
    return {
        "work": f"Dehazer, {way}",
        "shape": list(footage.frames[0].size[::-1]),
        "timings": timings,
        "error": scale * _distance(found.numpy(), expected.numpy()),
        "tolerance": TOLERANCE,
    }


def _distance(ours: Any, theirs: Any) -> float:
    return float(np.sqrt(np.mean((ours - theirs.astype(float)) ** 2)))


def main() -> int:
    parts = {"resident": resident, "dehazer": dehazer}
    return run(make_parser(__doc__), parts, lambda library, _: "cpu" if library.on_host else "cuda")


if __name__ == "__main__":
    sys.exit(main())
