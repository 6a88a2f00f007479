"""What each stream is called in `{name}`, in the log and in the statistics."""

import hashlib
import itertools
import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from unhaze.base.errors import InputError
from unhaze.runtime.config.endpoints import Endpoint

_ON_DISK = ("file", "numbered")


def unique_names(given: list[str | None], sources: list[Endpoint]) -> list[str]:
    """A source never gets the name that another has by itself."""
    if repeated := [name for name, count in Counter(filter(None, given)).items() if count > 1]:
        raise InputError(f"two cameras are named {repeated[0]!r}; give each its own name")
    own = [name or source.name for name, source in zip(given, sources, strict=True)]
    namesakes: dict[str, set[Path]] = defaultdict(set)
    for name, source in zip(given, sources, strict=True):
        if not name and source.kind in _ON_DISK:
            namesakes[source.name].add(_path_of(source))
    by_path = {path: name for paths in namesakes.values() for path, name in _names_by_path(paths).items()}

    names, taken, reserved = [], set(filter(None, given)), set(own)
    for name, source in zip(given, sources, strict=True):
        if not name:
            stem = by_path[_path_of(source)] if source.kind in _ON_DISK else source.name
            numbered = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            name = next(n for n in numbered if n not in taken and (n == source.name or n not in reserved))
        names.append(name)
        taken.add(name)
    return names


def as_download(source: Endpoint) -> Endpoint:
    """A file at a URL is named by a digest of it, so that no order or later run gives it another's name."""
    if source.kind != "http":
        return source
    url = urlsplit(source.target)
    # A slow digest, since the URL may hold a key that could be guessed.
    digest = hashlib.pbkdf2_hmac(
        "sha256", os.fsencode(f"{url.path}?{url.query}"), source.label.encode(), 20_000
    )
    return replace(source, name=f"{source.name}-{digest.hex()[:10]}")


def segment_prefix(playlist: Path) -> str:
    """How the names of an HLS output's segments start: unlike any of the user's, and valid in a URL."""
    return f"unhaze-{hashlib.sha256(os.fsencode(playlist.name)).hexdigest()[:12]}-"


def _path_of(source: Endpoint) -> Path:
    folder, name = os.path.split(source.target)
    if source.kind == "numbered":
        folder = os.path.realpath(folder)
        # They are named after their folder, unless something stands before their number.
        is_folder = Path(folder).name == source.name
        return (
            Path(f"{folder}{Path(name).suffix}")
            if is_folder
            else Path(folder, source.name + Path(name).suffix)
        )
    return Path(os.path.realpath(folder), name)


def _names_by_path(paths: set[Path]) -> dict[Path, str]:
    """Files of one stem are told apart by their folders or suffixes, so their order does not matter."""
    common = os.path.commonpath([path.parent for path in paths])

    def name_of(path: Path) -> str:
        has_sibling = any(other.parent == path.parent for other in paths - {path})
        suffix = [path.suffix[1:]] if has_sibling and path.suffix else []
        return "-".join([*path.parent.relative_to(common).parts, path.stem, *suffix])

    return {path: name_of(path) for path in paths}
