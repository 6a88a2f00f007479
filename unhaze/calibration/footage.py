"""The frames to calibrate on, prepared as the runtime prepares them and kept on disk."""

import hashlib
import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from tqdm import tqdm

from unhaze.base.errors import InputError
from unhaze.base.files import cache_folder
from unhaze.base.info import Size
from unhaze.base.metrics import psnr
from unhaze.picture.accelerators.host import network_input
from unhaze.runtime.backends.base import Images
from unhaze.sampling import sample_frames

log = logging.getLogger(__name__)

MIN_FRAMES = 8
MAX_HELD_OUT = 16
# A frame with nothing brighter is black. Video's black is 16, where a file's range is mislabelled.
BLACK = 20 / 255
# In dB. Frames this close differ by no more than a codec or a sensor does.
ALIKE = 44.0


@dataclass(frozen=True)
class Frames:
    """Network inputs, (1, 3, H, W), read one at a time and as often as needed."""

    file: IO[bytes]
    offsets: Sequence[int]

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Images]:
        for offset in self.offsets:
            self.file.seek(offset)
            yield np.load(self.file)


@contextmanager
def gather_footage(sources: Sequence[str | Path], count: int, size: Size) -> Iterator[tuple[Frames, Frames]]:
    """The frames that set the ranges, and others from among them that are held out to judge the result."""
    if count < MIN_FRAMES:
        raise InputError(f"{count} frames are too few to calibrate on; ask for {MIN_FRAMES} or more")
    # Not in /tmp, which may be memory.
    with tempfile.TemporaryFile(dir=cache_folder("calibration")) as file:
        offsets = _store(sources, count, size, file)
        stride = max(4, math.ceil(len(offsets) / MAX_HELD_OUT))
        held_out = offsets[stride // 2 :: stride]
        yield Frames(file, [offset for offset in offsets if offset not in held_out]), Frames(file, held_out)


def _store(sources: Sequence[str | Path], count: int, size: Size, file: IO[bytes]) -> list[int]:
    """Save each frame that is neither black nor a repeat, which could land on both sides of the split."""
    offsets: dict[bytes, int] = {}
    first, taken, black, varied = None, 0, 0, False
    with closing(sample_frames(sources, count)) as samples:
        for sample in tqdm(samples, "sampling", total=count, unit="frame", disable=None, leave=False):
            image = network_input([sample.frame], size)
            taken += 1
            if image.max() <= BLACK:
                black += 1
            elif (digest := hashlib.sha256(image.data).digest()) not in offsets:
                first = image if first is None else first
                varied = varied or psnr(image, first, 1) < ALIKE
                offsets[digest] = file.tell()
                np.save(file, image)

    advice = "give `--calib` more footage, with the scenes and light that the camera will see"
    if taken and black == taken:
        raise InputError(f"the calibration frames are all black ({taken} of {taken}); {advice}")
    if taken - black >= MIN_FRAMES and not varied:
        raise InputError(f"the {taken - black} calibration frames are all alike; {advice}")
    unused = f"{taken - len(offsets)} of {taken} are black or repeats"
    if len(offsets) < MIN_FRAMES:
        found = f"{len(offsets)} ({unused})" if taken > len(offsets) else str(taken)
        raise InputError(f"too few calibration frames: {found}, and {MIN_FRAMES} are needed; {advice}")
    if taken > len(offsets):
        log.info("leaving out some calibration frames: %s", unused)
    return list(offsets.values())
