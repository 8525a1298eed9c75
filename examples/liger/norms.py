"""References for Liger-Kernel's normalisations."""

import torch
from torch import Tensor


def rms_norm(
    x: Tensor, weight: Tensor | None, eps: float, offset: float = 0, casting_mode: str = "llama"
) -> Tensor:
    """Llama rounds to the input's dtype before it applies the weight, and Gemma afterwards."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    y = wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
    if casting_mode == "llama":
        y = y.to(x.dtype)
    return (y if weight is None else y * (offset + weight.to(y.dtype))).to(x.dtype)


def fused_add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, offset: float, casting_mode: str
) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight, eps, offset, casting_mode), total


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps)


def group_norm(
    x: Tensor, weight: Tensor, bias: Tensor, num_channels: int, num_groups: int, eps: float
) -> Tensor:
    return torch.nn.functional.group_norm(x, num_groups, weight, bias, eps)
