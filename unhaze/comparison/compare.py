"""Runs a graph or an engine beside PyTorch on the same frames, and gives the verdict."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING

import numpy as np

from unhaze.base.catalog import find_model, retired_weights
from unhaze.base.errors import InputError, require
from unhaze.base.files import check_output
from unhaze.base.info import ModelInfo
from unhaze.comparison.layers import Trace, trace_layers
from unhaze.comparison.probe import Probe
from unhaze.comparison.report import write_report
from unhaze.comparison.result import Comparison, FrameScore, Side, SourceScore, by_psnr
from unhaze.comparison.scoring import Exhibit, Scorer
from unhaze.comparison.subject import describe_backend, describe_cpu, find_graph, find_subject, find_weights
from unhaze.comparison.tolerance import HAZE_TOLERANCE, tolerance
from unhaze.export.graphs import read_graph
from unhaze.runtime.backends import open_backend
from unhaze.runtime.backends.base import GraphBackend
from unhaze.runtime.dehaze.correctors import network_input
from unhaze.sampling import plan_samples

if TYPE_CHECKING:
    from unhaze.comparison.reference import Reference


def compare(
    path: str | Path,
    sources: Sequence[str | Path],
    model: str | Path | None = None,
    *,
    backend: str = "auto",
    frames: int = 16,
    report: Path | None = None,
) -> Comparison:
    """Compare an .onnx or .engine file with `model`, by default the preset that it was built from."""
    subject = find_subject(path)
    if not sources:
        raise InputError("there is nothing to compare on; name a video, a folder of pictures or a camera")
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{report}: a report is a web page; end its name in .html")
        check_output(report, [path, *sources, *find_model(model).paths])
    require("torch", extra="torch", purpose="comparing")
    from unhaze.comparison.reference import Reference

    plan = plan_samples(sources, frames)
    with open_backend(path, backend, allow_untrained=True, as_built=True) as runner:
        assert isinstance(runner, GraphBackend)
        info, (software, device) = runner.info, describe_backend(runner)
        reference = Reference(model or find_weights(subject, info))
        traced_in, proto = find_graph(subject, info, reference.name) or (None, None)
        graph, emulator = runner.graph, None
        if subject.graph and not runner.on_gpu and graph.precision != "fp32":
            emulator = Probe(read_graph(subject.graph))
        scorer = Scorer(runner, emulator, reference)
        scorer.run(plan)

    worst, limit = scorer.worst[0], tolerance(graph)
    trace = Trace([], None, None)
    if proto and info.architecture == reference.info.architecture:
        trace = trace_layers(proto, reference, network_input([worst.frame], graph.size))
    parts = _weights_fault(info, reference) or (
        _output_fault(worst, limit, trace, runner) if by_psnr(worst.score) < limit else None
    )
    if graph.frame:
        parts = parts or _fault_within(trace if subject.graph else None, scorer.frames)
    cause = parts or _unread(scorer.sources)
    result = Comparison(
        passed=cause is None,
        cause=cause,
        tolerance=limit,
        psnr=_over(fmean, (score.psnr for score in scorer.frames)),
        ssim=_over(fmean, (score.ssim for score in scorer.frames)),
        worst_psnr=worst.score.psnr,
        max_error=_over(max, (score.max_error for score in scorer.frames)),
        first_layer=trace.first.name if parts and trace.first else None,
        architecture=info.architecture,
        graph=graph,
        model=_side(subject.name, info, software, device, scorer.seconds),
        reference=_side(
            reference.name, reference.info, reference.software, describe_cpu(), scorer.reference_seconds
        ),
        emulated_fp16=emulator is not None,
        sources=scorer.sources,
        frames=scorer.frames,
        traced_in=traced_in if trace.layers else None,
        layers=trace.layers,
    )
    if report:
        write_report(result, scorer.worst, info.usage, report)
    return result


def _over(summarise: Callable[[list[float]], float], figures: Iterable[float | None]) -> float | None:
    summary = summarise([math.inf if figure is None else figure for figure in figures])
    return summary if math.isfinite(summary) else None


def _side(name: str, info: ModelInfo, software: str, device: str, seconds: list[float]) -> Side:
    return Side(
        name=name,
        weights_hash=info.weights_hash,
        software=software,
        device=device,
        median_ms=1000 * median(seconds),
        slowest_ms=1000 * max(seconds),
    )


def _unread(sources: list[SourceScore]) -> str | None:
    faults = "; ".join(f"{source.name} {source.damage}" for source in sources if source.damage)
    advice = "copy it again, or leave it out"
    return (
        f"the frames that were sampled agree, but not all could be read: {faults}; {advice}"
        if faults
        else None
    )


def _weights_fault(info: ModelInfo, reference: "Reference") -> str | None:
    if info.weights_hash == reference.info.weights_hash:
        return None
    if retired := retired_weights(info.weights_hash):
        return (
            f"it was built from other weights than {reference.name}: {retired}; build it again, "
            f"or {retired.how_to_get} and name that file with `--model`"
        )
    return (
        f"it was built from other weights ({info.architecture}, hash {info.weights_hash[:12]}) than "
        f"{reference.name} (hash {reference.info.weights_hash[:12]}); "
        "name its own with `--model`, or build it again"
    )


def _fault_within(trace: Trace | None, frames: list[FrameScore]) -> str | None:
    """What the looser tolerance of whole frames would let through."""
    if trace and trace.first:
        return f"its network parts from PyTorch at layer {trace.first.name}; build it again"
    worst = max(frames, key=lambda score: score.haze_error or 0)
    if (worst.haze_error or 0) > HAZE_TOLERANCE:
        return (
            f"its haze is off by {worst.haze_error:.2f} on frame {worst.index} of {worst.source}; "
            "build it again"
        )
    return None


def _output_fault(worst: Exhibit, limit: float, trace: Trace, runner: GraphBackend) -> str:
    frame = f"frame {worst.score.index} of {worst.score.source}"
    if not np.isfinite(worst.expected).all():
        return f"PyTorch itself gives NaN or infinity on {frame}; the weights are at fault, so use others"
    if worst.score.psnr is None:
        fault, advice = f"it gives NaN or infinity on {frame}", "build it again, in fp32 if this recurs"
    else:
        fault, advice = f"{frame} is at {worst.score.psnr:.1f} dB, under {limit:g}", "build it again"
        if runner.graph.precision == "int8":
            advice += ", with footage like this in `--calib`"
    if worst.score.emulated:
        fault = f"with FP16 emulated, {fault}"
    if trace.first:
        remark = f" ({trace.remark})" if trace.remark else ""
        return f"{fault}, and first parts from PyTorch at layer {trace.first.name}{remark}; {advice}"
    if trace.layers and runner.graph.frame:
        return (
            f"{fault}, though no layer of its network is at fault; "
            "unless that frame has black shapes of the kind that docs/graph.md names, build it again"
        )
    if trace.layers:
        remedy = "build it with the other `--lowering`" if runner.name == "tensorrt" else "report it as a bug"
        return (
            f"{fault}, though no layer of its graph is at fault, so {runner.name} runs it wrongly; {remedy}"
        )
    return f"{fault}; to find the layer, build an .onnx file with the same options and compare that"
