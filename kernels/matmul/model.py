"""The batch-invariant matrix product, from the CUDA sources in this folder."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

kernels = load_kernels(__file__)
# (a, b, bias, scale, widen), for two matrices or two batches of them. It has no gradient.
product = kernels.forward.default
_grouped = kernels.grouped.default


@torch.library.register_fake(product, allow_override=True)
def _shape(a: Tensor, b: Tensor, bias: Tensor | None, scale: float, widen: bool = False) -> Tensor:
    return a.new_empty(*a.shape[:-1], b.shape[-1], dtype=torch.float32 if widen else a.dtype)


@torch.library.register_fake(_grouped, allow_override=True)
def _grouped_shape(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    groups = ends.shape if b.dim() == 2 else ()
    return a.new_empty(*groups, a.shape[0], b.shape[-1])


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Any:
        ctx.save_for_backward(a, b)
        return product(a, b, bias, 1.0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        of_a, of_b, of_bias = ctx.needs_input_grad
        return (
            _multiply(grad, b.mT, None) if of_a else None,
            _multiply(a.mT, grad, None) if of_b else None,
            grad.flatten(0, -2).sum(0) if of_bias else None,
        )


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    if wants_derivative(a, b, bias):
        result: Tensor = _Differentiable.apply(a, b, bias)
    else:
        result = product(a, b, bias, 1.0)
    return result


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    if a.dim() < 2 or b.dim() < 2:
        raise RuntimeError(
            "matmul: a and b must have the shapes (..., M, K) and (..., K, N), "
            f"not {tuple(a.shape)} and {tuple(b.shape)}"
        )
    if a.dim() <= 3 and a.shape[:-2] == b.shape[:-2]:
        return _multiply(a, b, bias)
    if b.dim() == 2:
        return _multiply(a.flatten(0, -2), b, bias).view(*a.shape[:-1], b.shape[1])
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.expand(*batch, -1, -1).reshape(math.prod(batch), *x.shape[-2:]) for x in (a, b))
    return _multiply(a, b, bias).view(*batch, a.shape[1], b.shape[2])


class _DifferentiableGroups(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, ends: Tensor) -> Any:
        ctx.save_for_backward(a, b, ends)
        return _grouped(a, b, ends)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b, ends = ctx.saved_tensors
        of_a = of_b = None
        if ctx.needs_input_grad[0] and b.dim() == 3:
            of_a = grouped_matmul(grad, b.mT, ends)
        elif ctx.needs_input_grad[0]:
            of_a = grouped_matmul(b, grad.mT, ends).T
        if ctx.needs_input_grad[1]:
            of_b = grouped_matmul(a.T, grad, ends)
        return of_a, of_b, None


def grouped_matmul(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    run = _DifferentiableGroups.apply if wants_derivative(a, b) else _grouped
    result: Tensor = run(a, b, ends)
    return result


class ModelNew(nn.Module):
    def forward(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        return matmul(a, b, bias)


class GroupedModelNew(nn.Module):
    def forward(self, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
        return grouped_matmul(a, b, ends)
