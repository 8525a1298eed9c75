"""The batch-invariant log_softmax and softmax, from the CUDA sources in this folder."""

from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

kernels = load_kernels(__file__)
_forward = kernels.forward.default
_NARROW = (torch.bfloat16, torch.float16)


@torch.library.register_fake(_forward, allow_override=True)
def _shape(x: Tensor, dim: int, logarithm: bool, widen: bool) -> Tensor:
    return x.new_empty(x.shape, dtype=torch.float32 if widen else x.dtype)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, logarithm: bool, widen: bool) -> Any:
        y = _forward(x, dim, logarithm, widen)
        ctx.save_for_backward(y)
        ctx.dim, ctx.logarithm, ctx.dtype = dim, logarithm, x.dtype
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (y,) = ctx.saved_tensors
        rule = torch._log_softmax_backward_data if ctx.logarithm else torch._softmax_backward_data
        return rule(grad, y, ctx.dim, y.dtype).to(ctx.dtype), None, None, None


def normalise(x: Tensor, dim: int, dtype: torch.dtype | None, logarithm: bool) -> Tensor:
    widen = dtype == torch.float32 and x.dtype in _NARROW
    if dtype is not None and not widen:
        x = x.to(dtype)
    trained = wants_derivative(x)
    y: Tensor = (_Differentiable.apply if trained else _forward)(x, dim, logarithm, widen)
    return y


class ModelNew(nn.Module):
    def __init__(self, logarithm: bool = True, widen: bool = False, dim: int = -1) -> None:
        super().__init__()
        self.logarithm, self.widen, self.dim = logarithm, widen, dim

    def forward(self, x: Tensor) -> Tensor:
        return normalise(x, self.dim, torch.float32 if self.widen else None, self.logarithm)
