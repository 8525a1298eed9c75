"""The Dirichlet-multinomial log-likelihood, from the CUDA sources in this folder."""

from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

native = load_kernels(__file__)
_forward, _backward = native.forward.default, native.backward.default


@torch.library.register_fake(_forward, allow_override=True)
def _forward_shapes(counts: Tensor, log_alpha: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    rows = counts.shape[0]
    return counts.new_empty(rows), counts.new_empty(rows if training else 0, 2, dtype=torch.float64)


@torch.library.register_fake(_backward, allow_override=True)
def _backward_shapes(
    grad: Tensor, counts: Tensor, log_alpha: Tensor, totals: Tensor, for_counts: bool
) -> tuple[Tensor, Tensor]:
    rows, cols = counts.shape
    return counts.new_empty(rows if for_counts else 0, cols), counts.new_empty(cols)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, counts: Tensor, log_alpha: Tensor) -> Any:
        out, totals = _forward(counts, log_alpha, True)
        ctx.save_for_backward(counts, log_alpha, totals)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        if torch.is_grad_enabled():
            raise RuntimeError("dirichlet_multinomial has no second derivative")
        for_counts = ctx.needs_input_grad[0]
        grad_counts, grad_log_alpha = _backward(grad, *ctx.saved_tensors, for_counts)
        return grad_counts if for_counts else None, grad_log_alpha


def dirichlet_multinomial(counts: Tensor, log_alpha: Tensor) -> Tensor:
    out: Tensor
    if wants_derivative(counts, log_alpha):
        out = _Differentiable.apply(counts, log_alpha)
    else:
        out, _ = _forward(counts, log_alpha, False)
    return out


class ModelNew(nn.Module):
    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.zeros(vocab_size))

    def forward(self, counts: Tensor) -> Tensor:
        return dirichlet_multinomial(counts, self.log_alpha)
