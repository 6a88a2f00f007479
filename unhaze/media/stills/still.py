"""A picture with all that came with it, in terms that every format shares."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unhaze.picture.frames.frame import Frame, Plane

# The parts that a format may be unable to hold, as a message names them.
ALPHA = "transparency"
DEPTH = "bits past 8"
EXIF = "EXIF and GPS tags"
XMP = "XMP"
PROFILE = "colour profile"
COLOUR_CODES = "wide-gamut or HDR colour tags"
DPI = "DPI"
TEXT = "comments"
PAGES = "pages after the first"
OVERVIEWS = "smaller copies"
ANIMATION = "animation after its first frame"
TRAILER = "data that follows the picture"
TIMING = "animation's timing"

EXIF_PREFIX = b"Exif\0\0"
COMMENT = "Comment"


@dataclass(frozen=True, kw_only=True)
class Tags:
    exif: bytes = b""  # a TIFF header and its directories
    xmp: bytes = b""
    profile: bytes = b""  # ICC
    colour_codes: tuple[int, int] | None = None  # H.273's primaries and transfer, unless they mean sRGB
    dpi: tuple[float, float] | None = None
    text: dict[str, str] = field(default_factory=dict)  # by PNG's keywords
    own: Any = None  # what only the format that it came from can take back
    own_parts: tuple[str, ...] = ()  # the names of what would be missed in that
    unread: tuple[str, ...] = ()  # the names of what no output gets

    @property
    def comment(self) -> str:
        """`text`, for a format that has no keywords."""
        return "\n".join(value if key == COMMENT else f"{key}: {value}" for key, value in self.text.items())


@dataclass(frozen=True, eq=False)
class Still:
    frame: Frame  # upright BGR, uint8 or uint16
    kind: str  # the format that it came from
    alpha: Plane | None = None
    grey: bool = False
    tags: Tags = field(default_factory=Tags)
    sequence: str | None = None  # PAGES, OVERVIEWS or ANIMATION, if its file has more pictures
    milliseconds: float = 0  # for which an animation shows it
    loops: int = 0
    no_data: float | None = None  # the value of pixels that lie outside a survey
    bits: int = 16  # that a deep file uses of each sample. `frame` is shifted up to full scale.
    pixels_in_file: int = 0  # of all its pages, as `page_cost` counts them

    @property
    def deep(self) -> bool:
        return self.frame.planes[0].dtype == np.uint16

    @property
    def parts(self) -> list[str]:
        """What it has, besides 8-bit pixels."""
        tags = self.tags
        had = {ALPHA: self.alpha is not None, DEPTH: self.deep, EXIF: tags.exif, XMP: tags.xmp}
        had |= {PROFILE: tags.profile, COLOUR_CODES: tags.colour_codes, DPI: tags.dpi, TEXT: tags.text}
        had[TIMING] = self.sequence == ANIMATION
        parts = [self.sequence, *(part for part, value in had.items() if value), *tags.own_parts]
        return list(filter(None, parts))

    @property
    def tag_parts(self) -> list[str]:
        """Those of its parts that say something about the scene, and that a frame of video lacks."""
        return [part for part in self.parts if part in (EXIF, XMP, PROFILE, TEXT, *self.tags.own_parts)]

    @property
    def samples(self) -> Plane:
        """`frame` on the file's own scale."""
        bgr, shift = self.frame.planes[0], 16 - self.bits
        return (np.minimum(bgr, 65535 - (half := 1 << shift - 1)) + half) >> shift if shift else bgr

    def with_bits(self, bits: int) -> "Still":
        """The same samples, taken to have that many bits."""
        if bits == self.bits:
            return self
        return replace(self, frame=self.frame.with_planes(self.samples << 16 - bits), bits=bits)

    def at_full_scale(self) -> "Still":
        """Machine-vision cameras put 8 to 14 bits at the low end of 16, and only the values show it."""
        if not self.deep or self.kind == "HEIF" or self.tags.profile or self.tags.colour_codes:
            return self
        samples = self.frame.planes[0]
        bits = max(8, (int(samples.max()).bit_length() + 1) // 2 * 2)
        widened = bits < 16 and samples.any() and not (samples % 257).any()  # a dark picture of 8 bits
        return self if widened else self.with_bits(bits)

    def profile_for(self, *, grey: bool) -> bytes:
        """A profile for another colour space, such as CMYK, would misdescribe the pixels."""
        return self.tags.profile if self.tags.profile[16:20] == (b"GRAY" if grey else b"RGB ") else b""

    def own_tags(self, kind: str) -> Any:
        return self.tags.own if self.kind == kind else None

    def showing(self, frame: Frame) -> "Still":
        """The same still with other pixels."""
        if self.no_data is not None:
            before, after = self.samples, replace(self, frame=frame).samples.copy()
            # A map would show a hole wherever a real pixel came to have that value.
            after[(after == self.no_data) & (before != self.no_data)] ^= 1
            outside = (before == self.no_data).all(axis=2)
            after[outside] = before[outside]
            frame = replace(frame, planes=(after << 16 - self.bits,))
        return replace(self, frame=frame)


def page_cost(width: int, height: int) -> int:
    """Its pixels. The network takes as long over a tiny page as over a small one."""
    return max(width * height, 256 * 256)


def colour_codes(primaries: int, transfer: int) -> tuple[int, int] | None:
    """None for those that a viewer would assume anyway: BT.709, sRGB or unspecified."""
    return None if primaries in (1, 2) and transfer in (1, 2, 6, 13) else (primaries, transfer)
