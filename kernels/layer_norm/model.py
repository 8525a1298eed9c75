"""The batch-invariant layer norm and RMS norm, from the CUDA sources in this folder."""

from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

kernels = load_kernels(__file__)
_layer_norm, _rms_norm = kernels.layer_norm.default, kernels.rms_norm.default
_result_alone = kernels.result_alone.default


def _one_for_each_row(x: Tensor, shape: list[int]) -> Tensor:
    return x.new_empty(*x.shape[: -len(shape)], *[1] * len(shape), dtype=torch.float32)


@torch.library.register_fake(_layer_norm, allow_override=True)
def _layer_norm_shapes(x: Tensor, shape: list[int], *_: Any) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape), _one_for_each_row(x, shape), _one_for_each_row(x, shape)


@torch.library.register_fake(_rms_norm, allow_override=True)
def _rms_norm_shapes(x: Tensor, shape: list[int], *_: Any) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape), _one_for_each_row(x, shape)


@torch.library.register_fake(_result_alone, allow_override=True)
def _result_shape(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
        y, mean, rstd = _layer_norm(x, x.shape[-1:], weight, bias, eps)
        ctx.save_for_backward(x, mean, rstd, weight, bias)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *others = ctx.saved_tensors
        rule = torch.ops.aten.native_layer_norm_backward
        return *rule(grad.contiguous(), x, x.shape[-1:], *others, ctx.needs_input_grad[:3]), None


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, eps: float | None) -> Any:
        y, rstd = _rms_norm(x, x.shape[-1:], weight, eps)
        ctx.save_for_backward(x, rstd, weight)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("rms_norm has no second derivative")
        x, *others = ctx.saved_tensors
        rule = torch.ops.aten._fused_rms_norm_backward
        return *rule(grad.contiguous(), x, x.shape[-1:], *others, ctx.needs_input_grad[:2]), None


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    if wants_derivative(x, weight, bias):
        y: Tensor = _LayerNorm.apply(x, weight, bias, eps)
    else:
        y = _result_alone(x, x.shape[-1:], weight, bias, eps, True)
    return y


def rms_norm(x: Tensor, weight: Tensor | None, eps: float | None) -> Tensor:
    if wants_derivative(x, weight):
        y: Tensor = _RmsNorm.apply(x, weight, eps)
    else:
        y = _result_alone(x, x.shape[-1:], weight, None, eps, False)
    return y


class ModelNew(nn.Module):
    """A layer norm or, if it is not `centred`, an RMS norm."""

    def __init__(self, width: int, centred: bool = True, eps: float = 1e-5) -> None:
        super().__init__()
        self.centred, self.eps = centred, eps
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width)) if centred else None

    def forward(self, x: Tensor) -> Tensor:
        if self.centred:
            return layer_norm(x, self.weight, self.bias, self.eps)
        return rms_norm(x, self.weight, self.eps)
