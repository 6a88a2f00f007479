"""Builds TensorRT engines, keeps them in a cache, and refuses one that was built for another machine."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import onnx
from filelock import FileLock

from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.files import cache_folder, trim_cache
from unhaze.base.info import Lowering
from unhaze.export.graphs import read_info
from unhaze.export.manifest import (
    Engine,
    Manifest,
    Target,
    check_engine_output,
    hash_plan,
    manifest_path,
    read_engine,
    save_engine,
)
from unhaze.export.plan import RECIPE, build_plan
from unhaze.export.surgery import DOMAIN
from unhaze.export.tensor_rt import load_tensorrt

log = logging.getLogger(__name__)

MAX_CACHED_ENGINES = 16

# Runs an engine beside its graph and returns their PSNR. It raises if they differ. Running is the runtime's
# job, so callers pass `unhaze.runtime.backends.engine_check.check_engine`.
Check = Callable[[Engine, onnx.ModelProto], float | None]


class NotChecked(UnhazeError):
    """A `Check` could not run, which says nothing about the engine."""


def default_lowering() -> Lowering:
    return "plugins" if load_tensorrt().plugin_library() else "portable"


def check_destination(path: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before any long work, an engine that cannot be built or saved."""
    check_engine_output(path, inputs)
    load_tensorrt().prepare(plugins=False)


def write_engine(proto: onnx.ModelProto, path: Path, *, check: Check, source: str | None = None) -> Manifest:
    """Write the graph's plan to `path`, and its manifest beside it. `source` is the user's `--model`."""
    check_destination(path)
    plan, manifest = obtain_engine(proto, check)
    manifest = manifest.model_copy(update={"source": source})
    save_engine(Engine(plan, manifest), path)
    return manifest


def obtain_engine(proto: onnx.ModelProto, check: Check) -> Engine:
    """The graph's engine for this machine, from the cache or else newly built."""
    target = load_tensorrt().prepare(plugins=any(node.domain == DOMAIN for node in proto.graph.node))
    key = hashlib.sha256(proto.SerializeToString(deterministic=True))
    key.update(f"{target.model_dump_json()} {RECIPE}".encode())
    path = cache_folder("engines") / f"{key.hexdigest()[:32]}.engine"
    with FileLock(path.with_suffix(".lock")):
        cached = _read_cached(path, target)
        plan, manifest = cached or _build(proto, target)
        if manifest.checked_psnr is None:
            try:
                manifest = manifest.model_copy(update={"checked_psnr": check(Engine(plan, manifest), proto)})
            except NotChecked as error:
                log.warning("%s", error)
        engine = Engine(plan, manifest)
        if engine != cached:
            save_engine(engine, path)
        # The file system's own clock is too coarse to order uses.
        for used in (path, manifest_path(path)):
            os.utime(used, ns=(time.time_ns(),) * 2)
    for pattern in ("*.engine", "*.engine.json"):
        trim_cache(path.parent, pattern, keep=MAX_CACHED_ENGINES)
    return engine


def load_engine(path: Path) -> Engine:
    """Read an engine that the user named, and get TensorRT ready to run it."""
    engine = read_engine(path)
    built_for, tensor_rt = engine.manifest.target, load_tensorrt()
    here = tensor_rt.prepare(plugins=bool(built_for.plugins_hash and tensor_rt.plugin_library()))
    if here != built_for:
        raise InputError(
            f"{path}: was built for {built_for}, but this is {here}; "
            f"run `{engine.manifest.rebuild_command(path)}`"
        )
    return engine


def _build(proto: onnx.ModelProto, target: Target) -> Engine:
    log.info("building an engine for %s, which can take minutes the first time", target)
    plan = build_plan(proto, load_tensorrt(), target)
    return Engine(plan, Manifest(model=read_info(proto), target=target, plan_hash=hash_plan(plan)))


def _read_cached(path: Path, target: Target) -> Engine | None:
    if not path.exists():
        return None
    try:
        engine = read_engine(path)
    except InputError:
        log.warning("the cached engine %s is damaged; replacing it", path)
        return None
    return engine if engine.manifest.target == target else None
