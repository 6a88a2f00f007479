"""What this machine has for running on a GPU, and a test of it with real engines."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from unhaze import kernels
from unhaze.base.catalog import DEFAULT, PRESETS
from unhaze.base.errors import UnhazeError
from unhaze.base.info import Lowering, Precision
from unhaze.export.engine import default_lowering, obtain_engine
from unhaze.export.graphs import make_graph
from unhaze.export.tensor_rt import load_tensorrt
from unhaze.kernels import cuda
from unhaze.media.demo import demo_frames
from unhaze.runtime.backends.engine_check import check_engine
from unhaze.runtime.backends.tensor_rt import TensorRtBackend
from unhaze.runtime.dehaze.correctors import CpuCorrector
from unhaze.runtime.dehaze.gpu import NO_KERNELS, GpuCorrector

PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16")
LOWERINGS: tuple[Lowering, ...] = ("portable", "plugins")
_READY = "TensorRT on this GPU"


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str  # what was found, or else what is missing and how to get it


def findings() -> list[Finding]:
    probes = {"GPU": _gpu, "CUDA kernels": _kernels, "TensorRT": _tensorrt, "TensorRT plugins": _plugins}
    return [_finding(name, probe) for name, probe in probes.items()]


def self_test() -> Iterator[Finding]:
    """Build and run each shipped model in each precision and lowering, then try the frame kernels."""
    yield (ready := _finding(_READY, _tensorrt_on_gpu))
    if not ready.ok:
        return
    # TensorRT-RTX is often installed for portable engines alone, with no compiler at hand.
    portable_only = load_tensorrt().is_rtx and not load_tensorrt().plugin_library()
    for name, probe in _engine_probes(["portable"] if portable_only else LOWERINGS).items():
        yield _finding(name, probe)
    yield _finding("frame kernels", _frame_kernels)


def self_test_name_width() -> int:
    """The longest name that `self_test` may give, so that its lines can be printed as they come."""
    return max(map(len, [_READY, *_engine_probes(LOWERINGS)]))


def _engine_probes(lowerings: Iterable[Lowering]) -> dict[str, Callable[[], str]]:
    models = [name for name, preset in PRESETS.items() if preset.trained]
    return {" ".join(build): partial(_engine, *build) for build in product(models, PRECISIONS, lowerings)}


def _finding(name: str, probe: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, probe())
    except UnhazeError as error:
        return Finding(name, False, str(error))


def _gpu() -> str:
    if reason := cuda.why_no_gpu():
        raise UnhazeError(reason)
    return cuda.gpu_name()


def _kernels() -> str:
    return str(_library().path)


def _tensorrt() -> str:
    return str(load_tensorrt())


def _plugins() -> str:
    return str(load_tensorrt().load_plugins())


def _tensorrt_on_gpu() -> str:
    load_tensorrt().check_can_run()
    return f"{load_tensorrt()} on {cuda.gpu_name()}"


def _engine(model: str, precision: Precision, lowering: Lowering) -> str:
    proto = make_graph(model, precision=precision, lowering=lowering)
    # An engine from the cache has been checked before, but not today.
    return f"{check_engine(obtain_engine(proto, check_engine), proto)} dB against its graph"


def _frame_kernels() -> str:
    library = _library()
    engine = obtain_engine(make_graph(DEFAULT, precision="fp32", lowering=default_lowering()), check_engine)
    frame = next(demo_frames())
    with TensorRtBackend(engine) as backend, GpuCorrector(backend, library) as gpu:
        results = [
            corrector.apply(corrector.estimate([frame])[0], frame)
            for corrector in (gpu, CpuCorrector(backend))
        ]
    planes = zip(results[0].planes, results[1].planes, strict=True)
    levels = max(int(np.abs(ours.astype(int) - theirs).max()) for ours, theirs in planes)
    if levels > 1:
        raise UnhazeError(f"they are up to {levels} levels from the CPU's result; please report this")
    return "within one level of the CPU's result"


def _library() -> kernels.Library:
    if library := kernels.load():
        return library
    raise UnhazeError(NO_KERNELS)
