"""Which modules the fused kernels replace, in PyTorch and in ONNX graphs alike. Needs no PyTorch."""

from unhaze.kernels.packing import BLOCK

# By the bytes of an element. Each tile of pixels reads all the weights, which at 192 channels is about as
# much traffic as fusing saves. FP32 gets no tensor cores from us, so a library's GEMM wins far sooner.
MAX_WIDTHS = {2: 192, 4: 48}
# On so few, a node on a CPU is done before a second thread would have woken.
FEW_CELLS = 32 * 32


def worth_fusing(width: int, element_bytes: int) -> bool:
    return width % BLOCK == 0 and width <= MAX_WIDTHS[element_bytes]
