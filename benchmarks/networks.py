"""Times whole networks on a GPU, each beside its baseline, and checks that their results agree.

python -m benchmarks.networks [authors] [profile] [compiled] --json networks.json

authors   Fourier-RWKV at the paper's size, beside a stand-in for the authors' code, or --authors
profile   the kernels that take the most time in each preset
compiled  both papers' networks beside our references with each block under torch.compile, which takes minutes

Ours is the torch backend's network: fused, FP16, and replayed as a CUDA graph.
With $UNHAZE_KERNELS naming a host build, it rehearses at tiny sizes on the CPU, and the times mean nothing.
"""

import runpy
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity

from benchmarks.operands import relative_error
from benchmarks.rows import Row, make_parser, run
from benchmarks.stand_in import stand_in
from unhaze.base.catalog import FALLBACK_SIZE, PRESETS
from unhaze.base.info import Size
from unhaze.base.timing import Call, Timing, as_cuda_graph, time_call
from unhaze.model.fourier_rwkv.blocks import Wkv
from unhaze.model.fourier_rwkv.checkpoint import convert_state
from unhaze.model.fused import fuse
from unhaze.model.networks import create_network
from unhaze.model.ops import use_library
from unhaze.model.weights import load_network

# Relative RMS error of what is added to the picture, which is small with random weights.
TOLERANCE = 0.02
TINY = {
    "fourier-rwkv": {"width": 8, "depths": [1, 0, 0, 0, 0, 0, 0]},
    "laplace-mamba": {"width": 8, "depths": [0, 1, 0, 0, 0, 0, 0], "detail_depths": [0, 1, 0, 0, 0, 0, 0]},
}


@dataclass(frozen=True)
class Bench:
    rehearsal: bool
    authors: Path | None = None

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    def network(self, preset: str) -> nn.Module:
        if not self.rehearsal:
            return load_network(preset)[0].cuda()
        torch.manual_seed(0)
        architecture = PRESETS[preset].architecture
        return create_network(architecture, TINY[architecture]).eval()

    def picture(self, size: Size) -> Tensor:
        width, height = Size(16, 16) if self.rehearsal else size
        return torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0)).to(self.device)

    def in_half(self, network: Callable[[Tensor], Tensor], hazy: Tensor) -> Tensor:
        with torch.autocast(self.device, torch.float16, cache_enabled=False):
            return network(hazy)

    def graph(self, call: Call) -> Call:
        return call if self.rehearsal else as_cuda_graph(call)

    def time(self, call: Call) -> Timing:
        if self.rehearsal:
            return time_call(call, repeats=1, warm_up=0)
        once = time_call(call, "cuda", repeats=1, warm_up=2).median_ms
        return time_call(call, "cuda", repeats=min(max(round(1000 / once), 10), 200), warm_up=0)

    def compare(self, network: nn.Module, hazy: Tensor, name: str, baseline: Any) -> Row:
        """`baseline` runs with PyTorch's own operators. Each result is checked against it."""
        with use_library(None):
            expected, timings = baseline() - hazy, {name: self.time(baseline)}
            unfused = fuse(network, torch.float16)
        errors = []
        for label, form in {"unhaze": fuse(network, torch.float16), "unhaze, unfused": unfused}.items():
            call: Any = self.graph(partial(self.in_half, form, hazy))
            errors.append(relative_error(call() - hazy, expected))
            timings[label] = self.time(call)
        return {
            "shape": list(hazy.shape),
            "timings": timings,
            "error": max(errors),
            "tolerance": TOLERANCE,
        }


def authors(bench: Bench) -> Iterator[Row]:
    if bench.authors:
        name, theirs = (
            "the authors' code",
            runpy.run_path(str(bench.authors))["network"]().eval().to(bench.device),
        )
        network: nn.Module = convert_state(theirs.state_dict(), bench.authors).to(bench.device)
    else:
        network = bench.network("fourier-rwkv")
        name, theirs = "a stand-in for the authors' code", stand_in(network)
    for side in (256, 512):
        hazy = bench.picture(Size(side, side))
        yield {"work": "fourier-rwkv", **bench.compare(network, hazy, name, partial(theirs, hazy))}


