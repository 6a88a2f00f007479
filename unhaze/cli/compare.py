"""`unhaze compare`."""

import argparse
import logging
from pathlib import Path

from unhaze.cli import arguments
from unhaze.runtime import backends

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="ENGINE_OR_ONNX", help="what `unhaze build` wrote")
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="a video, a picture, a folder, a camera or `demo`"
    )
    parser.add_argument(
        "--model", metavar="M", help="a preset or a .safetensors file (default: found by the weights' hash)"
    )
    parser.add_argument(
        "--backend",
        choices=[name for name in backends.CHOICES if name != "torch"],
        default="auto",
        help="what runs an .onnx file (default: the fastest present)",
    )
    parser.add_argument(
        "--frames",
        type=arguments.positive,
        default=16,
        metavar="N",
        help="in all, and at least one from each source (default: %(default)s)",
    )
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write a page to look at")
    arguments.add_overwrite(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from unhaze.comparison.checks import checks, in_decibels
    from unhaze.comparison.compare import compare

    result = compare(
        args.file,
        args.sources,
        args.model,
        backend=args.backend,
        frames=args.frames,
        report=args.report,
        overwrite=args.overwrite,
    )
    if args.json:
        arguments.print_json(result.model_dump(mode="json"))
    else:
        verdict = "PASS" if result.passed else "FAIL"
        print(f"{verdict}: {args.file} ({result.graph.precision}) against {result.reference.name} in PyTorch")
        print(f"  frames         {len(result.frames)}, sampled from:")
        for source in result.sources:
            damage = f"; it {source.damage}" if source.damage else ""
            print(f"    {source.name}: {source.coverage}{damage}")
        if result.fogged_frames:
            print(f"  in drawn fog   {result.fogged_frames} of them, since clear air is left alone")
        if result.identical_frames:
            print(f"  identical      {result.identical_frames} of them, which the mean PSNR leaves out")
        for check in checks(result):
            print(f"  {check.name:15}{check.found} ({check.required})")
        if result.psnr is not None:
            print(f"  PSNR           {in_decibels(result.psnr)}")
            print(f"  SSIM           {result.ssim:.6f}")
            print(f"  largest error  {result.max_error:.2g} (white is 1)")
        print(f"  latency        {result.model.median_ms:.1f} ms in {result.model.software}")
        print(f"  ran on         {result.model.device}")
        if result.emulated_fp16:
            print("  also run       with FP16 emulated; each frame has the worse of its two scores")
    if result.cause:
        log.error("%s: %s", args.file, result.cause)
    return 0 if result.passed else 1
