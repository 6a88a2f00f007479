"""HEIC, as phones write it. libheif joins the tiles and turns the picture upright."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pillow_heif

from unhaze.base.errors import InputError
from unhaze.base.info import Size
from unhaze.media.containers import mp4
from unhaze.media.stills import pillow
from unhaze.media.stills.still import (
    ANIMATION,
    DEPTH,
    DPI,
    EXIF_PREFIX,
    OVERVIEWS,
    PAGES,
    PROFILE,
    TEXT,
    Still,
    colour_codes,
)
from unhaze.picture.frames.frame import check_size

_HDR = ("content_light_level", "mastering_display_colour_volume", "ambient_viewing_environment")
_COPIED = (*_HDR, "bit_depth", "metadata", "pixel_aspect_ratio", "nominal_diffuse_white_luminance")
_TO_BGR = {1: cv2.COLOR_GRAY2BGR, 3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}
_BT601 = 6


def read(path: Path) -> Iterator[Still]:
    if not pillow_heif.get_file_mimetype(path).startswith("image/hei"):
        raise InputError(f"{path}: is an AVIF picture; convert it to PNG")
    stored = path.read_bytes()
    file = pillow_heif.open_heif(io.BytesIO(stored), convert_hdr_to_8bit=False)
    # libheif would leave missing tiles blank. Phones append data of their own after the coded pictures.
    if not (len(file) and mp4.is_whole(io.BytesIO(stored), last=b"mdat")):
        raise ValueError("a part of it is missing")
    for image in sorted(file, key=lambda image: not image.info["primary"]):
        check_size(Size(*image.size), path)
        pixels, info = np.atleast_3d(np.asarray(image)), image.info
        grey = pixels.shape[2] < 3
        pixels = pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels
        pixels = cv2.cvtColor(pixels, _TO_BGR[pixels.shape[2]])
        nclx = info.get("nclx_profile")
        tags, _ = pillow.common_tags(
            info,
            colour_codes=nclx and colour_codes(nclx["color_primaries"], nclx["transfer_characteristics"]),
            own={key: info[key] for key in _COPIED if key in info},
            own_parts=("HDR mastering data",) if info.keys() & _HDR else (),
            unread=("gain map, depth map or mattes",) if info["depth_images"] or info.get("aux") else (),
        )
        still = pillow.from_pixels(pixels, "HEIF", grey=grey)
        yield replace(still, tags=tags, sequence=PAGES if len(file) > 1 else None)


def holds(still: Still, part: str) -> bool:
    return {
        DEPTH: still.kind == "HEIF",  # It has at most 12 bits.
        PROFILE: bool(still.profile_for(grey=_is_grey(still))),
        DPI: pillow.exif_has_dpi(still),
    }.get(part, part not in (TEXT, ANIMATION, OVERVIEWS))


def encode(pages: Iterable[Still]) -> bytes:
    file = pillow_heif.HeifFile()
    for still in pages:
        tags, bgr, grey = still.tags, still.frame.planes[0], _is_grey(still)
        alpha = [] if still.alpha is None else [still.alpha]
        pixels = np.dstack([bgr[..., 1] if grey else bgr[..., ::-1], *alpha])
        mode = ("I" if still.deep else "L") if grey else "RGBA" if alpha else "RGB"
        image = file.add_frombytes(mode + ";16" * still.deep, still.frame.size, pixels.tobytes())
        blocks = {"exif": tags.exif and EXIF_PREFIX + tags.exif, "xmp": tags.xmp}
        blocks["icc_profile"] = still.profile_for(grey=grey)
        image.info.update(still.own_tags("HEIF") or {}, **{key: data for key, data in blocks.items() if data})
        if tags.colour_codes:
            primaries, transfer = tags.colour_codes
            image.info.update(color_primaries=primaries, transfer_characteristics=transfer)
            image.info.update(matrix_coefficients=_BT601, full_range_flag=1)
    file.save(encoded := io.BytesIO(), quality=90)
    return encoded.getvalue()


def _is_grey(still: Still) -> bool:
    return still.grey and still.alpha is None
