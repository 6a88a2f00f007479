"""Calls the CUDA runtime through cuda-python. Everything runs on the first visible GPU."""

import ctypes
from importlib import import_module
from pathlib import Path
from typing import Any

from unhaze.base.errors import UnhazeError, install_advice

# The versions of CUDA that have extras in pyproject.toml.
MAJORS = (12, 13)
JETSON_RELEASE = Path("/etc/nv_tegra_release")
PCI_DEVICES = Path("/sys/bus/pci/devices")
# A PCI vendor, and the start of a PCI class.
_NVIDIA, _DISPLAY = "0x10de", "0x03"


class GpuError(UnhazeError):
    """The GPU or its driver failed. Only a new process is sure to recover."""

    def __init__(self, cause: str, remedy: str = "check `unhaze doctor`, then start again") -> None:
        super().__init__(f"the GPU failed ({cause}); {remedy}")


def runtime() -> Any:
    """The bindings, for their constants."""
    return import_module("cuda.bindings.runtime")


def call(name: str, *arguments: object) -> Any:
    """Call the function `name`, and return its result if it has one."""
    status, *results = getattr(runtime(), name)(*arguments)
    if status != runtime().cudaError_t.cudaSuccess:
        raise GpuError(f"{name}: {status.name}")
    return results[0] if results else None


def has_nvidia_driver() -> bool:
    """Far quicker than asking PyTorch, which takes seconds to import."""
    return _driver() is not None


def has_nvidia_gpu() -> bool:
    """Whether or not it can be used: it may lack a driver, or not have been passed into a container."""
    cards = (
        ((device / "vendor").read_text(), (device / "class").read_text()) for device in PCI_DEVICES.glob("*")
    )
    return (
        has_nvidia_driver()
        or is_jetson()
        or any(vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY) for vendor, kind in cards)
    )


def is_jetson() -> bool:
    return JETSON_RELEASE.exists()


def driver_major() -> int | None:
    """The newest major version of CUDA that the driver runs, if there is a driver."""
    if not (driver := _driver()):
        return None
    driver.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    return version.value // 1000


def driver_fault() -> str | None:
    """What keeps the driver itself from a GPU and how to mend it, or None if nothing does."""
    if not (driver := _driver()):
        return "there is no NVIDIA driver; install one, or give the container the GPU with `--runtime nvidia`"
    if status := driver.cuInit(0):
        return (
            f"the NVIDIA driver finds no GPU (error {status}); check that `nvidia-smi` shows one, that "
            "CUDA_VISIBLE_DEVICES does not hide it, and that this user is in the groups video and render"
        )
    if (major := driver_major() or 0) < min(MAJORS):
        return f"the NVIDIA driver is for CUDA {major}; install one for CUDA {min(MAJORS)} or newer"
    return None


def wanted_major() -> int:
    """The newest CUDA that both we and the driver have. It names the extras to install."""
    return max((major for major in MAJORS if major <= (driver_major() or 0)), default=max(MAJORS))


def why_no_gpu() -> str | None:
    """What keeps us from using a GPU and how to mend it, or None if nothing does."""
    try:
        status, _ = runtime().cudaGetDeviceCount()
        if status == runtime().cudaError_t.cudaSuccess:
            return None
        cause = f"CUDA does not start ({status.name})"
        if (major := runtime().CUDART_VERSION // 1000) > wanted_major():
            cause = f"cuda-bindings {major} is too new for the driver, which is for CUDA {driver_major()}"
    except ImportError:
        cause = "cuda-bindings is not installed"
    except RuntimeError as error:  # how the CUDA 12 bindings say that a library is missing
        cause = f"CUDA does not start ({error})"
    return driver_fault() or f"{cause}; {install_advice(f'cuda{wanted_major()}')}"


def capability() -> tuple[int, int]:
    gpu = call("cudaGetDeviceProperties", 0)
    return gpu.major, gpu.minor


def gpu_name() -> str:
    """Such as `Orin (sm_87, 8 SMs)`. Every Orin module has one name, so the count tells them apart."""
    gpu = call("cudaGetDeviceProperties", 0)
    name = gpu.name.partition(b"\0")[0].decode()
    return f"{name} (sm_{gpu.major}{gpu.minor}, {gpu.multiProcessorCount} SMs)"


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
