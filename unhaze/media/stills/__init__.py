"""Reading and writing still pictures, with all that they carry. Needs no PyAV.

Each format is a module with `read`, `holds` and `encode`, which is imported when it is first met.
"""

import logging
import struct
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import ModuleType

from PIL import Image

from unhaze.base.errors import InputError
from unhaze.base.files import check_input, write_bytes
from unhaze.base.info import MAX_SIDE
from unhaze.media.containers import STILL_FORMATS, holds_heif, is_still
from unhaze.media.stills.still import Still

log = logging.getLogger(__name__)

_KINDS = "JPEG, PNG, WebP, TIFF, HEIC or BMP"
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What the decoders raise on a damaged file.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, LookupError, struct.error)


def list_stills(folder: Path) -> list[Path]:
    """The pictures directly in a folder, by name."""
    return sorted(path for path in folder.iterdir() if is_still(path) and path.is_file())


def read_still(path: Path) -> Still:
    """The first page."""
    with closing(read_pages(path)) as pages:
        return next(pages)


def read_pages(path: Path) -> Generator[Still, None, None]:
    """Each page, or each frame of an animation, decoded when it is asked for. The name does not matter."""
    check_input(path)
    with closing(_pages(path)) as pages:
        while True:
            with _explaining(path):
                page = next(pages, None)
            if page is None:
                return
            yield page


def still_format(path: Path) -> str:
    """The format that an output's name asks for."""
    if path.suffix.lower() not in STILL_FORMATS:
        raise InputError(f"{path}: pictures are written as {_KINDS}; end the name in .png or .jpg, say")
    return STILL_FORMATS[path.suffix.lower()]


def write_pages(pages: Iterable[Still], path: Path) -> None:
    """Write all that the format can hold, and say what it cannot."""
    data, left_out = encode_pages(pages, path)
    write_bytes(path, data)
    warn_of(left_out, path)


def encode_pages(pages: Iterable[Still], path: Path) -> tuple[bytes, dict[str, str | None]]:
    """The file, and what it lacks, each with a format that would keep it. It asks only for pages that fit."""
    kind, pages = still_format(path), iter(pages)
    first = next(pages)
    left_out: dict[str, str | None] = {}

    def noted(page: Still) -> Still:
        for part in page.parts:
            if not _holds(kind, page, part):
                able = (other for other in (page.kind, "PNG", "TIFF") if _holds(other, page, part))
                left_out[part] = next(able, None)
        left_out.update(dict.fromkeys(page.tags.unread))
        return page

    rest = pages if first.sequence and _holds(kind, first, first.sequence) else ()
    return _module(kind).encode(map(noted, chain([first], rest))), left_out


def warn_of(left_out: dict[str, str | None], path: Path) -> None:
    by_format = defaultdict(list)
    for part, kind in left_out.items():
        by_format[kind].append(part)
    for kind, parts in by_format.items():
        suffix = next((suffix for suffix, name in STILL_FORMATS.items() if name == kind), None)
        advice = f"a {suffix} file would keep that" if suffix else "only the original has that, so keep it"
        log.warning("%s: left out the %s; %s", path, ", ".join(parts), advice)


def _holds(kind: str, page: Still, part: str) -> bool:
    return kind == page.kind if part in page.tags.own_parts else _module(kind).holds(page, part)


def _module(kind: str) -> ModuleType:
    return import_module(f"{__name__}.{kind.lower()}")


def _pages(path: Path) -> Generator[Still, None, None]:
    with path.open("rb") as file:
        is_tiff = file.read(4) in _TIFF_STARTS
    if is_tiff or holds_heif(path):
        yield from _module("TIFF" if is_tiff else "HEIF").read(path)
        return
    with Image.open(path, formats=["JPEG", "PNG", "WEBP", "BMP"]) as image:
        yield from _module("JPEG" if image.format == "MPO" else str(image.format)).read(image, path)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        # Pillow warns of large pictures, which have a limit here, and of flaws in metadata.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: is past the limit of {MAX_SIDE} pixels a side; scale it down first"
        ) from None
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{path}: is not a {_KINDS} picture, or is cut off; convert it, or for video use `unhaze stream`"
        ) from None
    except _DAMAGE as error:
        raise InputError(f"{path}: is damaged or cut off ({str(error).strip()}); copy it again") from None
