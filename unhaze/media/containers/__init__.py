"""What a file's name says: which container or picture format it is, and how we write that."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from unhaze.base.errors import InputError

MPEG_CLOCK = Fraction(1, 90_000)  # seconds in a tick


class Container(NamedTuple):
    muxer: str
    sound: tuple[str, ...]  # what players expect in it, which is copied; FFmpeg would mux more
    sound_encoder: str = "aac"  # for all other sound
    # The muxer's options for a live recording: pieces of half a second that stand alone, and no index in
    # memory. None if it cannot be written so.
    live: dict[str, str] | None = None
    video: tuple[str, ...] = ()  # the formats that it holds, where FFmpeg's own list is wrong
    subtitles: tuple[str, ...] = ()  # those that are copied
    text: str | None = None  # the encoder for all other subtitles that are text
    tags: tuple[str, ...] | None = None  # the file's tags that its muxer writes, if not all

    @property
    def is_quicktime(self) -> bool:
        return self.muxer in ("mp4", "mov")

    @property
    def is_bare(self) -> bool:
        """Whether it lacks chapters, and tags and flags for its tracks."""
        return self.muxer in ("mpegts", "avi", "yuv4mpegpipe")


_COMMON = ("aac", "mp3", "ac3", "eac3")
_PCM = ("pcm_s16le", "pcm_s24le", "pcm_s16be", "pcm_s24be", "pcm_f32le", "pcm_alaw", "pcm_mulaw")
_NEWER = ("alac", "opus", "flac")
_FRAGMENTS = {
    "movflags": "empty_moov+default_base_moof+frag_keyframe+skip_trailer",
    "frag_duration": "500000",
}
_CLUSTERS = {"cluster_time_limit": "500", "live": "1"}
_MPEG_VIDEO = ("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4")
TEXT_SUBTITLES = ("mov_text", "subrip", "ass", "webvtt", "text")
# What a thumbnail may be, with its suffix and its media type.
PICTURES = {"mjpeg": (".jpg", "image/jpeg"), "png": (".png", "image/png"), "bmp": (".bmp", "image/bmp")}
_USUAL_TAGS = ("title", "artist", "album", "date", "comment", "genre", "copyright")
_MP4 = Container(
    "mp4",
    (*_COMMON, *_NEWER),
    subtitles=("mov_text", "dvd_subtitle"),
    text="mov_text",
    tags=(*_USUAL_TAGS, "creation_time", "timecode", "description"),
)
CONTAINERS = {
    ".mp4": _MP4._replace(live=_FRAGMENTS),
    ".m4v": _MP4,
    ".mov": Container(
        "mov",
        (*_COMMON, *_PCM, "alac"),
        live=_FRAGMENTS,
        subtitles=("mov_text", "eia_608"),
        text="mov_text",
        tags=(*_USUAL_TAGS, "creation_time", "timecode", "make", "model", "location"),
    ),
    ".mkv": Container(
        "matroska",
        (*_COMMON, *_PCM, *_NEWER, "vorbis", "mp2", "dts"),
        live=_CLUSTERS,
        subtitles=("subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
        text="subrip",
    ),
    ".webm": Container("webm", ("opus", "vorbis"), "libopus", subtitles=("webvtt",), text="webvtt"),
    ".ts": Container(
        "mpegts", (*_COMMON, "mp2"), live={}, video=_MPEG_VIDEO, subtitles=("dvb_subtitle",), tags=("title",)
    ),
    ".avi": Container(
        "avi",
        ("mp3", "ac3", "pcm_s16le", "pcm_alaw", "pcm_mulaw"),
        "pcm_s16le",
        tags=(*_USUAL_TAGS, "language", "timecode"),
    ),
}
# What stdout can carry.
PIPE_FORMATS = {
    "matroska": CONTAINERS[".mkv"],
    "nut": Container("nut", (*_COMMON, *_PCM, "opus", "flac", "vorbis", "mp2"), "pcm_s16le"),
    "y4m": Container("yuv4mpegpipe", (), tags=()),
    "mpegts": CONTAINERS[".ts"],
}
LIVE_SUFFIXES = [suffix for suffix, container in CONTAINERS.items() if container.live is not None]
_READ_ONLY = (
    *(".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".flv", ".wmv", ".asf", ".dav", ".3gp", ".ogv"),
    *(".nut", ".y4m", ".h264", ".264", ".h265", ".265", ".hevc"),
)
# By Pillow's names.
_STILLS = {
    "JPEG": ".jpg .jpeg .jfif",
    "PNG": ".png",
    "WEBP": ".webp",
    "TIFF": ".tif .tiff",
    "BMP": ".bmp",
    "HEIF": ".heic .heif .hif",
}
HEIF_BRANDS = ("heic", "heix", "heim", "heis", "mif1", "avif")
STILL_FORMATS = {suffix: name for name, suffixes in _STILLS.items() for suffix in suffixes.split()}


def container_for(path: Path, *, live: bool = False) -> Container:
    """The container that an output's name asks for."""
    suffix = path.suffix.lower()
    if live and suffix not in LIVE_SUFFIXES:
        raise InputError(f"{path}: a live recording must end in one of {', '.join(LIVE_SUFFIXES)}")
    if suffix not in CONTAINERS:
        raise InputError(f"{path}: is not a video file's name; end it in one of {', '.join(CONTAINERS)}")
    return CONTAINERS[suffix]


def is_still(path: Path) -> bool:
    """Whether the name is a picture's. Hidden files, such as the `._name.jpg` that macOS leaves, are not."""
    return path.suffix.lower() in STILL_FORMATS and not path.name.startswith(".")


def holds_heif(path: Path) -> bool:
    """Whether it is a HEIC or AVIF picture, whatever its name. FFmpeg would play one tile of it."""
    with path.open("rb") as file:
        head = file.read(12)
    return head[4:8] == b"ftyp" and head[8:].decode("latin-1") in HEIF_BRANDS


def is_video(path: Path) -> bool:
    """Whether the name is a video's."""
    return path.suffix.lower() in (*CONTAINERS, *_READ_ONLY)


def is_footage(path: Path) -> bool:
    return is_still(path) or is_video(path)
