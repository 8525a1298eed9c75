"""References for the layers around attention: norms, rotary embedding and short convolution."""

import torch
from fla_packed import widened
from torch import Tensor


def l2norm(x: Tensor, eps: float) -> Tensor:
    wide = widened(x)
    return (wide * (wide.square().sum(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def rms_norm_gated(
    x: Tensor, g: Tensor, weight: Tensor, bias: Tensor | None, activation: str, eps: float
) -> Tensor:
    wide, g = widened(x), widened(g)
    y = wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    y = y if bias is None else y + bias
    return (y * (g.sigmoid() if activation == "sigmoid" else g * g.sigmoid())).to(x.dtype)


def rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
    seqlen_offsets: Tensor | int,
    cu_seqlens: Tensor,
) -> Tensor:
    """Turns pairs of channels by the angles of the token's position in its own sequence."""
    token = torch.arange(x.size(1), device=x.device)
    sequence = (token[:, None] >= cu_seqlens[1:]).sum(1)
    position = token + (seqlen_offsets - cu_seqlens[:-1])[sequence]
    cos, sin, turned = cos[position, None], sin[position, None], 2 * cos.size(1)
    axis, pairs = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    a, b = widened(x[..., :turned]).unflatten(-1, pairs).unbind(axis)
    y = torch.stack([a * cos - b * sin, a * sin + b * cos], axis).flatten(-2)
    return torch.cat([y.to(x.dtype), x[..., turned:]], -1)


def conv_update(
    x: Tensor,
    cache: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
) -> tuple[Tensor, Tensor]:
    """Moves one new token into each sequence's window, and convolves that window."""
    cache.copy_(torch.cat([cache[..., 1:], x.reshape(*cache.shape[:2], 1)], -1))
    y = (widened(cache) * weight).sum(-1).view(x.shape)
    y = y if bias is None else y + bias
    y = y * y.sigmoid() if activation else y
    return (y if residual is None else y + residual).to(x.dtype), cache
