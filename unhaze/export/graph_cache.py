"""Keeps graphs that are slow to make, so that a restart waits neither for PyTorch nor for `onnx`."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from unhaze.base.errors import InputError
from unhaze.base.files import cache_folder, trim_cache, write_bytes

log = logging.getLogger(__name__)

MAX_CACHED_GRAPHS = 32
PACKAGE = Path(__file__).parents[1]
_SOURCES = (
    "model/**/*.py",
    "export/**/*.py",
    "picture/*.py",
    "kernels/fusable.py",
    "kernels/packing.py",
    "base/info.py",
)
_DIGEST_BYTES = hashlib.sha256().digest_size


def cached_graph(identity: bytes, make: Callable[[], bytes], *, slow: bool = True) -> bytes:
    """What `make` returned for this identity and this version of the code, or returns now."""
    key = hashlib.sha256(identity)
    for source in sorted(path for pattern in _SOURCES for path in PACKAGE.glob(pattern)):
        key.update(source.read_bytes())
    name = f"{key.hexdigest()[:32]}.onnx"
    with suppress(InputError, OSError):
        stored = (cache_folder("graphs") / name).read_bytes()
        if hashlib.sha256(graph := stored[:-_DIGEST_BYTES]).digest() == stored[-_DIGEST_BYTES:]:
            return graph
    graph = make()
    try:
        write_bytes(cache_folder("graphs") / name, graph + hashlib.sha256(graph).digest())
        trim_cache(cache_folder("graphs"), "*.onnx", keep=MAX_CACHED_GRAPHS)
    except InputError as error:
        log.log(
            logging.WARNING if slow else logging.DEBUG,
            "the graph will be exported again next time: %s",
            error,
        )
    return graph
