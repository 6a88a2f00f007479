"""`unhaze eval --alarm` in words, with a chart."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby

from unhaze.runtime.alarm.replay import Replayed
from unhaze.runtime.status.statistics import ALARMS

MOST_ROWS, BAR_WIDTH = 40, 40


def describe(frames: list[Replayed]) -> Iterator[str]:
    alarms = sum(raised for raised, _ in groupby(frame.fog in ALARMS for frame in frames))
    yield f"Frames: {len(frames)}, over {timedelta(seconds=round(frames[-1].seconds))}. Alarms: {alarms}."
    for state, count in Counter(frame.fog for frame in frames).most_common():
        yield f"  {state:8} {count:6}  {count / len(frames):4.0%}"
    if learnt := [frame.name for frame in frames if frame.method == "learnt view"]:
        yield f"The learnt view gave the reading for {len(learnt)} of them, from {learnt[0]} on."
    else:
        yield "The network gave every reading, since no fixed view was seen for long enough to learn it."

    yield f"\n{'Each row from':{_width(frames)}}  {'Mean reading, from 0 to 1':{BAR_WIDTH + 5}}  States"
    length = -(-len(frames) // MOST_ROWS)
    for row in (frames[start : start + length] for start in range(0, len(frames), length)):
        readings = [frame.haze for frame in row if frame.haze is not None]
        mean = sum(readings) / max(1, len(readings))
        bar = f"{mean:.2f} {'#' * round(BAR_WIDTH * mean)}" if readings else "none"
        states = ", ".join(f"{state} {count}" for state, count in Counter(f.fog for f in row).most_common())
        yield f"{row[0].name:{_width(frames)}}  {bar:{BAR_WIDTH + 5}}  {states}"


def _width(frames: list[Replayed]) -> int:
    return max(len("Each row from"), *(len(frame.name) for frame in frames))
