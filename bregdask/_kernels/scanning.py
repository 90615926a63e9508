"""The choice between the CPU and the GPU for one pair of blocks."""

from contextlib import AbstractContextManager, nullcontext

from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Euclidean, Metric
from bregdask._kernels.screens.choice import WIDEST_INT8, gpu_requested
from bregdask._kernels.screens.cpu import CpuScan
from bregdask._kernels.screens.cuda import gpu_scan
from bregdask._kernels.screens.scan import Scan


def runs_on_gpu(metric: Metric, width: int) -> bool:
    """Only the squared distance does: a GPU's logarithms would differ in their last bits."""
    return gpu_requested() and isinstance(metric, Euclidean) and width <= WIDEST_INT8


def open_scan(metric: Metric, a: Block, b: Block | None) -> AbstractContextManager[Scan]:
    """The scan of the queries `a` against the gallery `b`, or without `b` against themselves."""
    if runs_on_gpu(metric, a.vectors.shape[1]):
        return gpu_scan(a, b)
    return nullcontext(CpuScan(metric, a, b))
