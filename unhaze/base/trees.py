"""The user's files in a folder and in all the folders below it, for every command that takes a folder."""

import errno
import logging
import os
import stat
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path

from unhaze.base.errors import InputError

log = logging.getLogger(__name__)

# What file systems, desktops and storage boxes keep on a drive: thumbnails, snapshots and deleted files.
_SYSTEM_FOLDERS = {
    "lost+found",
    "$recycle.bin",
    "system volume information",
    "__macosx",
    "@eadir",
    "@recycle",
    "@recently-snapshot",
    "#recycle",
    "#snapshot",
}
# Our own drafts and records, and what macOS leaves beside each file.
_NEVER_FOOTAGE = (".unhaze", "._", ".DS_Store")
_MOST_NAMED = 8

Filter = Callable[[Path], bool]


class Walk:
    """Gives each `wanted` file once, in no order, and then logs what it passed over. `items` names them.

    Links are followed last, so a file keeps its own name if it has one in the tree. A second name for a file
    or a folder is passed over, unless `counts_again` says so: a data set may link one label to many names.
    Nothing in the folder `without` is given.
    """

    def __init__(
        self,
        root: Path,
        wanted: Filter,
        items: str,
        *,
        without: Path | None = None,
        counts_again: Filter = lambda _: False,
    ) -> None:
        self._root, self._wanted, self._items, self._counts_again = root, wanted, items, counts_again
        self._top, self._without = real(root), without and real(without)
        self.unreadable: dict[Path, InputError] = {}
        self._entered: set[str] = set()
        self._linked_files: set[Path] = set()
        self._links: deque[Path] = deque()
        self._suffixes = Counter[str]()
        self._passed_over = Counter[str]()
        self._examples: dict[str, list[str]] = {}

    def __iter__(self) -> Iterator[Path]:
        yield from self._tree(self._root, self._top)
        file_links = []
        while self._links:
            link = self._links.popleft()
            try:
                is_folder = stat.S_ISDIR(link.stat().st_mode)
            except OSError as error:
                yield from self._broken(link, error)
                continue
            if is_folder:
                yield from self._linked_folder(link)
            else:
                file_links.append(link)
        yield from (link for link in file_links if self._takes(link) and self._is_new(link))
        if self._suffixes:
            log.info("%s: passing over files that are not %s (%s)", self._root, self._items, self.others)
        for what, count in self._passed_over.items():
            more = f" and {count - _MOST_NAMED} more" if count > _MOST_NAMED else ""
            log.info("%s: passing over %s (%s%s)", self._root, what, ", ".join(self._examples[what]), more)

    @property
    def others(self) -> str:
        """The files that were not wanted, such as `2 .srt, 1 .xmp`."""
        kinds = [f"{count} {suffix}" for suffix, count in self._suffixes.most_common(_MOST_NAMED)]
        return ", ".join(kinds + ["..."] * (len(self._suffixes) > _MOST_NAMED))

    def whole(self) -> list[Path]:
        """All of them, by name, for a command that cannot go on without some."""
        files = sorted(self)
        for error in self.unreadable.values():
            raise error
        return files

    def _tree(self, top: Path, top_place: Path) -> Iterator[Path]:
        """A place is a folder's path with no links in it."""
        folders, links = [(top, top_place)], []
        while folders:
            folder, place = folders.pop()
            if place == self._without and folder != self._root:
                continue
            try:
                if str(place) in self._entered:
                    self._pass_over("second names", folder)
                    continue
                self._entered.add(str(place))
                for path, entry in self._entries(folder):
                    if entry.is_symlink():
                        links.append(path)
                    elif entry.is_dir():
                        folders.append((path, place / entry.name))
                    elif self._takes(path):
                        yield path
            except OSError as error:
                self._note_unreadable(folder, error)
        # In order, so that of two links to one place, every run follows the same.
        self._links += sorted(links)

    def _entries(self, folder: Path) -> Iterator[tuple[Path, os.DirEntry[str]]]:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not (entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FOLDERS):
                    yield folder / entry.name, entry
                elif not entry.name.startswith(_NEVER_FOOTAGE):
                    self._pass_over("what is hidden or the drive's own", folder / entry.name)

    def _linked_folder(self, link: Path) -> Iterator[Path]:
        place, output = real(link), self._without
        if output and place.is_relative_to(output) and not self._top.is_relative_to(output):
            return
        if self._top.is_relative_to(place) or real(link.parent).is_relative_to(place):
            self._pass_over("links that lead back up", link)
        elif self._counts_again(link) and str(place) in self._entered:
            # Only its own files: going down again could double the work at each level.
            try:
                yield from (
                    path for path, entry in self._entries(link) if entry.is_file() and self._takes(path)
                )
            except OSError as error:
                self._note_unreadable(link, error)
        else:
            yield from self._tree(link, place)

    def _is_new(self, link: Path) -> bool:
        file = real(link)
        was_given = self._wanted(file) and not file.name.startswith(".") and str(file.parent) in self._entered
        if (was_given or file in self._linked_files) and not self._counts_again(link):
            self._pass_over("second names", link)
            return False
        self._linked_files.add(file)
        return True

    def _broken(self, link: Path, error: OSError) -> Iterator[Path]:
        if self._wanted(link):
            yield link  # Whoever opens it says what is wrong.
        elif error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) and not os.path.exists(real(link)):
            log.warning("%s: passing over it, since it leads nowhere (%s)", link, error.strerror)
        else:
            self._note_unreadable(link, error)

    def _takes(self, file: Path) -> bool:
        if not (wanted := self._wanted(file)):
            self._suffixes[file.suffix.lower() or "with no suffix"] += 1
        return wanted

    def _pass_over(self, what: str, path: Path) -> None:
        self._passed_over[what] += 1
        if self._passed_over[what] <= _MOST_NAMED:
            self._examples.setdefault(what, []).append(str(path.relative_to(self._root)))

    def _note_unreadable(self, folder: Path, error: OSError) -> None:
        self.unreadable[folder] = InputError(
            f"{folder}: cannot be read ({error.strerror}), so its {self._items} cannot be reached; "
            "check its permissions"
        )


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise on a link to itself."""
    return Path(os.path.realpath(path))
