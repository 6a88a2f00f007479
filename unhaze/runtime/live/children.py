"""Child processes, for libraries that can hang where no thread could stop them."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any


def spawn(module: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """Run a module of this package. Tell it secrets on stdin: anyone can read a command line."""
    checkout = str(Path(__file__).parents[3])
    # A group of its own, since Ctrl-C is for the parent, which ends its children in order. Not a session:
    # Linux gives each as much of a CPU as all the cameras together, and its imports would cost them frames.
    start = f"import os, sys; os.setpgrp(); sys.path[0] = sys.argv[1]; from {module} import main; main()"
    return subprocess.Popen([sys.executable, "-c", start, checkout], stdin=subprocess.PIPE, **streams)


def reap(child: "subprocess.Popen[bytes]", patience: float) -> None:
    """Close the child's stdin, which asks it to end, and kill it if it does not."""
    with suppress(OSError):
        if child.stdin:
            child.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        child.wait(patience)
    child.kill()
    child.wait()
    if child.stdout:
        child.stdout.close()
