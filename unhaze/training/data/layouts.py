"""Finds hazy and clear pairs, in the layouts in which dehazing data sets are distributed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from unhaze.base.errors import InputError
from unhaze.base.trees import Filter, Walk
from unhaze.media.containers import is_still
from unhaze.media.stills import read_still
from unhaze.picture.frames.frame import Plane

# What a folder's name, or the end of a file's name, says about a picture.
ROLES = {"hazy": "hazy", "haze": "hazy", "gt": "clear", "clear": "clear"}
_SUFFIX = re.compile(rf"(.+)_({'|'.join(ROLES)})")
# SOTS-indoor's ground truth is 640×480, with a white border that its 620×460 hazy pictures lack.
SOTS_INDOOR_SHAPE, SOTS_BORDER = (480, 640), 10


class Pair(NamedTuple):
    hazy: Path
    clear: Path


def find_files(
    folder: Path, wanted: Filter, items: str, counts_again: Filter = lambda _: False
) -> list[Path]:
    """Those in a folder and in the folders below it, by name."""
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {cause}; name a folder of pictures")
    return Walk(folder, wanted, items, counts_again=counts_again).whole()


def find_pairs(folder: Path) -> list[Pair]:
    """Every pair below `folder`. A picture without its partner is an error."""
    subsets: dict[Path, dict[str, list[tuple[str, Path]]]] = defaultdict(lambda: {"hazy": [], "clear": []})
    # Subsets may link to one folder of clear pictures, and pairs to one clear picture.
    for path in find_files(
        folder, is_still, "pictures", lambda link: is_still(link) or link.name.lower() in ROLES
    ):
        if placed := _place(path.relative_to(folder)):
            subset, role, scene = placed
            subsets[subset][role].append((scene, path))
    if not subsets:
        raise InputError(
            f"{folder}: has no pairs; put pictures of the same names in hazy/ and gt/ (see docs/training.md)"
        )
    if {"train", "test"} <= {part.lower() for subset in subsets for part in subset.parts}:
        raise InputError(f"{folder}: holds both a train and a test folder; name one of them")
    return [pair for roles in subsets.values() for pair in _match(roles["hazy"], roles["clear"])]


def is_named_hazy(path: Path) -> bool:
    """Whether a relative path is that of a pair's hazy half."""
    placed = _place(path)
    return placed is not None and placed[1] == "hazy"


def read_picture(path: Path) -> Plane:
    """8-bit BGR."""
    bgr = read_still(path).frame.planes[0]
    return bgr if bgr.dtype == np.uint8 else cv2.convertScaleAbs(bgr, alpha=1 / 257)


def read_pair(pair: Pair) -> tuple[Plane, Plane]:
    """The hazy and the clear picture, as 8-bit BGR of one size."""
    hazy, clear = map(read_picture, pair)
    inner = clear[SOTS_BORDER:-SOTS_BORDER, SOTS_BORDER:-SOTS_BORDER]
    if clear.shape[:2] == SOTS_INDOOR_SHAPE and hazy.shape == inner.shape:
        return hazy, inner
    if hazy.shape != clear.shape:
        raise InputError(
            f"{pair.hazy}: is {hazy.shape[1]}x{hazy.shape[0]}, but {pair.clear} is "
            f"{clear.shape[1]}x{clear.shape[0]}; replace or remove the pair"
        )
    return hazy, clear


def raise_faults(faults: Sequence[str]) -> None:
    """Raise the first few faults, if there are any, as one error."""
    if faults:
        more = f" | and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise InputError(" | ".join(faults[:5]) + more)


def _place(path: Path) -> tuple[Path, str, str] | None:
    """A picture's subset, role and scene. None for what else data sets hold, such as transmission maps."""
    named = _SUFFIX.fullmatch(path.stem.lower())
    scene = named[1] if named else path.stem.lower()
    for parent in path.parents:
        if role := ROLES.get(parent.name.lower()):
            # Unpacking hazy.zip into a folder of its own name gives hazy/hazy/.
            twice = parent.parent.name.lower() == parent.name.lower()
            return parent.parents[twice], role, scene
    return (path.parent, ROLES[named[2]], scene) if named else None


def _match(hazy: list[tuple[str, Path]], clear: list[tuple[str, Path]]) -> list[Pair]:
    """A hazy picture's name is its partner's, and perhaps its haze's settings, as in `0001_0.8_0.2`."""
    faults, pairs = [], []
    partners: dict[str, Path] = {}
    for scene, path in clear:
        if partners.setdefault(scene, path) != path:
            faults.append(f"{path}: has the same name as {partners[scene]}; keep one of them")
    for scene, path in hazy:
        while scene and scene not in partners:
            scene = scene.rpartition("_")[0]
        if scene:
            pairs.append(Pair(path, partners[scene]))
        else:
            faults.append(f"{path}: has no clear picture; add that, or remove this")
    unused = sorted(set(partners.values()) - {pair.clear for pair in pairs})
    raise_faults(faults + [f"{path}: has no hazy picture; add that, or remove this" for path in unused])
    return pairs
