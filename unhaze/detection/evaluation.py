"""Runs a detector on labelled pictures, untouched and dehazed as `unhaze image` would."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from unhaze.base.info import Mode
from unhaze.detection.classes import choose_classes, known_to, plain
from unhaze.detection.detectors import Detector, Found, open_detector
from unhaze.detection.labels import Labelled, read_labels
from unhaze.detection.precision import Matches, average_precision, match, resamplings
from unhaze.detection.scores import DetectionReport, score
from unhaze.media.stills import read_still
from unhaze.picture.frames.frame import Frame, to_bgr
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.factory import open_corrector
from unhaze.runtime.dehaze.stream import dehaze_still

log = logging.getLogger(__name__)

STRENGTHS = (0.5, 0.75, 1.0)


def evaluate_detector(
    data: Path,
    detector_name: str,
    *,
    labels: Path | None = None,
    classes: Sequence[str] = (),
    strengths: Sequence[float] = STRENGTHS,
    short_side: int | None = None,
    model: str | None = None,
    backend: str = "auto",
    mode: Mode | None = None,
) -> DetectionReport:
    labelled, strengths = read_labels(data, labels), sorted(set(strengths))
    # Before hours go into the detector, each picture must open and fit its labels.
    truths = [
        _in_plain_names(one, labelled.in_pixels(one, read_still(one.picture).frame.size))
        for one in tqdm(labelled.pictures, "checking", unit="picture", disable=None, leave=False)
    ]
    wanted = choose_classes(classes, {str(n) for one in truths for n in np.array(one.names)[~one.ignored]})
    detector = open_detector(detector_name, short_side)
    known = known_to(detector.name, detector.names, wanted) if detector.names else None
    with open_corrector(model, backend, mode=mode) as corrector:
        found = [
            _detect(detector, corrector, truth.picture, strengths)
            for truth in tqdm(truths, unit="picture", disable=None, leave=False)
        ]
    given = {str(name) for versions in found for version in versions for name in version.names}
    known = known or known_to(detector.name, given, wanted)

    counts, boxes, precisions = resamplings(len(truths)), [], []
    for names in known.values():
        matches = [
            [_match(one, truth, names) for one, truth in zip(version, truths, strict=True)]
            for version in zip(*found, strict=True)
        ]
        boxes.append(np.array([picture.boxes for picture in matches[0]]))
        precisions.append(np.array([average_precision(version, counts) for version in matches]))
    scores = [
        score(name, names, own, strengths, rows)
        for (name, names), own, rows in zip(known.items(), boxes, precisions, strict=True)
    ]
    if not any(rows[:, 0].any() for rows in precisions):
        log.warning("%s: hit no box; check that it gives left, top, right, bottom, in pixels", detector.name)
    # A resampling that lacks a class has the mean of the others.
    means = np.ma.masked_invalid(precisions).mean(axis=0).filled(np.nan)
    return DetectionReport(
        detector=detector.name,
        short_side=detector.short_side,
        format=labelled.format,
        pictures=len(truths),
        classes=scores,
        mean=score("mean", set(), np.sum(boxes, axis=0), strengths, means) if len(known) > 1 else None,
        left_out=sorted(wanted.keys() - known.keys()),
    )


def _in_plain_names(labelled: Labelled, boxes: NDArray) -> Labelled:
    return labelled._replace(boxes=boxes, names=list(map(plain, labelled.names)))


def _detect(detector: Detector, corrector: Corrector, path: Path, strengths: Sequence[float]) -> list[Found]:
    """In the untouched picture, and then at each strength."""
    frame = read_still(path).frame
    untouched = detector.detect(_image(frame), path)
    results = (dehaze_still(corrector, frame, path, strength) for strength in strengths)
    return [
        untouched,
        *(untouched if clear is frame else detector.detect(_image(clear), path) for clear in results),
    ]


def _image(frame: Frame) -> Image.Image:
    rgb = to_bgr(frame)[..., ::-1]
    return Image.fromarray((rgb * (255 / np.iinfo(rgb.dtype).max)).round().astype(np.uint8))


def _match(found: Found, truth: Labelled, names: set[str]) -> Matches:
    given, own = np.isin(found.names, list(names)), np.array([name in names for name in truth.names], bool)
    return match(
        found.boxes[given],
        found.scores[given],
        truth.boxes[own & ~truth.ignored],
        truth.boxes[own & truth.ignored],
    )
