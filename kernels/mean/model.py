"""The batch-invariant mean and sum, from the CUDA sources in this folder."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

kernels = load_kernels(__file__)
_forward = kernels.forward.default

Dims = int | Sequence[int] | None


@torch.library.register_fake(_forward, allow_override=True)
def _shape(
    x: Tensor, dims: list[int], keepdim: bool, dtype: torch.dtype | None, divide: bool = True
) -> Tensor:
    return x.new_empty(x.sum(dims, keepdim).shape, dtype=dtype)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, dims: list[int], keepdim: bool, dtype: Any, divide: bool
    ) -> Any:
        ctx.shape, ctx.dims, ctx.dtype, ctx.divide = x.shape, dims, x.dtype, divide
        return _forward(x, dims, keepdim, dtype, divide)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rank = len(ctx.shape)
        axes = [i for i in range(rank) if not ctx.dims or i in ctx.dims or i - rank in ctx.dims]
        share = grad / math.prod([ctx.shape[axis] for axis in axes]) if ctx.divide else grad
        with_ones = [1 if axis in axes else size for axis, size in enumerate(ctx.shape)]
        return share.to(ctx.dtype).reshape(with_ones).expand(ctx.shape), None, None, None, None


def reduce(x: Tensor, dim: Dims, keepdim: bool, dtype: torch.dtype | None, divide: bool) -> Tensor:
    """Returns the mean if `divide`, and otherwise the sum."""
    dims = [] if dim is None else list(dim) if isinstance(dim, Sequence) else [dim]
    run = _Differentiable.apply if wants_derivative(x) else _forward
    result: Tensor = run(x, dims, keepdim, dtype, divide)
    return result


class ModelNew(nn.Module):
    def __init__(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        dtype: torch.dtype | None = None,
        divide: bool = True,
    ) -> None:
        super().__init__()
        self.dim, self.keepdim, self.dtype, self.divide = dim, keepdim, dtype, divide

    def forward(self, x: Tensor) -> Tensor:
        return reduce(x, self.dim, self.keepdim, self.dtype, self.divide)
