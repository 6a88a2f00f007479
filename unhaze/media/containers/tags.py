"""A file's and its tracks' tags, from one container's spelling to another's."""

import re
from collections.abc import Mapping

# These describe the old file's bytes.
_STALE = re.compile(
    r"major_brand|minor_version|compatible_brands|encoder|software|vendor_id|duration|alpha_mode|rotate"
    r"|variant_bitrate|bps|number_of_(frames|bytes)|_statistics_.*",
    re.IGNORECASE,
)
_LANGUAGE = re.compile(r"-[a-z]{3}$")


def plain_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Those that are still true after dehazing, by FFmpeg's usual names."""
    plain = {}
    for name, value in tags.items():
        bare = _LANGUAGE.sub("", name)
        # MP4 gives a tag again with its language, and Matroska gives names in capitals.
        if not _STALE.fullmatch(bare) and (bare == name or tags.get(bare) != value):
            plain[name.lower().replace(".iso6709", ".ISO6709") if name.isupper() else name] = value
    return plain


def track_tags(tags: Mapping[str, str]) -> dict[str, str]:
    plain = plain_tags(tags)
    if "name" in plain:  # FFmpeg reads an MP4 track's title as this, and does not write it back
        plain.setdefault("title", plain.pop("name"))
    return plain


def at_double_rate(timecode: str) -> str:
    """The same moment, where each field has become a frame."""
    return re.sub(r"\d+$", lambda frames: f"{2 * int(frames[0]):02}", timecode)
