"""The numbers of cameras that share a default name, as in `192.0.2.10-2`. A camera keeps its number.

Recordings, served paths and alarms go by name, so a change of the list must not pass one to another camera.
"""

import hashlib
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path

import platformdirs
from pydantic import Field, PositiveInt

from unhaze.base.documents import Document, Section, parse_json
from unhaze.base.errors import InputError
from unhaze.runtime.config.endpoints import Endpoint


class _Namesakes(Section):
    """Each camera is known by its source's digest."""

    numbers: dict[str, PositiveInt] = Field(
        default={}
    )  # also of those that have left, whose recordings may be there
    present: list[str] = Field(default=[])  # in the order of the last list


class Roster(Document):
    names: dict[str, _Namesakes] = Field(default={})  # by the default name

    def renumbers(self, earlier: "Roster") -> bool:
        return any(
            group.numbers.get(digest, number) != number
            for name, group in self.names.items()
            for digest, number in earlier.names.get(name, group).numbers.items()
        )


def name_cameras(
    cameras: Sequence[Endpoint], others: Sequence[Endpoint], taken: set[str], earlier: Roster
) -> tuple[list[str], Roster]:
    """Names for `cameras`, which have none, and the roster of these. `others` are the named cameras."""
    lists: dict[str, list[str]] = defaultdict(list)
    keys, copies = [], Counter[str]()
    for camera in cameras:
        copies[digest := camera.digest] += 1
        keys.append((camera.name, f"{digest}-{copies[digest]}"))
        lists[camera.name].append(keys[-1][1])
    named = {f"{camera.digest}-1" for camera in others if camera.name in lists}
    groups = {}
    for stem, present in lists.items():
        before = earlier.names.get(stem, _Namesakes())
        numbers = {key: n for key, n in before.numbers.items() if _numbered(stem, n) not in taken}
        for old, new in edits(before.present, present):
            if old in numbers and new not in numbers and old not in named:
                numbers[new] = numbers.pop(old)
        used, reserved = set(numbers.values()), {*taken, *lists.keys() - {stem}}
        free = (n for n in itertools.count(1) if n not in used and _numbered(stem, n) not in reserved)
        numbers |= {key: next(free) for key in present if key not in numbers}
        groups[stem] = _Namesakes(numbers=numbers, present=present)
    return [_numbered(stem, groups[stem].numbers[key]) for stem, key in keys], Roster(names=groups)


def edits(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each entry that has gone from a list, with the newcomer that stands exactly in its place."""
    for change, *bounds in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        old, new = before[bounds[0] : bounds[1]], after[bounds[2] : bounds[3]]
        if change == "replace" and len(old) == len(new):
            yield from ((a, b) for a, b in zip(old, new, strict=True) if a not in after and b not in before)


def read_roster(path: Path) -> Roster:
    try:
        return parse_json(Roster, path.read_bytes(), path) if os.path.exists(path) else Roster()
    except (InputError, OSError):
        raise InputError(
            f"{path}: cannot be read, and it says which camera has which number; "
            "give each camera its `name`, or move it away to have them numbered in order"
        ) from None


def roster_path(state: Path | None, config: Path | None) -> Path:
    """Without a config there is one for the working folder, since a command's sources may change."""
    if state:
        return state.parent / f"{state.stem}-names.json"
    return state_path("names", [os.path.normpath((config or Path()).absolute())])


def state_path(kind: str, run: list[str]) -> Path:
    """Where something is stored by default, for the run that those words describe."""
    # systemd names the folders of StateDirectory=, where a service with no home may write.
    folder = os.environ.get("STATE_DIRECTORY", "").split(":")[0] or platformdirs.user_state_dir("unhaze")
    return Path(folder, f"{kind}-{hashlib.sha256(os.fsencode(repr(run))).hexdigest()[:12]}.json")


def _numbered(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem}-{number}"
