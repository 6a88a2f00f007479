"""The command line. Each command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import atexit
import errno
import gc
import io
import logging
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import unhaze
from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.redaction import hide_arguments
from unhaze.cli.standard_streams import Messages, reopen_closed

# Name: (module, summary). A module is imported only when its command is the one asked for.
COMMANDS = {
    "stream": ("stream", "dehaze video files and live cameras"),
    "image": ("image", "dehaze stills"),
    "build": ("build", "make an ONNX graph or a TensorRT engine"),
    "compare": ("compare", "check a graph or an engine against PyTorch"),
    "eval": ("evaluate", "score models on real fog, on pairs or by a detector, or replay the fog alarm"),
    "train": ("train", "train or fine-tune a network"),
    "import": ("convert", "convert a checkpoint of the Fourier-RWKV authors"),
    "gstreamer": ("gstreamer", "print the variables that put the element on GStreamer's plugin path"),
    "models": ("models", "list the presets"),
    "bench": ("bench", "time this machine"),
    "doctor": ("doctor", "say what is installed and what is missing"),
}

# Python's last garbage collections, over all that the libraries loaded, would be a fifth of a short job.
atexit.register(gc.freeze)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _Version(argparse.Action):
    """argparse's own would look the version up at every start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print(parser.prog, unhaze.__version__)
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if argv is None and sys.getfilesystemencoding() == "ascii":
        # No other name could be opened or printed. Python fixes its encoding as it starts.
        python = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, python, os.environ | {"PYTHONUTF8": "1"})
    hide_arguments()
    if argv is not None:
        with redirect_stderr(Messages(sys.stderr, argv)):
            return _run(argv)
    # From NumPy's import, a thread on each core waits for work by spinning: for 2²⁰ cycles then, not 0.1 s.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    reopen_closed()
    sys.stderr = Messages(sys.stderr, argv := sys.argv[1:])  # for good, so that it takes a last traceback too
    status = _run(argv)
    if argv[:1] == ["stream"] and any(thread.daemon for thread in threading.enumerate()):
        # A reader still waits inside FFmpeg, and would crash by calling back into a Python that has ended.
        sys.stdout.flush()
        os._exit(status)
    return status


def _run(argv: Sequence[str]) -> int:
    parser = _Parser(prog="unhaze", description="Remove haze and fog from video and stills.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] == name:
            module = import_module(f"unhaze.cli.{module_name}")
            module.add_arguments(command)
            for action in command._actions:
                action.type = action.type or (str.lower if action.choices else None)
                action.type = _path if action.type is Path else action.type
            command.set_defaults(run=module.run)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be UTF-8
    log = logging.getLogger("unhaze")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("unhaze: %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        args = parser.parse_args(argv)
        return args.run(args) or 0
    except (UnhazeError, OSError, UnicodeEncodeError) as error:
        failure = error if isinstance(error, UnhazeError) else _explained(error)
        log.error("%s", " ".join(str(failure).splitlines()))
        return failure.exit_status
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)


def _path(text: str) -> Path:
    from unhaze.base.files import check_not_url

    try:
        check_not_url(path := Path(text))
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return path


def _explained(error: OSError | UnicodeEncodeError) -> UnhazeError:
    if isinstance(error, UnicodeEncodeError):
        return InputError(f"a name cannot be written in {error.encoding}; change it, or set LC_ALL=C.UTF-8")
    if error.filename and error.errno in (errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP):
        return InputError(f"{error.filename}: {error.strerror}; check the path and its permissions")
    return UnhazeError(str(error))
