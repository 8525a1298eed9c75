"""Reparameterised draws from a Gaussian mixture, from the CUDA sources in this folder."""

from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

native = load_kernels(__file__)
_forward, _backward = native.forward.default, native.backward.default


@torch.library.register_fake(_forward, allow_override=True)
def _forward_shapes(
    mu: Tensor, log_var: Tensor, logits: Tensor | None, seed: Tensor, training: bool
) -> tuple[Tensor, ...]:
    rows, components, cols = mu.shape
    kept = rows if training else 0
    chosen, shares = mu.new_empty(kept, dtype=torch.int64), mu.new_empty(kept, components)
    return mu.new_empty(rows, cols), mu.new_empty(rows), chosen, shares


@torch.library.register_fake(_backward, allow_override=True)
def _backward_shapes(
    grad_z: Tensor, grad_log_q: Tensor, mu: Tensor, log_var: Tensor, logits: Tensor | None, *_: Any
) -> tuple[Tensor, ...]:
    grad_logits = mu.new_empty(0 if logits is None else mu.shape[1])
    return mu.new_empty(mu.shape), mu.new_empty(mu.shape), grad_logits


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mu: Tensor, log_var: Tensor, logits: Tensor | None, seed: Tensor) -> Any:
        z, log_q, chosen, shares = _forward(mu, log_var, logits, seed, True)
        ctx.save_for_backward(mu, log_var, logits, z, chosen, shares)
        return z, log_q

    @staticmethod
    def backward(ctx: Any, grad_z: Tensor, grad_log_q: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("mixture_reparam has no second derivative")
        grad_mu, grad_log_var, grad_logits = _backward(grad_z, grad_log_q, *ctx.saved_tensors)
        return grad_mu, grad_log_var, grad_logits if ctx.needs_input_grad[2] else None, None


def mixture_reparam(mu: Tensor, log_var: Tensor, logits: Tensor | None) -> tuple[Tensor, Tensor]:
    if mu.dim() not in (2, 3) or mu.shape != log_var.shape:
        raise RuntimeError(
            "mixture_reparam: mu and log_var must have the same shape, (B, K, D) or (B, D), "
            f"not {tuple(mu.shape)} and {tuple(log_var.shape)}"
        )
    if mu.dim() == 2:
        mu, log_var, logits = mu.unsqueeze(1), log_var.unsqueeze(1), None
    # PyTorch's own generator makes the seed, on the device: that is what follows manual_seed,
    # and what a CUDA graph draws again on each replay.
    seed = torch.randint(1 << 62, (1,), device=mu.device)
    if wants_derivative(mu, log_var, logits):
        z, log_q = _Differentiable.apply(mu, log_var, logits, seed)
    else:
        z, log_q, _, _ = _forward(mu, log_var, logits, seed, False)
    return z, log_q


class ModelNew(nn.Module):
    def __init__(self, latent_dim: int, num_components: int = 1) -> None:
        super().__init__()
        self.latent_dim = latent_dim
        self.logits = nn.Parameter(torch.zeros(num_components)) if num_components > 1 else None

    def forward(self, mu: Tensor, log_var: Tensor) -> tuple[Tensor, Tensor]:
        if mu.shape[-1:] != (self.latent_dim,):
            raise RuntimeError(
                f"mixture_reparam: the shape of mu must end in {self.latent_dim}, "
                f"not be {tuple(mu.shape)}"
            )
        return mixture_reparam(mu, log_var, self.logits)
