"""Arguments and output that several commands share."""

import argparse
import json
from typing import Any, get_args

from unhaze.base.errors import InputError
from unhaze.base.info import Mode, Size, check_strength, parse_size
from unhaze.runtime import backends


def size(text: str) -> Size:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def strength(text: str) -> float:
    try:
        return check_strength(float(text))
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="M", help="a preset (see `unhaze models`) or a .safetensors, .onnx or .engine file"
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=backends.CHOICES, default="auto", help="default: the fastest present"
    )


def add_mode(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mode", choices=get_args(Mode), help="default: what the weights were trained for")


def add_existing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--overwrite", action="store_true", help="replace an output that exists (default: refuse it)")
    add("--skip-existing", action="store_true", help="pass over each input whose output exists")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace even a file that unhaze did not write"
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("archives").add_argument
    add(
        "--jobs", type=positive, metavar="N", help="how many files at a time (default: enough for every core)"
    )
    add("--ray", metavar="ADDRESS", help="spread the files over the Ray cluster at HOST:PORT, or auto")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document and nothing else")


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
