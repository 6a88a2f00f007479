"""How fast, and in how much memory, is a video file dehazed on the CPU?

    python -m benchmarks.files [--footage VIDEO] [--model M] [--seconds S]

Needs ffmpeg and a quiet machine. Times with codecs are those of whole commands, start-up included, beside
FFmpeg transcoding our own result,
so that both encode the same detail. Prints JSON, and exits 1 if a target is missed.
"""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import tempfile
import timeit
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from benchmarks.rig.footage import demo_footage
from benchmarks.rig.service import UNHAZE
from unhaze.base.info import Size
from unhaze.media.reading.clips import open_clip
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer

RATE = 30
FULL_HD, SMALL, TENTH = Size(1920, 1080), Size(640, 360), Size(608, 342)
FFMPEG = ("ffmpeg", "-nostdin", "-v", "error", "-y")
X264 = ("-c:v", "libx264", "-preset", "veryfast")
# Each figure must be at most this.
TARGETS = {
    "1080p_time_over_ffmpeg": 1.15,
    "1080p_memory_over_ffmpeg": 1.25,
    "360p_time_over_real_time": 1,
    "first_frame_seconds": 2,
    "ten_times_the_pixels_time_ratio": 11,
    "ten_times_the_frames_time_ratio": 11,
    "ten_times_the_frames_memory_ratio": 1.15,
}
# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def cost_of(*command: object) -> Cost:
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def summary(costs: list[Cost]) -> dict[str, float]:
    return {
        "runs": len(costs),
        "seconds": round(statistics.median(cost.seconds for cost in costs), 3),
        "slowest_seconds": round(max(cost.seconds for cost in costs), 3),
        "cpu_seconds": round(statistics.median(cost.cpu_seconds for cost in costs), 3),
        "peak_mb": round(max(cost.peak_mb for cost in costs)),
    }


class Bench:
    def __init__(self, folder: Path, footage: Path, model: str | None) -> None:
        self.folder, self.footage, self.model = folder, footage, model

    def clip(self, size: Size, frames: int) -> Path:
        """The footage as a camera would record it, with some sensor noise."""
        path = self.folder / f"{size}.mp4"
        filters = f"fps={RATE},scale={size.width}:{size.height},setsar=1,noise=alls=3:allf=t"
        shape = ("-an", "-vf", filters, "-frames:v", frames, "-pix_fmt", "yuv420p")
        cost_of(*FFMPEG, "-stream_loop", -1, "-i", self.footage, *shape, *X264, path)
        return path

    def repeated(self, clip: Path, times: int) -> Path:
        path = clip.with_stem(f"{clip.stem}-{times}")
        cost_of(*FFMPEG, "-stream_loop", times - 1, "-i", clip, "-c", "copy", path)
        return path

    def dehaze(self, clip: Path, frames: int | None = None) -> Cost:
        output = self.folder / "dehazed.mp4"
        output.unlink(missing_ok=True)
        options = ["--model", self.model] if self.model else []
        options += ["--max-frames", str(frames)] if frames else []
        cost = cost_of(
            *UNHAZE,
            "stream",
            clip,
            "-o",
            output,
            "--overwrite",
            "--backend=onnxruntime",
            "--codec=libx264",
            *options,
        )
        if frames_in(output) != (frames or frames_in(clip)):
            sys.exit(f"frames of {clip.name} were lost")
        return cost

    def beside_ffmpeg(self, clip: Path, runs: int) -> dict[str, Any]:
        """The two take turns, so that a change in the machine's load falls on both."""
        transcode = (*FFMPEG, "-i", self.folder / "dehazed.mp4", *X264, self.folder / "transcoded.mp4")
        ours, theirs = zip(*[(self.dehaze(clip), cost_of(*transcode)) for _ in range(runs)], strict=True)
        return {"frames": frames_in(clip), "ffmpeg": summary([*theirs]), "unhaze": summary([*ours])}

    def without_codecs(self, clip: Path) -> dict[str, float]:
        """Decoded frames in memory, at default settings, and then the network and the apply step alone."""
        with open_clip(clip) as opened:
            frames = list(islice(opened.frames(), 2 * RATE))
        with open_corrector(self.model, "onnxruntime") as corrector:
            (maps,) = corrector.estimate(frames[:1])
            steps = {
                "whole": (
                    lambda: sum(1 for _ in StreamDehazer(corrector).process_all(frames)),
                    3,
                    len(frames),
                ),
                "estimate": (lambda: corrector.estimate(frames[:1]), 30, 1),
                "apply": (lambda: corrector.apply(maps, frames[0]), 100, 1),
            }
            results = {}
            for name, (step, runs, count) in steps.items():
                times = 1000 * np.array(timeit.repeat(step, number=1, repeat=runs + 1)[1:]) / count
                results[f"{name}_ms"] = round(float(np.median(times)), 2)
                if count == 1:
                    results[f"{name}_p99_ms"] = round(float(np.percentile(times, 99)), 2)
        return results


