"""The batch-invariant mean, from the CUDA sources in this folder."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

_forward = load_kernels(__file__).forward.default
_NARROW = (torch.bfloat16, torch.float16)

Dims = int | Sequence[int] | None


@torch.library.register_fake(_forward, allow_override=True)
def _shape(x: Tensor, first: int, end: int, divisor: int, dtype: torch.dtype) -> Tensor:
    return x.new_empty(x.shape[:first] + x.shape[end:], dtype=dtype)


def _reduce(x: Tensor, axes: list[int], dtype: torch.dtype) -> Tensor:
    """Neighbouring axes are summed as one. The last run of them goes first, in float32."""
    count = math.prod([x.shape[axis] for axis in axes])
    first, end = (axes[-1], axes[-1] + 1) if axes else (0, 0)
    for axis in axes[-2::-1]:
        if axis < first - 1:
            x, end = _forward(x, first, end, 1, torch.float32), axis + 1
        first = axis
    result: Tensor = _forward(x, first, end, count, dtype)
    return result


def _with_ones(shape: Sequence[int], axes: list[int]) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(shape)]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, axes: list[int], dtype: torch.dtype) -> Tensor:
        ctx.shape, ctx.axes, ctx.dtype = x.shape, axes, x.dtype
        return _reduce(x, axes, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        share = (grad / math.prod([ctx.shape[axis] for axis in ctx.axes])).to(ctx.dtype)
        return share.reshape(_with_ones(ctx.shape, ctx.axes)).expand(ctx.shape), None, None


def _axes(dim: Dims, rank: int) -> list[int]:
    """As in PyTorch, no dimension means all of them, and a scalar answers to 0 and -1."""
    named = () if dim is None else dim if isinstance(dim, Sequence) else (dim,)
    limit = max(rank, 1)
    for one in named:
        if not -limit <= one < limit:
            raise IndexError(f"mean: dim {one} is out of range for {rank} dimensions")
    axes = sorted({one % limit for one in named})
    if len(axes) < len(named):
        raise RuntimeError(f"mean: dim names a dimension twice: {list(named)}")
    return axes if axes and rank else list(range(rank))


def mean(x: Tensor, dim: Dims, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    axes = _axes(dim, x.dim())
    if dtype is not None and not (dtype == torch.float32 and x.dtype in _NARROW):
        x = x.to(dtype)
    trained = wants_derivative(x)
    result: Tensor = (_Differentiable.apply if trained else _reduce)(x, axes, dtype or x.dtype)
    return result.view(_with_ones(x.shape, axes)) if keepdim else result


class ModelNew(nn.Module):
    def __init__(
        self, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.dim, self.keepdim, self.dtype = dim, keepdim, dtype

    def forward(self, x: Tensor) -> Tensor:
        return mean(x, self.dim, self.keepdim, self.dtype)
