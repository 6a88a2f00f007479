"""TIFF. Each page is parted from its tags, coded by Pillow or OpenCV, and given its tags again."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from tifftools import Datatype

from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.media.stills import ifds, pillow
from unhaze.media.stills.ifds import (
    BANDS,
    BITS,
    HEIGHT,
    PHOTOMETRIC,
    WIDTH,
    Directory,
    Entries,
    bytes_of,
    entry,
    values,
)
from unhaze.media.stills.still import (
    COLOUR_CODES,
    DEPTH,
    EXIF,
    OVERVIEWS,
    PAGES,
    PROFILE,
    TIMING,
    Still,
    page_cost,
)
from unhaze.picture.frames.frame import Plane, check_size

# How the pixels are stored, which every encoder decides afresh.
_LAYOUT = {
    *(255, 256, 257, 258, 259, 262, 263, 266, 273, 274, 277, 278, 279, 280, 281, 284, 288, 289, 290, 291),
    *(292, 293, 317, 320, 322, 323, 324, 325, 332, 333, 334, 336, 338, 339, 340, 341, 347),
    *(*range(512, 522), 529, 530, 531, 532, 32997, 32998, 50674),
}
_PLANAR, _FREE_SPACE = 284, {288, 289}
_EXTRA_SAMPLES, _SAMPLE_FORMAT, _X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 338, 339, 282, 283, 296
_SUBFILE_TYPE, _DESCRIPTION, _PAGE_NUMBER, _XMP, _PROFILE, _NO_DATA = 254, 270, 297, 700, 34675, 42113
_OWN = {
    "GeoTIFF tags": {33550, 33920, 33922, 34264, 34735, 34736, 34737, 42112, _NO_DATA, 50844},
    "IPTC tags": {33723, 34377},
}
_NOT_EXIF = {_SUBFILE_TYPE, _PAGE_NUMBER}.union(*_OWN.values())
# A program that reads these would show their pixels, which are still hazy.
_UNREAD = {330: "sub-images", 37724: "layers"}
_REDUCED, _MASK = 1, 4  # in the subfile type
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _RAW = 0, 1, 2, 3, 5, (32803, 34892)
_UNSPECIFIED, _ALPHA = 0, 2  # extra samples
_PER_INCH = {2: 1, 3: 2.54}  # by resolution unit


class _Own(NamedTuple):
    entries: Entries
    masks: list[Directory]  # those that follow the page, copied as they are
    band: Plane | None  # a fourth that is not plain alpha, such as near infrared


def read(stored: bytes, path: Path) -> Iterator[Still]:
    directories = ifds.parse_whole(stored)
    kinds = [sum(values(directory, _SUBFILE_TYPE)) for directory in directories]
    starts = [at for at, kind in enumerate(kinds) if not (at and kind & _MASK)]
    sequence = OVERVIEWS if all(kinds[at] & _REDUCED for at in starts[1:]) else PAGES
    cost = sum(page_cost(*_size(directories[at])) for at in starts)
    # ImageJ gives a very large stack one directory, and the rest of its pages no tags.
    stack = re.match(rb"ImageJ=.*\nimages=(\d{1,9})", bytes_of(directories[0]["tags"].get(_DESCRIPTION)))
    unlisted = (PAGES,) if stack and int(stack[1]) > len(starts) else ()
    for start, end in zip(starts, [*starts[1:], len(directories)], strict=True):
        still = _page(path, directories[start], directories[start + 1 : end])
        tags = replace(still.tags, unread=still.tags.unread + unlisted)
        yield replace(still, tags=tags, sequence=sequence if starts[1:] else None, pixels_in_file=cost)


def holds(still: Still, part: str) -> bool:
    if part == PROFILE:
        return bool(still.profile_for(grey=pillow.is_grey_when_deep(still)))
    if part == EXIF:
        return still.kind == "TIFF" or _exif_entries(still.tags.exif) is not None
    return part not in (COLOUR_CODES, TIMING)


def write(pages: Iterable[Still], file: BinaryIO) -> None:
    # Python 3.10's SpooledTemporaryFile has no `seekable`, and tifftools would then read it for ever.
    with tempfile.TemporaryFile() as spool:
        directories = []
        for still in pages:
            page, *masks = _encoded(still)
            directories += [ifds.moved_to(spool, page), *masks]
        ifds.write(directories, file)


def _size(directory: Directory) -> Size:
    return Size(sum(values(directory, WIDTH)), sum(values(directory, HEIGHT)))


def _page(path: Path, directory: Directory, masks: list[Directory]) -> Still:
    found = directory["tags"]
    if values(directory, PHOTOMETRIC) == [_GREY] and values(directory, BANDS) in ([3], [4]):
        # GDAL calls colour bands grey and extra ones, unless it is told otherwise.
        found[PHOTOMETRIC], fourth = entry([_RGB]), values(directory, _EXTRA_SAMPLES)[2:]
        found.pop(_EXTRA_SAMPLES, None)
        found |= {_EXTRA_SAMPLES: entry(fourth)} if fourth else {}
    wanted = found.keys() - _LAYOUT - _UNREAD.keys()
    entries = {tag: found[tag] for tag in wanted if ifds.can_pack({tag: found[tag]})}
    unread = [name for tag, name in _UNREAD.items() if tag in found]
    unread += ["malformed tags"] * (len(entries) < len(wanted))
    info = {"xmp": bytes_of(entries.pop(_XMP, None)), "icc_profile": bytes_of(entries.pop(_PROFILE, None))}
    if described := {tag: entries[tag] for tag in entries.keys() - _NOT_EXIF}:
        info["exif"] = ifds.pack([{"tags": described}])

    still, extra = _pixels(path, directory), values(directory, _EXTRA_SAMPLES)
    unread += [DEPTH] * (max(values(directory, BITS), default=1) > 8 and not still.deep)
    # Pillow undoes premultiplied alpha, and OpenCV leaves it.
    has_band = extra == [_UNSPECIFIED] or (still.deep and extra not in ([], [_ALPHA]))
    if has_band:
        entries[_EXTRA_SAMPLES] = entry(extra)
    parts = [name for name, tags in _OWN.items() if tags & entries.keys()]
    parts += ["mask"] * bool(masks) + ["fourth band"] * has_band
    own = _Own(entries, masks, still.alpha if has_band else None)
    tags, _ = pillow.common_tags(
        info | {"dpi": _dpi(directory)}, own=own, own_parts=tuple(parts), unread=tuple(unread)
    )
    return replace(still, alpha=None if has_band else still.alpha, tags=tags, no_data=_no_data(entries))


def _pixels(path: Path, directory: Directory) -> Still:
    """Both libraries turn a TIFF upright by themselves."""
    check_size(_size(directory), path)
    layout = {tag: found for tag, found in directory["tags"].items() if tag in _LAYOUT - _FREE_SPACE}
    bits, bands = max(values(directory, BITS), default=1), sum(values(directory, BANDS)) or 1
    extra, colours = values(directory, _EXTRA_SAMPLES), sum(values(directory, PHOTOMETRIC))
    if bits > 16 or {2, 3} & set(values(directory, _SAMPLE_FORMAT)):
        raise InputError(f"{path}: has signed or 32-bit samples; save it with 8 or 16 bits")
    if colours in _RAW or (colours == _PALETTE and bits > 8):
        raise InputError(f"{path}: holds a sensor's mosaic or a 16-bit palette; save it as grey or RGB")
    if bands > 4 or len(extra) > 1 or (bits > 8 and bands > 1 and colours not in (_RGB, _CMYK)):
        raise InputError(
            f"{path}: its bands cannot all be kept; save it as grey, or as RGB and at most one more"
        )
    if extra == [_UNSPECIFIED]:  # which Pillow would drop
        layout[_EXTRA_SAMPLES] = entry([_ALPHA])

    def alone(entries: Entries) -> bytes:
        return ifds.pack([directory | {"tags": entries}])

    if bits <= 8 or colours == _CMYK:
        return pillow.decode(pillow.opened(alone(layout), "TIFF"), path, "TIFF")
    if bands == 1 or values(directory, _PLANAR) != [2]:
        pixels = pillow.decode_deep(alone(layout | {PHOTOMETRIC: entry([colours or _GREY])}))
        return pillow.from_pixels(~pixels if colours == _WHITE_IS_ZERO else pixels, "TIFF", grey=bands == 1)
    # OpenCV must be given bands that are stored apart one by one.
    grey = {tag: layout[tag] for tag in layout.keys() - {_EXTRA_SAMPLES, _SAMPLE_FORMAT, _PLANAR}}
    grey |= {BITS: entry([bits]), PHOTOMETRIC: entry([_GREY]), BANDS: entry([1])}
    planes = []
    for band in [2, 1, 0, 3][:bands]:
        for tag in layout.keys() & {*ifds.PIECES, *ifds.PIECES.values()}:
            grey[tag] = layout[tag] | {"data": np.reshape(values(directory, tag), (bands, -1))[band].tolist()}
        planes.append(pillow.decode_deep(alone(grey))[..., 0])
    return pillow.from_pixels(np.dstack(planes), "TIFF", grey=False)


def _encoded(still: Still) -> list[Directory]:
    own = still.own_tags("TIFF") or _Own(_entries_from(still), [], None)
    still = still if own.band is None else replace(still, alpha=own.band)
    if still.deep:
        deflate = (cv2.IMWRITE_TIFF_COMPRESSION, 8)
        bare = pillow.encode_deep(still, ".tif", deflate)
    else:
        bare = pillow.save(pillow.to_image(still), "TIFF", compression="tiff_adobe_deflate")
    (directory,) = ifds.parse(bare)
    entries = {tag: found for tag, found in directory["tags"].items() if tag in _LAYOUT}
    if still.alpha is not None:
        entries[_EXTRA_SAMPLES] = entry([_ALPHA])
    if still.tags.xmp:
        entries[_XMP] = entry(list(still.tags.xmp), Datatype.BYTE)
    if holds(still, PROFILE):
        entries[_PROFILE] = entry(still.tags.profile, Datatype.UNDEFINED)
    return [directory | {"tags": entries | own.entries}, *own.masks]


def _entries_from(still: Still) -> Entries:
    """The tags of a picture that came from another format."""
    tags = still.tags
    entries = _exif_entries(tags.exif) or {}
    if tags.dpi:
        for tag, dpi in zip((_X_RESOLUTION, _Y_RESOLUTION), tags.dpi, strict=True):
            ratio = Fraction(dpi).limit_denominator(1000)
            entries[tag] = entry(list(ratio.as_integer_ratio()), Datatype.RATIONAL)
        entries[_RESOLUTION_UNIT] = entry([2])
    if tags.text:
        lines = [bytes_of(entries.get(_DESCRIPTION)).rstrip(b"\0 "), tags.comment.encode()]
        entries[_DESCRIPTION] = entry(b"\n".join(filter(None, lines)), Datatype.ASCII)
    return entries


def _exif_entries(exif: bytes) -> Entries | None:
    """None if they cannot all be written again."""
    with suppress(*ifds.MALFORMED):
        found = ifds.parse(exif)[0]["tags"]
        entries = {tag: found[tag] for tag in found.keys() - _LAYOUT - _UNREAD.keys()}
        return entries if ifds.can_pack(entries) else None
    return None


def _dpi(directory: Directory) -> list[float] | None:
    with suppress(*ifds.MALFORMED, ZeroDivisionError):
        scale = _PER_INCH[sum(values(directory, _RESOLUTION_UNIT)) or 2]
        ratios = (values(directory, tag) for tag in (_X_RESOLUTION, _Y_RESOLUTION))
        return [scale * above / below for above, below in ratios]
    return None


def _no_data(entries: Entries) -> float | None:
    with suppress(ValueError):
        return float(bytes_of(entries.get(_NO_DATA)))
    return None
