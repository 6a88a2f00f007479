"""What can be set on a stream while it runs. The config, the flags and HTTP all go through these checks."""

import re
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from unhaze.base.documents import Section
from unhaze.base.info import Size, check_strength, parse_size
from unhaze.picture.frames.regions import Polygon, Regions

Defog = Literal["auto", "manual", "off"]

MAX_REGIONS, MAX_CORNERS, MAX_LANDMARKS = 32, 100, 32


def _parse_regions(value: Any) -> Regions:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, (list, tuple, type(None))) or len(value or ()) > MAX_REGIONS:
        raise ValueError(f"expected a list of up to {MAX_REGIONS} polygons, as [[[0, 0], [1, 0], [1, 0.2]]]")
    return tuple(
        _parse_polygon(polygon, f"polygon {number}") for number, polygon in enumerate(value or (), 1)
    )


def _parse_polygon(value: Any, name: str) -> Polygon:
    """A flag gives it as text."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    corners = (
        [pair.split(",") for pair in value.replace(", ", ",").split()] if isinstance(value, str) else value
    )
    try:
        polygon = tuple((float(x), float(y)) for x, y in corners if 3 <= len(corners) <= MAX_CORNERS)
    except (TypeError, ValueError, OverflowError):
        polygon = ()
    if not polygon or not all(isinstance(corner, (list, tuple)) for corner in corners):
        raise ValueError(
            f"{name} needs 3 to {MAX_CORNERS} corners; write '0,0 1,0 1,0.2' after the flag, "
            "or a list of polygons such as [[[0, 0], [1, 0], [1, 0.2]]]"
        )
    if not all(0 <= part <= 1 for corner in polygon for part in corner):
        raise ValueError(f"{name} has a corner that is not from 0 to 1; divide pixels by the frame's size")
    if np.linalg.matrix_rank(np.subtract(polygon, polygon[0]), tol=1e-9) < 2:
        raise ValueError(f"{name} has all its corners on one line; move one")
    return polygon


def _parse_output_size(value: Any) -> Size | None:
    if value is None or isinstance(value, Size):
        return value
    size = parse_size(value if isinstance(value, str) else "")
    if size.width % 2 or size.height % 2:
        raise ValueError("players need both sides to be even; add a pixel")
    return size


def _parse_metres(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(m|km)?", str(value).strip().lower())
    metres = round(float(match[1]) * (1000 if match[2] == "km" else 1)) if match else 0
    if not 5 <= metres <= 100_000:
        raise ValueError("write a distance from 5 m to 100 km, with no comma, such as 250 or 1.2km")
    return metres


def _none_as_empty(value: Any) -> Any:
    """A list whose entries are all commented out is None."""
    return () if value is None else value


_Fraction = Annotated[float, Field(ge=0, le=1)]


class Landmark(Section):
    at: tuple[_Fraction, _Fraction]  # x and y, in fractions of the frame
    metres: Annotated[int, BeforeValidator(_parse_metres)]
    lamp: bool = False


Landmarks = tuple[Landmark, ...]


class Controls(Section):
    strength: Annotated[float, AfterValidator(check_strength)] = 1.0
    defog: Defog = "auto"
    denoise: bool = True
    regions: Annotated[Regions, BeforeValidator(_parse_regions)] = ()
    landmarks: Annotated[Landmarks, Field(max_length=MAX_LANDMARKS), BeforeValidator(_none_as_empty)] = ()
    enabled: bool = True
    size: Annotated[
        Size | None, BeforeValidator(_parse_output_size), PlainSerializer(str, when_used="json-unless-none")
    ] = None

    def given(self) -> dict[str, Any]:
        """Those that were set, even to their default."""
        return {key: getattr(self, key) for key in Controls.model_fields if key in self.model_fields_set}
