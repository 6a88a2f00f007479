"""What each stream is called in `{name}`, in the log and in the statistics."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from unhaze.base.errors import InputError
from unhaze.runtime.config.endpoints import Endpoint


def unique_names(given: list[str | None], sources: list[Endpoint]) -> list[str]:
    """A source never gets the name that another has by itself."""
    if repeated := [name for name, count in Counter(filter(None, given)).items() if count > 1]:
        raise InputError(f"two cameras are named {repeated[0]!r}; give each its own name")
    own = [name or source.name for name, source in zip(given, sources, strict=True)]
    namesakes: dict[str, set[Path]] = defaultdict(set)
    for name, source in zip(given, sources, strict=True):
        if not name and source.path:
            namesakes[source.name].add(source.path)
    by_path = {path: name for paths in namesakes.values() for path, name in _names_by_path(paths).items()}

    series: dict[str, Iterator[str]] = {}
    names, taken, reserved = [], set(filter(None, given)), set(own)
    for name, source in zip(given, sources, strict=True):
        if not name:
            stem = by_path[source.path] if source.path else source.name
            numbered = series.setdefault(stem, _numbered(stem))
            name = next(n for n in numbered if n not in taken and (n == source.name or n not in reserved))
        names.append(name)
        taken.add(name)
    return names


def _numbered(stem: str) -> Iterator[str]:
    return itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))


def _names_by_path(paths: set[Path]) -> dict[Path, str]:
    """Files of one stem are told apart by their folders or suffixes, so their order does not matter."""
    common = os.path.commonpath([path.parent for path in paths])
    in_folder = Counter(path.parent for path in paths)

    def name_of(path: Path) -> str:
        suffix = [path.suffix[1:]] if in_folder[path.parent] > 1 and path.suffix else []
        return "-".join([*path.parent.relative_to(common).parts, path.stem, *suffix])

    return {path: name_of(path) for path in paths}
