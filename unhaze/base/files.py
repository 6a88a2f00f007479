"""Checks on the files that users name, and writes that never harm an existing file."""

import errno
import fcntl
import hashlib
import logging
import os
import re
import secrets
import struct
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from unhaze.base.errors import DiskFull, InputError
from unhaze.base.threads import POLL_SECONDS
from unhaze.base.trees import real

log = logging.getLogger(__name__)

_DRAFT_PREFIX = ".unhaze-"
# A `struct flock` for one byte far past any file's end: a Windows share enforces locks on other descriptors.
_DRAFT_LOCK = struct.pack("hhqqi", fcntl.F_WRLCK, os.SEEK_SET, 1 << 62, 1, 0)


def is_stream(path: Path) -> bool:
    """Whether the path is a device or a pipe, which cannot be read twice and must never be replaced."""
    # /dev/stdout looks like a plain file when it is redirected to one.
    named = path.parent in (Path("/dev"), Path("/dev/fd"))
    return os.path.exists(path) and not path.is_dir() and (named or not path.is_file())


def check_input(path: Path) -> None:
    """Refuse a path that is not a readable file with something in it."""
    check_not_url(path)
    if is_stream(path):
        raise InputError(f"{path}: is a pipe or a device; save what it holds to a file, and name that")
    try:
        with path.open("rb") as file:
            empty = not file.read(1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the path") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); name a readable file") from None
    if empty:
        raise InputError(f"{path}: the file is empty; copy or record it again")


def check_not_url(path: Path) -> None:
    """Refuse a URL for a path. Its password would be quoted in pieces, or become the name of a folder."""
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:/", str(path)) and not os.path.exists(path.parts[0]):
        raise InputError(f"{path.parts[0]}// starts a URL, where a file or a folder is needed; name a path")


def check_output(path: Path, inputs: Iterable[str | Path] = ()) -> None:
    check_outputs([path], inputs)


def check_outputs(
    paths: Iterable[Path], inputs: Iterable[str | Path], left_alone: Container[Path] = ()
) -> None:
    """Refuse, before any long work, an output that cannot be written or that is one of `inputs`.

    Those in `left_alone` will be left as they are. The drafts that a killed run left beside any are deleted.
    """
    taken = {_identity(name) for name in inputs if os.path.exists(name)}
    swept = tried = None
    for path in paths:
        check_not_url(path)
        with reporting_write_errors(path):
            if path.is_dir():
                raise InputError(f"{path}: is a folder; name a file to write")
            if path.exists() and _identity(path) in taken:
                raise InputError(f"{path}: the output is also an input; choose another name")
            if path not in left_alone or is_stream(path):
                _check_replaceable(path)
            folder = real(path).parent
            if folder != swept:
                swept = folder
                delete_stale_drafts(folder)
            if path not in left_alone and folder != tried:
                tried = folder
                # A missing folder is made only with its first file. A full disk may yet be given room.
                nearest = next(place for place in (folder, *folder.parents) if place.exists())
                with suppress(DiskFull), reporting_write_errors(path), _new_draft(nearest, ""):
                    pass


def refuse_existing(paths: Iterable[Path]) -> None:
    existing = filter(os.path.exists, paths)
    if first := next(existing, None):
        others = f", as do {more} more of the outputs" if (more := sum(1 for _ in existing)) else ""
        advice = (
            "choose another name, or add {--overwrite} to replace it or {--skip-existing} to pass over it"
        )
        raise InputError.about("{path}: already exists{others}; " + advice, path=first, others=others)


def refuse_foreign(path: Path, is_ours: Callable[[Path], object], kind: str) -> None:
    """Refuse to replace a file unless it is empty or `is_ours`, which may raise an `InputError` for no."""
    if not (path.is_file() and path.stat().st_size):
        return
    with suppress(InputError):
        if is_ours(path):
            return
    advice = "choose another name, or add {--overwrite} to replace it"
    raise InputError.about(
        "{path}: exists and is not {kind} that unhaze wrote; " + advice, path=path, kind=kind
    )


