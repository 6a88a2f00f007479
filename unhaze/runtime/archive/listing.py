"""Which file is to become which. The list is kept on disk, so its length costs no memory."""

import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from unhaze.base.closing import Closing
from unhaze.base.errors import InputError
from unhaze.base.files import check_not_url, check_outputs, refuse_existing
from unhaze.base.trees import Walk, real


class Task(NamedTuple):
    number: int
    source: Path
    target: Path
    size: int  # of the source, in bytes
    exists: bool  # the target, when the run began
    reserved: frozenset[Path]  # the other targets that are named as a partial result of this one would be


class Listing(Closing):
    """`items` says what the files are, such as "videos". Tasks come as they were added, a tree's by name."""

    def __init__(self, items: str) -> None:
        self.items, self._turns = items, itertools.count()
        self.unreadable: dict[Path, InputError] = {}
        # A database with no name is a temporary file. Paths are bytes, since a name need not be UTF-8.
        self._database = sqlite3.connect("")
        self._database.executescript("""
            PRAGMA cache_size = -256;
            CREATE TABLE tasks (place PRIMARY KEY, turn, source, target, size, present, identity);
            CREATE INDEX turns ON tasks (turn, place);
            CREATE INDEX sources ON tasks (identity);
        """)

    def add(self, source: Path, target: Path) -> None:
        """A bad source is named when its turn comes."""
        self._insert(next(self._turns), source, target)

    def add_tree(
        self, root: Path, output: Path, wanted: Callable[[Path], bool], rename: Callable[[Path], str]
    ) -> None:
        """Mirror the `wanted` files of a folder in `output`, each under the name that `rename` gives it."""
        check_not_url(output)
        top, found, walk = real(root), False, Walk(root, wanted, self.items, without=output)
        turn, lies_in_output = next(self._turns), top.is_relative_to(real(output))
        for source in walk:
            target, found = output / source.parent.relative_to(root) / rename(source), True
            if lies_in_output and real(target.parent).is_relative_to(top):
                raise InputError(f"{target.parent}: the output is also an input; choose another folder")
            self._insert(turn, source, target)
        self.unreadable |= walk.unreadable
        if not found:
            raise next(iter(walk.unreadable.values()), None) or InputError(
                f"{root}: has no {self.items} in it{walk.others and f', only {walk.others}'}; check the path"
            )

    def check(self, inputs: list[Path], *, overwrite: bool, skip_existing: bool) -> None:
        """Refuse what would cost the user a file. `inputs` are the other files that the run reads."""
        for task in self:
            found = "SELECT 1 FROM tasks WHERE identity = ?"
            if task.exists and self._database.execute(found, [_identity(task.target)]).fetchone():
                raise InputError(f"{task.target}: the output is also an input; choose another name")
        check_outputs((task.target for task in self), inputs, left_alone=_Existing() if skip_existing else ())
        if not (overwrite or skip_existing):
            refuse_existing(task.target for task in self)

    def writes(self, path: Path) -> bool:
        """Whether it is one of the targets, or a folder of them."""
        place = os.fsencode(real(path))
        query = "SELECT 1 FROM tasks WHERE place = ? OR place BETWEEN ? AND ?"
        return bool(self._database.execute(query, [place, place + b"/", place + b"/\xff"]).fetchone())

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM tasks").fetchone()[0]

    def __iter__(self) -> Iterator[Task]:
        rows = self._database.execute("SELECT * FROM tasks ORDER BY turn, place")
        for number, (place, _, source, target, size, present, _) in enumerate(rows):
            partial = place.rpartition(b".")[0] + b".partial"
            query = "SELECT target FROM tasks WHERE place BETWEEN ? AND ?"
            found = self._database.execute(query, [partial, partial + b"/"])
            reserved = frozenset(_path(other) for (other,) in found)
            yield Task(number, _path(source), _path(target), size, bool(present), reserved)

    def close(self) -> None:
        self._database.close()

    def _insert(self, turn: int, source: Path, target: Path) -> None:
        place, name = os.fsencode(real(target)), os.fsencode(source)
        first = self._database.execute("SELECT source FROM tasks WHERE place = ?", [place]).fetchone()
        if first and first[0] != name:
            one, other = sorted([_path(first[0]), source])
            raise InputError(
                f"{one} and {other} would both become {target}; give each its own name or output"
            )
        size = source.stat().st_size if os.path.exists(source) else 0
        row = place, turn, name, os.fsencode(target), size, os.path.exists(target), _identity(source)
        self._database.execute("INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?)", row)


class _Existing:
    """All the paths that exist."""

    def __contains__(self, path: object) -> bool:
        return os.path.exists(str(path))


def _path(stored: bytes) -> Path:
    return Path(os.fsdecode(stored))


def _identity(path: Path) -> str | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return f"{found.st_dev} {found.st_ino}"
