"""Each measure that the verdict rests on, in the words of the terminal and the report."""

import math
from typing import NamedTuple

from unhaze.comparison.result import Comparison
from unhaze.comparison.tolerance import HAZE_TOLERANCE


class Check(NamedTuple):
    name: str
    found: str
    required: str
    passed: bool | None  # None: it could not be made


def in_decibels(psnr: float | None) -> str:
    return "NaN" if psnr is None else "identical" if psnr == math.inf else f"{psnr:.1f} dB"


def checks(result: Comparison) -> list[Check]:
    frame = _reaches("worst frame", result.worst_psnr, result.tolerance)
    if not result.graph.frame:
        return [frame]
    error = result.haze_error
    haze = Check(
        "haze",
        "NaN" if error is None else f"off by {error:.4f}",
        f"must be within {HAZE_TOLERANCE:g}",
        error is not None and error <= HAZE_TOLERANCE,
    )
    network = Check("network inside", "not measured", "an engine shows only its output", None)
    if result.network_tolerance:
        network = _reaches("network inside", result.network_psnr, result.network_tolerance)
    dehazed = sum(bool(score.dehazed) for score in result.frames)
    exercised = Check("dehazed", f"{dehazed} of {len(result.frames)}", "must be 1 or more", dehazed > 0)
    return [frame, haze, network, exercised]


def _reaches(name: str, psnr: float | None, limit: float) -> Check:
    return Check(name, in_decibels(psnr), f"must reach {limit:g}", psnr is not None and psnr >= limit)
