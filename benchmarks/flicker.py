"""Flicker: the frame-to-frame change of mean brightness, on a still scene with sensor noise.

    python -m benchmarks.flicker fog.mp4 clear.mp4

The scene is the middle frame of each source. `ratio` is the output's flicker over the input's, once that is
scaled by the contrast gain: at 1, dehazing adds none of its own.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from unhaze.base.info import Size
from unhaze.cli import arguments
from unhaze.picture.frames.frame import Frame, Plane, resize, to_bgr
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer
from unhaze.sampling import sample_frames

SIZE = Size(320, 180)
FPS = 30
# Standard deviation, in 8-bit levels.
NOISE = 4


def noisy_frames(scene: Plane, count: int) -> Iterator[Frame]:
    random = np.random.default_rng(0)
    for index in range(count):
        noisy = scene + NOISE * random.standard_normal(scene.shape, np.float32)
        yield Frame((noisy.round().clip(0, 255).astype(np.uint8),), time=index / FPS)


def measure(corrector: Corrector, scene: Plane, count: int, every: int | None) -> dict[str, float]:
    brightness, grain = [], []
    previous = None
    for pair in StreamDehazer(corrector, every=every).process_all(noisy_frames(scene, count)):
        luma = np.array(
            [cv2.cvtColor(frame.planes[0].astype(np.float32), cv2.COLOR_BGR2GRAY) for frame in pair]
        )
        brightness.append(luma.mean((1, 2), dtype=np.float64))
        if previous is not None:
            # Between neighbouring pixels, so that it holds the gain on fine detail and none of the flicker.
            grain.append(np.diff(luma - previous).std((1, 2)))
        previous = luma
    before, after = np.abs(np.diff(brightness, axis=0)).mean(0).tolist()
    gain = float(np.mean([out / given for given, out in grain]))
    return {"input": before, "output": after, "contrast_gain": gain, "ratio": after / (before * gain)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", metavar="VIDEO_OR_PICTURE")
    parser.add_argument("--frames", type=arguments.positive, default=300)
    parser.add_argument("--every", type=arguments.positive, help="as in `unhaze stream`")
    arguments.add_model(parser)
    arguments.add_backend(parser)
    args = parser.parse_args()
    results = {}
    with open_corrector(args.model, args.backend) as corrector:
        for source in args.sources:
            scene = resize(to_bgr(next(sample_frames([source], 1)).frame), SIZE)
            results[source.name] = measure(corrector, scene, args.frames, args.every)
    arguments.print_json(results)


if __name__ == "__main__":
    main()
