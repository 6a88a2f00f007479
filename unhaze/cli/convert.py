"""`unhaze import`."""

import argparse
import logging
from pathlib import Path
from typing import get_args

from unhaze.base.catalog import read_weights_info
from unhaze.base.documents import validate
from unhaze.base.errors import InputError, require
from unhaze.base.files import check_output, refuse_foreign
from unhaze.base.info import InferenceSettings, Mode
from unhaze.cli import arguments

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="M.safetensors")
    parser.add_argument(
        "--mode", choices=get_args(Mode), default="native", help="what it was trained for (default: native)"
    )
    parser.add_argument(
        "--size",
        "--working-size",
        type=arguments.size,
        metavar="WxH",
        help="the working size for guided mode",
    )
    arguments.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, [args.checkpoint])
    if args.output.suffix.lower() != ".safetensors":
        raise InputError(f"{args.output}: weights are safetensors; end the name in .safetensors")
    usage = validate(InferenceSettings, {"mode": args.mode, "working_size": args.size}, "--size")
    require("torch", extra="torch", purpose="importing a checkpoint")

    from unhaze.model.fourier_rwkv.checkpoint import read_checkpoint
    from unhaze.model.weights import save_weights

    network = read_checkpoint(args.checkpoint)
    if not args.overwrite:
        refuse_foreign(args.output, read_weights_info, "a weights file")
    save_weights(network, usage, args.output)
    config = network.config
    log.info(
        "wrote %s: width %d, depths %s, %s mode", args.output, config["width"], config["depths"], usage.mode
    )
