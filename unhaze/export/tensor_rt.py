"""Finds TensorRT or TensorRT-RTX, whose Python interfaces are alike, and our plugins for it."""

import ctypes
import hashlib
import logging
from collections import deque
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from unhaze import kernels
from unhaze.base.errors import InputError, UnhazeError, install_advice, installed
from unhaze.export.manifest import Target
from unhaze.kernels import cuda

log = logging.getLogger(__name__)

# In order of preference.
PRODUCTS = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
OLDEST_TENSORRT = (10, 3)
OLDEST_RTX = (1, 7)
# TensorRT-RTX has the plugin interfaces of this major version of TensorRT.
RTX_PLUGIN_MAJOR = 11
# Gives TensorRT-RTX's parser a name that its wheel lacks; see plugins/tensorrt/CMakeLists.txt.
RTX_ALIAS = "libunhaze_rtx_alias.so"
# Below 12.0, the compute capabilities that a TensorRT-RTX engine is built for by default.
RTX_CAPABILITIES = {(8, 0), (8, 6), (8, 9)}


class TensorRt:
    """One installed TensorRT. `api` is its Python module."""

    def __init__(self, api: Any, product: str) -> None:
        self.api = api
        self.product = product
        self.version: str = api.__version__
        self.is_rtx = product == PRODUCTS["tensorrt_rtx"]
        self._major, self._minor = map(int, self.version.split(".")[:2])
        if self.is_tensorrt_before(OLDEST_TENSORRT):
            raise InputError(f"{self} is too old; install 10.3 or newer (JetPack 6.1 or newer)")
        if self.is_rtx and (self._major, self._minor) < OLDEST_RTX:
            raise InputError(f"{self} is too old; install 1.7 or newer")
        self._plugin_major = RTX_PLUGIN_MAJOR if self.is_rtx else self._major
        self._errors: deque[str] = deque(maxlen=3)
        self.logger = _make_logger(api, self._errors)

    def __str__(self) -> str:
        return f"{self.product} {self.version}"

    def is_tensorrt_before(self, release: tuple[int, int]) -> bool:
        return not self.is_rtx and (self._major, self._minor) < release

    def take_errors(self) -> str:
        """The last few errors that TensorRT has logged since this was last called."""
        errors = " ".join(" | ".join(self._errors).split())
        self._errors.clear()
        return errors or "it gave no reason"

    def start(self, factory: Callable[[Any], Any]) -> Any:
        """A new `api.Builder` or `api.Runtime`. This is where TensorRT first meets the driver."""
        self.take_errors()
        try:
            return factory(self.logger)
        except TypeError:  # how the bindings say that TensorRT returned null
            raise UnhazeError(
                f"{self} cannot start ({self.take_errors()}); free some GPU memory, or install the TensorRT "
                "for the CUDA version that `nvidia-smi` shows"
            ) from None

    def plugin_library(self) -> Path | None:
        """Our plugins for this major version, if they were built."""
        folder = kernels.find_folder()
        if folder is None:
            return None
        path = folder / "lib" / f"libunhaze_tensorrt{self._plugin_major}.so"
        return path if path.is_file() else None

    def load_plugins(self) -> Path:
        """Load our plugins, which register themselves, and return their file."""
        path = self.plugin_library()
        if path is None:
            raise InputError(
                f"unhaze was installed without plugins for {self}; install it again with nvcc and "
                f"the headers of TensorRT {self._plugin_major} (docs/tensorrt.md), "
                "or build with `--lowering portable`"
            )
        try:
            if self.is_rtx:
                ctypes.CDLL(str(path.with_name(RTX_ALIAS)))
            ctypes.CDLL(str(path))
        except OSError as error:
            raise UnhazeError(f"{error}; install unhaze again on this machine") from None
        return path

    def why_cannot_run(self) -> str | None:
        """What keeps engines from running here and how to mend it, or None if nothing does."""
        if (reason := cuda.why_no_gpu()) or not self.is_rtx:
            return reason
        if cuda.capability() in RTX_CAPABILITIES or cuda.capability() >= (12, 0):
            return None
        return f"{self} engines do not run on {cuda.gpu_name()}; install TensorRT instead"

    def check_can_run(self) -> None:
        if reason := self.why_cannot_run():
            raise InputError(f"the tensorrt backend cannot run: {reason}")

    def prepare(self, *, plugins: bool) -> Target:
        """Get ready to build or run engines, and say what they are tied to here."""
        library = self.load_plugins() if plugins else None
        # TensorRT-RTX compiles for the GPU when it loads an engine, not when it builds one.
        if not self.is_rtx and (reason := cuda.why_no_gpu()):
            raise InputError(f"{self} needs the GPU that an engine is for, but {reason}")
        return Target(
            product=self.product,
            version=self.version,
            gpu=None if self.is_rtx else cuda.gpu_name(),
            plugins_hash=hashlib.sha256(library.read_bytes()).hexdigest() if library else None,
        )


def is_installed() -> bool:
    return any(map(installed, PRODUCTS))


@cache
def load_tensorrt() -> TensorRt:
    """The best TensorRT installed. There is one a process, because TensorRT keeps its first logger."""
    module = next(filter(installed, PRODUCTS), None)
    if module is None:
        raise InputError(f"engines need TensorRT, which is not installed; {_advice()}")
    try:
        return TensorRt(import_module(module), PRODUCTS[module])
    except (ImportError, OSError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{PRODUCTS[module]} does not load ({cause}); {_advice(cause)}") from None


def _advice(cause: str = "") -> str:
    """How to get a TensorRT that works on this machine, given any error from importing one."""
    if "libnvdla_compiler" in cause:  # JetPack 6's TensorRT links it, but does not bring it
        return "run `sudo apt install nvidia-l4t-dla-compiler` on the Jetson itself, not in a container"
    if "libcuda.so" in cause and (fault := cuda.driver_fault()):
        return fault
    if cuda.is_jetson():  # PyPI's TensorRT does not run there, and would hide JetPack's
        return "run `sudo apt install nvidia-jetpack`, and make the environment as docs/jetson.md says"
    return install_advice(f"tensorrt-cu{cuda.wanted_major()}" if cuda.has_nvidia_gpu() else "tensorrt-rtx")


def _make_logger(api: Any, errors: deque[str]) -> Any:
    """Keeps TensorRT's messages off the terminal, and its errors for our own one line."""

    class Logger(api.ILogger):
        def __init__(self) -> None:
            api.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if int(severity) <= int(api.ILogger.Severity.ERROR):
                errors.append(message)

    return Logger()
