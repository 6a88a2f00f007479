"""Times the kernels on a GPU, each beside its baseline, and checks that their results agree.

python -m benchmarks.operators [bandwidth] [apply] [scan] [compiled-scan] --json operators.json

bandwidth      each operator beside a device copy of the same bytes, far past the L2 cache
apply          the same for the full-frame apply
scan           the scan at Laplace-Mamba's shapes, beside mamba_ssm's kernel if that is installed
compiled-scan  the same for one picture, and beside the reference under torch.compile, which takes minutes

With $UNHAZE_KERNELS naming a host build, it rehearses at tiny sizes on the CPU, and the times mean nothing.
"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from benchmarks import operands, scans
from benchmarks.operands import REFERENCES, TOLERANCES, Inputs, Operator, moved, relative_error, widened
from benchmarks.rows import Row, make_parser, run
from unhaze.base.timing import Call, Timing, as_cuda_graph, time_call
from unhaze.kernels import Library
from unhaze.model import ops

# A case moves at least this many times the L2 cache.
CACHES = 8
PAGE = 1 << 16  # bytes


@dataclass(frozen=True)
class Bench:
    library: Library

    @property
    def device(self) -> str:
        return "cpu" if self.library.on_host else "cuda"

    def time(self, call: Call) -> Timing:
        if self.library.on_host:
            return time_call(call, repeats=1, warm_up=0)
        return time_call(as_cuda_graph(call), "cuda")

    def batch_past_cache(self, bytes_each: int) -> int:
        if self.library.on_host:
            return 2
        return math.ceil(CACHES * torch.cuda.get_device_properties().L2_cache_size / bytes_each)

    def beside_copy(self, call: Call, byte_count: int) -> Row:
        """`byte_count` is each input read once and each output written once; so does the copy count."""
        # On an H200, a copy that is not of whole pages is a third slower.
        length = math.ceil(byte_count / 2 / PAGE) * PAGE
        source = torch.randint(256, [length], dtype=torch.uint8, device=self.device)
        target = torch.empty_like(source)
        ours, copy = self.time(call), self.time(lambda: target.copy_(source))
        return {
            "bytes": byte_count,
            "gigabytes_per_second": byte_count / ours.median_ms / 1e6,
            "timings": {"unhaze": ours, "copy": copy},
        }


def bandwidth(bench: Bench) -> Iterator[Row]:
    side = 8 if bench.library.on_host else 256
    bins = side * (side // 2 + 1)
    # The first and third levels of each paper's network. Bi-WKV's order is random, its worst case.
    cases: list[tuple[Operator, Callable[..., Inputs], tuple[int, ...]]] = [
        (ops.bi_wkv, operands.wkv_inputs, (bins, 48)),
        (ops.bi_wkv, operands.wkv_inputs, (side // 4 * (side // 8 + 1), 192)),
        (ops.deform_shift, operands.shift_inputs, (side, side, 24)),
        (ops.deform_shift, operands.shift_inputs, (side // 4, side // 4, 96)),
        (ops.rfft2, operands.picture_inputs, (side, side, 24)),
        (ops.irfft2, operands.spectrum_inputs, (side, side, 24)),
        (ops.selective_scan, operands.scan_inputs, (side // 2, side // 2, 64, 4, 16)),
        (ops.selective_scan, operands.scan_inputs, (side // 8, side // 8, 256, 4, 16)),
        (ops.selective_scan, operands.scan_inputs, (side // 2, side // 2, 64, 4, 4)),
    ]
    for (operator, make, shape), dtype in product(cases, (torch.float32, torch.float16)):
        batch = bench.batch_past_cache(_bytes_moved(operator, moved(make(1, *shape, dtype), bench.device)))
        inputs = moved(make(batch, *shape, dtype), bench.device)
        yield {
            "work": operator.__name__,
            "shape": [batch, *shape],
            "dtype": str(dtype),
            "error": relative_error(operator(*inputs), REFERENCES[operator](*widened(inputs))),
            "tolerance": TOLERANCES[dtype],
            **bench.beside_copy(partial(operator, *inputs), _bytes_moved(operator, inputs)),
        }


def _bytes_moved(operator: Operator, inputs: Inputs) -> int:
    return sum(x.nbytes for x in (*inputs, operator(*inputs)) if isinstance(x, Tensor))


def apply(bench: Bench) -> Iterator[Row]:
    # The runtime needs more packages than the operators do.
    from unhaze.base.info import Size
    from unhaze.picture.accelerators.cpu import NumpySteps
    from unhaze.picture.accelerators.device_frames import DeviceFrame
    from unhaze.picture.accelerators.native import FORMULA, FrameStruct, MapsStruct, maps_struct, planes_of
    from unhaze.picture.frames.frame import Frame, Layout
    from unhaze.picture.maps import CELL_CHANNELS, from_cells

    size, side = (Size(64, 36), 8) if bench.library.on_host else (Size(1920, 1080), 16)
    count = bench.batch_past_cache(3 * size.width * size.height)
    shapes = [(count, size.height // shrink, size.width // shrink) for shrink in (1, 2, 2)]
    sources = [torch.randint(16, 236, shape, dtype=torch.uint8, device=bench.device) for shape in shapes]
    targets = [torch.empty_like(plane) for plane in sources]
    maps = from_cells(0.1 * operands.normal((1, CELL_CHANNELS, side, side))[0].numpy())
    resident = torch.from_numpy(planes_of(maps)).to(bench.device)
    last = Frame(tuple(plane[-1].cpu().numpy() for plane in sources))

    def described(planes: list[Tensor]) -> Any:
        places = [[(plane[i].data_ptr(), plane.stride(1)) for plane in planes] for i in range(count)]
        structs = [DeviceFrame(Layout.I420, size, place, last.rgb_to_yuv).struct for place in places]
        return (FrameStruct * count)(*structs)

    each = (MapsStruct * count)(*[maps_struct(maps, resident.data_ptr(), 1)] * count)
    arguments = (each, described(sources), described(targets), FORMULA)

    def call() -> None:
        stream = None if bench.library.on_host else torch.cuda.current_stream().cuda_stream
        bench.library.call("apply_maps", count, *arguments, stream)

    call()
    expected = NumpySteps().apply(maps, last)
    pairs = zip(targets, expected.planes, strict=True)
    yield {
        "work": "apply_maps",
        "shape": [count, size.height, size.width],
        "dtype": str(torch.uint8),
        "error": max(relative_error(ours[-1], torch.from_numpy(theirs)) for ours, theirs in pairs),
        "tolerance": 5e-3,  # two thirds of a level
        **bench.beside_copy(call, sum(plane.nbytes for plane in sources + targets)),
    }


def scan(bench: Bench, compiled: bool = False) -> Iterator[Row]:
    shapes = [(1, 5, 4)] if bench.library.on_host else scans.SHAPES
    return scans.rows(bench.device, shapes[:4] if compiled else shapes, bench.time, compiled)


PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "bandwidth": bandwidth,
    "apply": apply,
    "scan": scan,
    "compiled-scan": partial(scan, compiled=True),
}


def main() -> int:
    return run(make_parser(__doc__), PARTS, lambda library, _: Bench(library))


if __name__ == "__main__":
    sys.exit(main())
