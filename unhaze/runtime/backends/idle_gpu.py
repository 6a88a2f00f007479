"""Says why a machine that has an NVIDIA GPU is running the network on its CPU."""

from unhaze.base.errors import UnhazeError, install_advice
from unhaze.export.tensor_rt import load_tensorrt
from unhaze.kernels import cuda


def why_gpu_is_idle(asked: str, opened: str) -> str:
    """The cause and its cure, given the names of the backend that was asked for and the one that runs."""
    if fault := cuda.driver_fault():
        return fault
    if opened == "torch":
        return _why_not_torch()
    if asked != "auto":
        return f"the backend {asked} was asked for; use `--backend auto`"
    try:
        load_tensorrt().check_can_run()
    except UnhazeError as error:
        return str(error)
    return "TensorRT failed, as said above; run `unhaze doctor --self-test`"


def _why_not_torch() -> str:
    import torch

    cause = f"PyTorch {torch.__version__} cannot use it"
    if cuda.is_jetson():
        return f"{cause}; install NVIDIA's PyTorch for this JetPack, or use `--backend tensorrt`"
    return f"{cause}; uninstall torch, then {install_advice(f'cuda{cuda.wanted_major()}', 'torch')}"