@torch.library.custom_op("unhaze_benchmarks::stored", mutates_args=())
def stored(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


stored.register_fake(lambda x: x.new_empty(x.shape))


def with_plain_sums(compiler: Callable[..., Any], module: torch.fx.GraphModule, inputs: Any) -> Any:
    """On a GPU, PyTorch 2.11 fails to compile a running sum together with what comes before it in Bi-WKV."""
    for node in module.graph.find_nodes(op="call_method", target="cumsum"):
        with module.graph.inserting_before(node):
            node.update_arg(0, module.graph.call_function(torch.ops.unhaze_benchmarks.stored, node.args[:1]))
    module.recompile()
    return compiler(module, inputs)


def compiled(bench: Bench) -> Iterator[Row]:
    backend = partial(
        with_plain_sums, torch._dynamo.lookup_backend("eager" if bench.rehearsal else "inductor")
    )
    for preset in (name for name, found in PRESETS.items() if not found.trained):
        network, hazy = bench.network(preset), bench.picture(FALLBACK_SIZE)
        with use_library(None):
            # It gets our layout and types too, and sorts its bins once as we do.
            reference: Any = fuse(network, torch.float16)
            keep_orders(reference)
            bench.in_half(reference, hazy)
            torch.compiler.reset()
            # Blocks of one shape share their code. A whole network takes many minutes to compile.
            for block in (one for one in reference.modules() if isinstance(one, reference.blocks)):
                block.compile(dynamic=False, backend=backend)
            baseline = bench.graph(partial(bench.in_half, reference, hazy))
        yield {"work": preset, **bench.compare(network, hazy, "torch.compile with a CUDA graph", baseline)}


def keep_orders(network: nn.Module) -> None:
    """Make each Bi-WKV go on with the order of its first run."""

    def keep(wkv: Any, inputs: tuple[Tensor, Tensor]) -> None:
        order = wkv.order(inputs[0])
        wkv.order = lambda key: order
        hooks.pop(wkv).remove()

    hooks = {wkv: wkv.register_forward_pre_hook(keep) for wkv in network.modules() if isinstance(wkv, Wkv)}


def profile(bench: Bench) -> Iterator[Row]:
    activity = ProfilerActivity.CPU if bench.rehearsal else ProfilerActivity.CUDA
    for preset, found in PRESETS.items():
        size = load_network(preset)[1].usage.working_size if found.trained else None
        hazy = bench.picture(size or FALLBACK_SIZE)
        call = partial(bench.in_half, fuse(bench.network(preset), torch.float16), hazy)
        timing = bench.time(bench.graph(call))
        with torch.profiler.profile(activities=[activity]) as profiler:
            call()
        spent = {
            event.key: (
                event.self_cpu_time_total if bench.rehearsal else event.self_device_time_total,
                event.count,
            )
            for event in profiler.key_averages()
        }
        total = sum(time for time, _ in spent.values()) or 1
        longest = sorted(spent.items(), key=lambda item: -item[1][0])[:12]
        yield {
            "work": f"profile of {preset}",
            "shape": list(hazy.shape),
            "timings": {"unhaze": timing},
            "kernels": [{"name": name, "launches": n, "share": time / total} for name, (time, n) in longest],
        }


PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "authors": authors,
    "profile": profile,
    "compiled": compiled,
}


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--authors",
        type=Path,
        metavar="FILE.py",
        help="a file of yours whose network() returns the authors' DehazeNet(dim=24); it is run",
    )
    with torch.no_grad():
        return run(parser, PARTS, lambda library, args: Bench(library.on_host, args.authors))


if __name__ == "__main__":
    sys.exit(main())
