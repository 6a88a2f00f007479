"""The errors that a user is meant to read: one line with the thing, the cause and the next step."""

import shlex
import sys
from collections.abc import Callable
from importlib.util import find_spec
from string import Formatter


class UnhazeError(Exception):
    """A failure that is not the input's fault."""

    exit_status = 1


class InputError(UnhazeError, ValueError):
    """A file, setting or argument that cannot be used."""

    exit_status = 2
    template: str | None = None
    fields: dict[str, str]

    @classmethod
    def about(cls, template: str, **fields: object) -> "InputError":
        """One whose message names options, as in `{path}: exists; add {--overwrite}`. `path` is a field."""
        error = cls()
        error.template, error.fields = template, {name: str(value) for name, value in fields.items()}
        error.spell_options(lambda flag: flag)
        return error

    def spell_options(self, spell: Callable[[str], str]) -> None:
        """Have the message call each option as the caller does, such as by a keyword for its flag."""
        if self.template:
            flags = {name: spell(name) for _, name, _, _ in Formatter().parse(self.template) if name}
            self.args = (self.template.format_map(flags | self.fields),)


class DiskFull(UnhazeError):
    """There is no room for an output."""


class Hang(UnhazeError):
    """A thread is stuck in a driver. Only the end of the process frees what it holds."""


def installed(module: str) -> bool:
    """Whether a top-level module could be imported, without importing it."""
    return find_spec(module) is not None


def require(module: str, *, extra: str, purpose: str) -> None:
    """Refuse `purpose` unless `module`, which comes with the given extra, is installed."""
    if not installed(module):
        raise InputError(f"{purpose} needs {module}, which is not installed; {install_advice(extra)}")


def install_advice(*extras: str) -> str:
    """The command that adds extras to this very environment, which under a service is not the reader's."""
    from importlib.metadata import distributions

    # Unless it is named again, pip undoes `cuda12` to take the newest PyTorch.
    on_cuda12 = any(found.version.startswith("12.") for found in distributions(name="cuda-bindings"))
    if on_cuda12 and not any(extra.startswith(("cuda", "tensorrt")) for extra in extras):
        extras = ("cuda12", *extras)
    command = shlex.join([sys.executable, "-m", "pip", "install", f".[{','.join(extras)}]"])
    return f"run `{command}` in the unhaze checkout"
