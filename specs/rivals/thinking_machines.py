"""The Triton kernels of thinking-machines-lab/batch_invariant_ops, if that is installed."""

from typing import Any

import batch_invariant_ops
from torch import Tensor, nn


class Matmul(nn.Module):
    def forward(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Any:
        return batch_invariant_ops.matmul_persistent(a, b, bias)


class LogSoftmax(nn.Module):
    def forward(self, x: Tensor) -> Any:
        return batch_invariant_ops.log_softmax(x)


class Mean(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Any:
        return batch_invariant_ops.mean_dim(x, self.dim)
