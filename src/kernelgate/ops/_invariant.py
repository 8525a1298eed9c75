"""The batch-invariant operators, for float32, bfloat16 and float16 CUDA tensors.

Batch-invariant means that a row's result has the same bits whatever else is in the batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a` (..., M, K) times `b` (..., K, N), plus `bias` (N,). Leading dimensions broadcast.

    A transposed `b`, such as `weight.T`, is not copied. Differentiable in all three arguments.
    """
    from kernelgate.bundled.matmul.model import matmul as kernel

    result: Tensor = kernel(a, b, bias)
    return result


def log_softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    """As `torch.log_softmax`. The last dimension is the fast one."""
    from kernelgate.bundled.log_softmax.model import normalise

    result: Tensor = normalise(input, dim, dtype, True)
    return result


def softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    """As `torch.softmax`. The last dimension is the fast one."""
    from kernelgate.bundled.log_softmax.model import normalise

    result: Tensor = normalise(input, dim, dtype, False)
    return result


def mean(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """As `torch.mean`."""
    from kernelgate.bundled.mean.model import mean as kernel

    result: Tensor = kernel(input, dim, keepdim, dtype)
    return result