@contextmanager
def claiming(path: Path, stop: threading.Event) -> Iterator[bool]:
    """Wait until no other run is making `path`, and keep the others waiting. False if `stop` came first."""
    place, waited = real(path), False
    # A card's file system takes a.jpg for A.JPG. The lock is named as a draft, to be deleted as one if stale.
    digest = hashlib.sha256(os.fsencode(place.name.casefold())).hexdigest()[:12]
    lock = place.with_name(f"{_DRAFT_PREFIX}{digest}.lock")
    while not stop.is_set():
        with reporting_write_errors(path):
            place.parent.mkdir(parents=True, exist_ok=True)
            file = lock.open("ab")
        with file:
            try:
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, _DRAFT_LOCK)
            except (BlockingIOError, PermissionError):
                if not waited:
                    log.info("%s: waiting for another run that is writing it", path)
                waited = True
                time.sleep(POLL_SECONDS)
                continue
            except OSError:
                pass  # There are no locks here, so the check before the rename is all that there is.
            # Its last holder deletes it, perhaps after this run opened it.
            if _is_named(file.fileno(), lock):
                try:
                    yield True
                finally:
                    lock.unlink(missing_ok=True)
                return
    yield False


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield an empty, hidden file, which is deleted unless `publish` names it.

    It lies beside what `path` links to, with its suffix and the permissions and owner of any file there.
    """
    with ExitStack() as stack:
        with reporting_write_errors(path):
            earlier, folder = _check_replaceable(path), real(path).parent
            folder.mkdir(parents=True, exist_ok=True)
            draft = stack.enter_context(_new_draft(folder, path.suffix))
        if earlier:
            with suppress(OSError):  # a memory card has neither, and only root may give a file away
                draft.chmod(earlier.st_mode & 0o777)
                os.chown(draft, earlier.st_uid, earlier.st_gid)
        yield draft


def publish(draft: Path, path: Path) -> None:
    with reporting_write_errors(path):
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(real(path))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty file with the same suffix, which becomes `path` only if the block succeeds."""
    with drafting(path) as draft:
        yield draft
        publish(draft, path)


def delete_stale_drafts(folder: Path) -> None:
    """Delete the drafts whose process is gone, and its lock with it."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}{'[0-9a-f]' * 12}*"):
        with suppress(OSError), draft.open("r+b") as file:
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, _DRAFT_LOCK)
            if _is_named(file.fileno(), draft):
                draft.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, all or nothing. A device or a pipe is simply sent the data."""
    with reporting_write_errors(path):
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
        else:
            with replacing(path) as temporary:
                temporary.write_bytes(data)


def cache_folder(name: str) -> Path:
    """A folder for things that can be made again, under `$UNHAZE_CACHE` or the user's cache."""
    folder = Path(os.environ.get("UNHAZE_CACHE") or platformdirs.user_cache_dir("unhaze")) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be created ({error.strerror}); set UNHAZE_CACHE to a writable folder"
        ) from None
    delete_stale_drafts(folder)
    return folder


def trim_cache(folder: Path, pattern: str, *, keep: int) -> None:
    """Delete all but the newest `keep` files that match. Hidden ones are still being written."""
    with suppress(FileNotFoundError):  # another process is trimming too
        files = [path for path in folder.glob(pattern) if not path.name.startswith(".")]
        for path in sorted(files, key=lambda path: path.stat().st_mtime_ns)[:-keep]:
            path.unlink()


def _identity(path: str | Path) -> tuple[int, int]:
    found = Path(path).stat()
    return found.st_dev, found.st_ino


def _is_named(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def _check_replaceable(path: Path) -> os.stat_result | None:
    if is_stream(path):
        raise InputError(f"{path}: is a pipe or a device; name a file to write")
    try:
        earlier = path.stat()
    except FileNotFoundError:
        return None
    if not (earlier.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"{path}: is read-only; make it writable or choose another name")
    return earlier


@contextmanager
def _new_draft(folder: Path, suffix: str) -> Iterator[Path]:
    while True:
        draft = folder / f"{_DRAFT_PREFIX}{secrets.token_hex(6)}{suffix}"
        with draft.open("xb") as file:
            try:
                with suppress(OSError):  # Where there are no locks, no draft is taken for stale either.
                    fcntl.fcntl(file, fcntl.F_OFD_SETLKW, _DRAFT_LOCK)
                if draft.exists():  # or another run deleted it before it was locked
                    yield draft
                    return
            finally:
                draft.unlink(missing_ok=True)


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Turn the system's error into one that names `path`."""
    try:
        yield
    except OSError as error:
        failure = f"{path}: cannot be written ({error.strerror})"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(f"{failure}; free some space") from None
        raise InputError(f"{failure}; choose another place") from None
