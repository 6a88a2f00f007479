"""Where the points and ticks of the report's charts go, as percentages from the left and from the top."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

MAX_STEPS = 5
# The least distance between two groups' labels.
LABEL_SPACING = 10


class Point(NamedTuple):
    label: str
    value: float | None  # None: NaN; infinite: identical
    group: int = 0  # a line joins neighbours of one group


class Mark(NamedTuple):
    point: Point
    x: float
    y: float
    bad: bool


class Chart(NamedTuple):
    marks: list[Mark]
    ticks: list[tuple[str, float]]
    limit: float | None
    limit_y: float | None

    @property
    def groups(self) -> list[tuple[int | None, float, float]]:
        """Each group's label, if there is room for it, its left edge and its width."""
        each, labelled, groups = 100 / len(self.marks), -math.inf, []
        for group, run in groupby(self.marks, lambda mark: mark.point.group):
            marks = list(run)
            left, width = marks[0].x - each / 2, len(marks) * each
            if has_room := left + width / 2 - labelled >= LABEL_SPACING * len(str(group)):
                labelled = left + width / 2
            groups.append((group if has_room else None, round(left, 2), round(width, 2)))
        return groups


def lay_out(points: Sequence[Point], limit: float | None = None) -> Chart:
    """Points under `limit` are bad. So is NaN, which gets the bottom row, as infinity gets the top one."""
    finite = [point.value for point in points if point.value is not None and point.value < math.inf]
    values = (finite or [0, 1]) + ([] if limit is None else [limit])
    step = _round_step(max(max(values) - min(values), 1e-6 * abs(max(values)), 1e-7))
    first = math.floor(min(values) / step)
    last = max(math.ceil(max(values) / step), first + 1)
    decimals = max(0, -math.floor(math.log10(step)))
    nan_row = [("NaN", 100.0)] if any(point.value is None for point in points) else []
    top_row = [("identical", 0.0)] if any(point.value == math.inf for point in points) else []
    top, bottom = last + len(top_row), first - len(nan_row)

    def height(value: float | None) -> float:
        return 100 if value is None else round(100 * max(top - value / step, 0) / (top - bottom), 2)

    def is_bad(value: float | None) -> bool:
        return value is None or (limit is not None and value < limit)

    return Chart(
        marks=[
            Mark(point, round(100 * (place + 0.5) / len(points), 2), height(point.value), is_bad(point.value))
            for place, point in enumerate(points)
        ],
        ticks=nan_row
        + top_row
        + [(f"{tick * step:.{decimals}f}", height(tick * step)) for tick in range(first, last + 1)],
        limit=limit,
        limit_y=None if limit is None else height(limit),
    )


def _round_step(span: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that crosses `span` in `MAX_STEPS`."""
    power = 10.0 ** math.floor(math.log10(span / MAX_STEPS))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power * MAX_STEPS >= span)
