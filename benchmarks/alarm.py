"""What the fog alarm makes of footage, at its default settings: for choosing a model's thresholds.

python -m benchmarks.alarm clear_stills/ foggy_stills/ night.mp4
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from unhaze.base.trees import Walk
from unhaze.cli import arguments
from unhaze.media.containers import is_still
from unhaze.media.reading.clips import open_clip
from unhaze.media.stills import read_still
from unhaze.picture.frames.frame import Frame
from unhaze.runtime.alarm.visibility import assess
from unhaze.runtime.config.alarm import AlarmSettings
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import StreamDehazer

PERCENTILES = (5, 50, 80, 97, 99)


def pictures(source: Path) -> Iterator[Frame]:
    if source.is_dir():
        yield from (read_still(path).frame for path in Walk(source, is_still, "pictures").whole())
    else:
        with open_clip(source) as clip:
            yield from clip.frames()


def measure(corrector: Corrector, source: Path) -> dict[str, Any]:
    """What each picture alone suggests. The hold time, which only takes changes away, is left out."""
    dehazer, looks = StreamDehazer(corrector), []
    for frame in pictures(source):
        if source.is_dir():
            dehazer.reset()
        dehazer.process(frame)
        looks.append(assess(dehazer, AlarmSettings(), "unknown"))
    readings = [reading for _, reading in looks if reading is not None]
    return {
        "pictures": len(looks),
        "states": dict(Counter(state for state, _ in looks)),
        "readings": {f"p{p}": round(float(np.percentile(readings, p)), 3) for p in PERCENTILES if readings},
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
