"""`unhaze eval`."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from unhaze.base.errors import InputError, require
from unhaze.cli import arguments
from unhaze.runtime.config.durations import parse_duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a folder of pairs, such as hazy/ and gt/, or of labelled pictures; with --alarm, a camera's "
        "pictures or a video",
    )
    arguments.add_model(parser)
    arguments.add_backend(parser)
    arguments.add_mode(parser)
    arguments.add_json(parser)

    add = parser.add_argument_group("does it help a detector?").add_argument
    add("--detector", metavar="D", help="a Hugging Face model or its folder, or module:function")
    add("--labels", type=Path, metavar="PATH", help="a COCO file, or a VOC or YOLO folder (default: in DATA)")
    add(
        "--classes",
        nargs="+",
        metavar="NAME[=OTHER,...]",
        help="what to score, and other names that count as each (default: all, with vehicles as one)",
    )
    add("--strengths", nargs="+", type=arguments.strength, metavar="S", help="default: 0.5 0.75 1")
    add(
        "--detector-size",
        type=arguments.positive,
        metavar="N",
        help="the short side at which a Hugging Face model sees each picture (default: 480)",
    )

    add = parser.add_argument_group("what would the fog alarm have said?").add_argument
    add("--alarm", action="store_true", help="replay DATA through the alarm, in the order of its names")
    add(
        "--interval",
        type=_interval,
        metavar="TIME",
        help="the time between two frames, such as 3min (default: a video's own)",
    )
    add(
        "--config", type=Path, metavar="FILE", help="take `alarm`, `regions` and `landmarks` from this config"
    )
    add("--camera", metavar="NAME", help="which of its cameras, if it has several")


def _interval(text: str) -> float:
    try:
        if 0 < (seconds := parse_duration(text, least=0)) <= 24 * 3600:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r}: write up to a day with its unit, such as 30s, 3min or 1h")


def run(args: argparse.Namespace) -> None:
    if args.alarm:
        _replay_alarm(args)
    elif args.interval or args.config or args.camera:
        raise InputError("--interval, --config and --camera need --alarm; add it")
    elif args.detector is not None:
        _score_detector(args)
    elif args.labels or args.classes or args.strengths or args.detector_size:
        raise InputError("--labels, --classes, --strengths and --detector-size need --detector; add it")
    else:
        _score_pairs(args)


def _replay_alarm(args: argparse.Namespace) -> None:
    from unhaze.cli.alarm_report import describe
    from unhaze.runtime.alarm.replay import replay, settings_of
    from unhaze.runtime.dehaze.factory import open_corrector

    if args.detector or args.labels or args.classes or args.strengths or args.detector_size:
        raise InputError("--alarm takes none of a detector's options; run the two apart")
    controls, settings = settings_of(args.config, args.camera)
    with open_corrector(args.model, args.backend, mode=args.mode) as corrector:
        frames = list(replay(args.data, corrector, args.interval, controls, settings))
    if args.json:
        arguments.print_json({"frames": [frame.model_dump() for frame in frames]})
    else:
        print(*describe(frames), sep="\n")


def _score_detector(args: argparse.Namespace) -> None:
    require("supervision", extra="labels", purpose="--detector")
    from unhaze.detection.evaluation import STRENGTHS, evaluate_detector

    with redirect_stdout(sys.stderr):  # A detector may print.
        report = evaluate_detector(
            args.data,
            args.detector,
            labels=args.labels,
            classes=args.classes or (),
            strengths=args.strengths or STRENGTHS,
            short_side=args.detector_size,
            model=args.model,
            backend=args.backend,
            mode=args.mode,
        )
    if args.json:
        arguments.print_json(report.model_dump())
        return
    size = f", at {report.short_side} pixels on the short side" if report.short_side else ""
    print(f"{report.detector} on {_counted(report.pictures, 'picture')} with {report.format} labels{size}")
    for score in filter(None, [*report.classes, report.mean]):
        names = f" ({', '.join(score.names)})" if len(score.names) > 1 else ""
        print(f"\n{score.name}{names}: {score.boxes} labelled, in {_counted(score.pictures, 'picture')}")
        print(f"  {'strength':9}  {'AP50':>5}  {'gain':>6}  95% interval")
        print(f"  untouched  {score.input_ap50:5.1f}")
        for at in score.dehazed:
            interval = "{:+.1f} to {:+.1f}".format(*at.interval) if at.interval else "none"
            print(f"  {at.strength:<9g}  {at.ap50:5.1f}  {round(at.gain, 1) + 0:+6.1f}  {interval}")
        print(f"  {score.conclusion[0].upper()}{score.conclusion[1:]}.")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _score_pairs(args: argparse.Namespace) -> None:
    from unhaze.training.evaluation import evaluate

    result = evaluate(args.data, args.model, backend=args.backend, mode=args.mode)
    if args.json:
        arguments.print_json(result.model_dump())
        return
    rows = [(picture.name, picture.psnr, picture.ssim) for picture in result.pictures]
    rows.append(("mean, untouched", result.input_psnr, result.input_ssim))
    rows.append((f"mean of {len(result.pictures)}, {result.mode} mode", result.psnr, result.ssim))
    print("  PSNR    SSIM")
    for name, psnr, ssim in rows:
        print(f"{psnr:6.2f}  {ssim:6.4f}  {name}")
