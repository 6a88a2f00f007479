"""What can be set on a stream while it runs. The config, the flags and HTTP all go through these checks."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from unhaze.base.documents import Section
from unhaze.base.info import Size, check_strength, parse_size
from unhaze.picture.frames.regions import Polygon, Regions

Defog = Literal["auto", "manual", "off"]

MAX_REGIONS, MAX_CORNERS = 32, 100


def _parse_regions(value: Any) -> Regions:
    if not isinstance(value, (list, tuple, type(None))) or len(value or ()) > MAX_REGIONS:
        raise ValueError(f"expected a list of up to {MAX_REGIONS} polygons, as [[[0, 0], [1, 0], [1, 0.2]]]")
    return tuple(
        _parse_polygon(polygon, f"polygon {number}") for number, polygon in enumerate(value or (), 1)
    )


def _parse_polygon(value: Any, name: str) -> Polygon:
    """A flag gives it as text."""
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


class Controls(Section):
    strength: Annotated[float, AfterValidator(check_strength)] = 1.0
    defog: Defog = "auto"
    regions: Annotated[Regions, BeforeValidator(_parse_regions)] = ()
    enabled: bool = True
    size: Annotated[
        Size | None, BeforeValidator(_parse_output_size), PlainSerializer(str, when_used="json-unless-none")
    ] = None

    def given(self) -> dict[str, Any]:
        """Those that were set, even to their default."""
        return {key: getattr(self, key) for key in Controls.model_fields if key in self.model_fields_set}
