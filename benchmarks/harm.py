"""Harm in clear weather: how far the output strays from clear footage. Higher PSNR is less harm.

python -m benchmarks.harm clear_day.mp4 clear_stills/
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median

from unhaze.base.metrics import decibels, psnr
from unhaze.base.trees import Walk
from unhaze.cli import arguments
from unhaze.media.containers import is_still
from unhaze.media.reading.clips import open_clip
from unhaze.media.stills import read_still
from unhaze.picture.frames.frame import Frame, to_bgr
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer, dehaze_still


def dehazed(corrector: Corrector, source: Path) -> Iterator[tuple[Frame, Frame]]:
    """Every frame of a video as `unhaze stream` gives it to the encoder, or every still of a folder."""
    if source.is_dir():
        for path in Walk(source, is_still, "pictures").whole():
            frame = read_still(path).frame
            yield frame, dehaze_still(corrector, frame, path)
    else:
        with open_clip(source) as clip:
            yield from StreamDehazer(corrector).process_all(clip.frames())


def measure(corrector: Corrector, source: Path) -> dict[str, float]:
    scores = [psnr(to_bgr(before), to_bgr(after), 255) for before, after in dehazed(corrector, source)]
    return {
        "frames": len(scores),
        # Of the mean squared error, so that frames which are left alone cannot hide the others.
        "psnr": decibels(fmean(10 ** (-score / 10) for score in scores)),
        "median_frame": median(scores),
        "worst_frame": min(scores),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", metavar="VIDEO_OR_FOLDER")
    arguments.add_model(parser)
    arguments.add_backend(parser)
    args = parser.parse_args()
    with open_corrector(args.model, args.backend) as corrector:
        arguments.print_json({source.name: measure(corrector, source) for source in args.sources})


if __name__ == "__main__":
    main()
