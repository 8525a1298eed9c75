"""The batch-invariant log_softmax and softmax, from the CUDA sources in this folder."""

from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

_forward = load_kernels(__file__).forward.default
_NARROW = (torch.bfloat16, torch.float16)


@torch.library.register_fake(_forward, allow_override=True)
def _shape(x: Tensor, axis: int, logarithm: bool, widen: bool) -> Tensor:
    return x.new_empty(x.shape, dtype=torch.float32 if widen else x.dtype)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, axis: int, logarithm: bool, widen: bool) -> Any:
        y = _forward(x, axis, logarithm, widen)
        ctx.save_for_backward(y)
        ctx.axis, ctx.logarithm, ctx.dtype = axis, logarithm, x.dtype
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (y,) = ctx.saved_tensors
        rule = torch._log_softmax_backward_data if ctx.logarithm else torch._softmax_backward_data
        return rule(grad, y, ctx.axis, y.dtype).to(ctx.dtype), None, None, None


def normalise(x: Tensor, dim: int, dtype: torch.dtype | None, logarithm: bool) -> Tensor:
    rank = max(x.dim(), 1)  # a scalar answers to 0 and -1
    if not -rank <= dim < rank:
        raise IndexError(f"softmax: dim {dim} is out of range for {x.dim()} dimensions")
    axis = dim % rank
    widen = dtype == torch.float32 and x.dtype in _NARROW and axis == rank - 1
    if dtype is not None and not widen:
        x = x.to(dtype)
    trained = wants_derivative(x)
    y: Tensor = (_Differentiable.apply if trained else _forward)(x, axis, logarithm, widen)
    return y


class ModelNew(nn.Module):
    def __init__(self, logarithm: bool = True, widen: bool = False, dim: int = -1) -> None:
        super().__init__()
        self.logarithm, self.widen, self.dim = logarithm, widen, dim

    def forward(self, x: Tensor) -> Tensor:
        return normalise(x, self.dim, torch.float32 if self.widen else None, self.logarithm)