def frames_in(path: Path) -> int:
    with av.open(str(path)) as container:
        return container.streams.video[0].frames


def measure(bench: Bench, seconds: float) -> dict[str, Any]:
    clips = {size: bench.clip(size, round(seconds * RATE)) for size in (FULL_HD, SMALL, TENTH)}
    first_frame = summary([bench.dehaze(clips[SMALL], 1) for _ in range(6)][1:])
    first_frame_hd = summary([bench.dehaze(clips[FULL_HD], 1) for _ in range(3)])
    short = bench.beside_ffmpeg(clips[FULL_HD], 2)
    long = bench.beside_ffmpeg(bench.repeated(clips[FULL_HD], 10), 3)
    small = bench.beside_ffmpeg(clips[SMALL], 3)
    tenth = bench.beside_ffmpeg(clips[TENTH], 3)
    figures = {
        "1080p_time_over_ffmpeg": long["unhaze"]["seconds"] / long["ffmpeg"]["seconds"],
        "1080p_memory_over_ffmpeg": long["unhaze"]["peak_mb"] / long["ffmpeg"]["peak_mb"],
        "360p_time_over_real_time": small["unhaze"]["seconds"] / seconds,
        "first_frame_seconds": max(first_frame["seconds"], first_frame_hd["seconds"]),
        "ten_times_the_pixels_time_ratio": short["unhaze"]["seconds"] / tenth["unhaze"]["seconds"],
        "ten_times_the_frames_time_ratio": long["unhaze"]["seconds"] / short["unhaze"]["seconds"],
        "ten_times_the_frames_memory_ratio": long["unhaze"]["peak_mb"] / short["unhaze"]["peak_mb"],
    }
    return {
        "targets": {
            name: {"measured": round(figure, 3), "at_most": TARGETS[name], "met": figure <= TARGETS[name]}
            for name, figure in figures.items()
        },
        # Start-up weighs more on a short clip.
        "short_1080p_time_over_ffmpeg": round(short["unhaze"]["seconds"] / short["ffmpeg"]["seconds"], 3),
        "with_codecs": {
            "1080p": short,
            "1080p_ten_times_as_long": long,
            "360p": small,
            "a_tenth_of_1080p": tenth,
            # From the start of the process to a closed file of one frame.
            "one_frame_360p": first_frame,
            "one_frame_1080p": first_frame_hd,
        },
        "without_codecs": {str(size): bench.without_codecs(clip) for size, clip in clips.items()},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--footage", type=Path, help="a hazy video, scaled to each size (default: the demo)")
    parser.add_argument("--model")
    parser.add_argument("--seconds", type=float, default=4, help="of the short clips (default: 4)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = measure(Bench(folder, args.footage or demo_footage(folder), args.model), args.seconds)
    setup = {
        "machine": platform.machine(),
        "cores": cv2.getNumberOfCPUs(),
        "footage": args.footage.name if args.footage else "demo",
        "model": args.model or "default",
    }
    print(json.dumps(setup | results, indent=2))
    return 0 if all(target["met"] for target in results["targets"].values()) else 1


if __name__ == "__main__":
    sys.exit(main())
