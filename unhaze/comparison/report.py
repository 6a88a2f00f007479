"""A comparison as one web page that needs no other file, no network and no script."""

import base64
import itertools
import logging
import math
import os
import re
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

import cv2
import jinja2
import numpy as np
from numpy.typing import NDArray

from unhaze.base.files import is_stream, write_bytes
from unhaze.base.info import GraphInfo, InferenceSettings, Size
from unhaze.comparison.charts import Point, lay_out
from unhaze.comparison.checks import checks
from unhaze.comparison.result import Comparison, LayerScore, rank
from unhaze.comparison.scoring import Exhibit
from unhaze.comparison.tolerance import LAYER_FLOOR
from unhaze.picture.apply import apply
from unhaze.picture.frames.frame import resize, shrink
from unhaze.picture.maps import fit
from unhaze.runtime.backends.base import Images

log = logging.getLogger(__name__)

# RGB, where a value is NaN or infinite. No error map has this colour.
NOT_FINITE = (0, 255, 255)
# The longer side of a frame on the page.
SHOWN_SIDE = 400
WORST_LAYERS = 5


def write_report(result: Comparison, worst: Sequence[Exhibit], usage: InferenceSettings, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("unhaze.comparison", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["infinity"] = math.inf

    def by_frame(figure: str) -> list[Point]:
        return [
            Point(f"{f.source}, frame {f.index}", getattr(f, figure), f.source_number) for f in result.frames
        ]

    errors = [np.abs(exhibit.actual - exhibit.expected).max(axis=2) for exhibit in worst]
    # One scale for all the maps, so that they can be compared.
    brightest = float(np.nan_to_num(errors).max()) or 1
    layers = [Point(layer.name, layer.snr) for layer in result.layers]
    floor = LAYER_FLOOR[result.graph.precision]
    page = environment.get_template("report.html").render(
        result=result,
        checks=checks(result),
        psnr=lay_out(by_frame("psnr"), limit=result.tolerance),
        ssim=lay_out(by_frame("ssim")),
        max_error=lay_out(by_frame("max_error")),
        layers=lay_out(layers, limit=floor) if layers else None,
        worst_layers=_worst_layers(result),
        exhibits=[
            (exhibit.score, _pictures(exhibit, error / brightest, usage, result.graph))
            for exhibit, error in zip(worst, errors, strict=True)
        ],
        guided=usage.mode == "guided" and not result.graph.frame,
        brightest=brightest,
        legend=_heat_map(np.linspace(0, 1, 128)[None]),
        date=datetime.now(timezone.utc),
    )
    write_bytes(path, page.encode(errors="replace"))


def is_report(path: Path) -> bool:
    """Whether `write_report` wrote it, in this release or an earlier one."""
    if is_stream(path):
        return False
    try:
        with path.open("rb") as file:
            head = file.read(8192)
    except OSError:
        return False
    return bool(re.search(rb'<link rel="icon" href="data:,">\n<title>(PASS|FAIL): ', head))


def set_aside(path: Path) -> None:
    """For a run that reached no verdict: an earlier run's report must not pass for this one's."""
    if not is_report(path):
        return
    names = (path.with_stem(f"{path.stem}.earlier{n if n > 1 else ''}") for n in itertools.count(1))
    earlier = next(name for name in names if not os.path.lexists(name))
    try:
        path.rename(earlier)
        log.warning("%s: this run wrote no report, and an earlier run's is now %s", path, earlier)
    except OSError:
        log.warning("%s: is the report of an earlier run, not of this one", path)


def _worst_layers(result: Comparison) -> list[LayerScore]:
    """The worst first, and among equals the earliest. The layer that is blamed is always one of them."""
    ranked = sorted(result.layers, key=lambda layer: rank(layer.snr))
    return [x for place, x in enumerate(ranked) if place < WORST_LAYERS or x.name == result.first_layer]


def _pictures(
    exhibit: Exhibit, error_shares: NDArray, usage: InferenceSettings, graph: GraphInfo
) -> list[str]:
    """The input, both outputs as a viewer would get them, and the error of the graph's own output."""
    hazy, outputs = exhibit.hazy[0].transpose(1, 2, 0), (exhibit.expected, exhibit.actual)
    if usage.mode == "native" and not graph.frame:
        return [*map(_picture, (hazy, *outputs)), _heat_map(error_shares)]
    width, height = exhibit.frame.size
    scale = min(1, SHOWN_SIDE / max(width, height))
    size = Size(max(1, round(scale * width * exhibit.frame.pixel_aspect)), max(1, round(scale * height)))
    if graph.frame:
        pictures = (resize(np.ascontiguousarray(picture), size) for picture in (hazy, *outputs))
        return [*map(_picture, pictures), _heat_map(_stretched(error_shares, size))]
    shown = shrink(exhibit.frame, size)

    def applied(output: Images) -> NDArray:
        maps = fit(exhibit.hazy[:1], np.nan_to_num(output).transpose(2, 0, 1)[None], usage.radius, usage.eps)
        rgb = apply(maps, shown.transpose(2, 0, 1)[None])[0].transpose(1, 2, 0)
        return np.where(np.isnan(_stretched(output, size)), np.nan, rgb)

    return [*map(_picture, (shown, *map(applied, outputs))), _heat_map(_stretched(error_shares, size))]


def _stretched(values: NDArray, size: Size) -> NDArray:
    return cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _picture(rgb: NDArray) -> str:
    return _data_url(_levels(rgb), broken=np.isnan(rgb).any(axis=2))


def _heat_map(shares: NDArray) -> str:
    return _data_url(cv2.applyColorMap(_levels(shares), cv2.COLORMAP_INFERNO)[..., ::-1], np.isnan(shares))


def _levels(values: NDArray) -> NDArray[np.uint8]:
    return (255 * np.nan_to_num(values).clip(0, 1)).round().astype(np.uint8)


def _data_url(rgb: NDArray, broken: NDArray) -> str:
    marked = np.where(broken[..., None], np.array(NOT_FINITE, np.uint8), rgb)
    png = cv2.imencode(".png", cv2.cvtColor(marked, cv2.COLOR_RGB2BGR))[1]
    return f"data:image/png;base64,{base64.b64encode(png.tobytes()).decode()}"
