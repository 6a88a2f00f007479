"""`unhaze doctor`."""

import argparse
from collections.abc import Iterable

from unhaze.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="build and run real engines on the GPU, plugins included; exits 1 if one fails",
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from unhaze.runtime.doctor import gpu, installation

    coming: Iterable[gpu.Finding]
    if args.self_test:
        coming, width = gpu.self_test(), gpu.self_test_name_width()
    else:
        coming = installation.findings()
        width = max(len(finding.name) for finding in coming)
    findings = []
    for finding in coming:
        findings.append(finding)
        if not args.json:
            print(f"{'yes' if finding.ok else 'no':<5}{finding.name:<{width}}  {finding.detail}", flush=True)
    if args.json:
        arguments.print_json([finding._asdict() for finding in findings])
    return int(args.self_test and not all(finding.ok for finding in findings))
