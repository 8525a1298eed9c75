"""Plain PyTorch with the signatures and the habits of six operators of quack 0.6.4.

An argument that no spec passes is accepted and ignored.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def rmsnorm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    residual_dtype: torch.dtype | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    weight_offset: float = 0.0,
) -> Tensor:
    wide = x.float()
    y = wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
    return (y if weight is None else y * (weight.float() + weight_offset)).to(out_dtype or x.dtype)


def softmax(x: Tensor) -> Tensor:
    wide = x.float()
    powers = (wide - wide.detach().amax(-1, keepdim=True)).exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, target: Tensor, scale: Tensor, in_place: bool) -> Tensor:
        lse = x.float().logsumexp(-1)
        ctx.save_for_backward(x, target, scale, lse)
        ctx.in_place = in_place
        return ((lse - x.gather(1, target[:, None])[:, 0]) * scale).where(scale != 0, 0)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        x, target, scale, lse = ctx.saved_tensors
        hit = torch.arange(x.shape[1], device=x.device) == target[:, None]
        dx = ((x.float() - lse[:, None]).exp() - hit.float()) * (grads[0] * scale)[:, None]
        return (x.data if ctx.in_place else torch.empty_like(x)).copy_(dx), None, None, None


_cross_entropy: Callable[..., Tensor] = _CrossEntropy.apply


def cross_entropy(
    x: Tensor,
    target: Tensor,
    lse_partial: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    inplace_backward: bool = False,
) -> Tensor:
    """The loss is float32. With `inplace_backward`, the gradient is stored in `x`."""
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"there is no reduction {reduction}")
    counts = target != ignore_index
    scale = counts.float() if weight is None else counts * weight[target * counts]
    loss = _cross_entropy(x, target * counts, scale, inplace_backward)
    return loss if reduction == "none" else loss.sum() / (scale.sum() if reduction == "mean" else 1)


def topk(x: Tensor, k: int, softmax: bool = False) -> tuple[Tensor, Tensor]:
    """The indices are int32, and of tied values the last comes first."""
    n = x.shape[-1]
    if n & (n - 1) or k & (k - 1):
        raise AssertionError("n and k must be powers of 2")
    indices = x.argsort(stable=True).flip(-1)[:, :k]
    values = x.gather(-1, indices)
    return values.float().softmax(-1).to(x.dtype) if softmax else values, indices.int()


def gemm(
    A: Tensor,
    B: Tensor,
    out: Tensor | None = None,
    bias: Tensor | None = None,
    alpha: float | Tensor = 1.0,
    out_dtype: torch.dtype | None = None,
    out_quant_dim: int = -1,
    out_transposed: bool = False,
    out_per_tensor_scale: Tensor | None = None,
    cu_seqlens_m: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    A_idx: Tensor | None = None,
    batch_idx_permute: Tensor | None = None,
    dynamic_scheduler: bool = False,
    tuned: bool = True,
    rounding_mode: int = 0,
    sr_seed: int = 0,
    concat_layout: tuple[str, ...] | None = None,
    split_k: int = 1,
    split_k_mode: int = 0,
) -> Tensor:
    """Multiplies each group of rows by its own matrix."""
    assert cu_seqlens_m is not None
    rows = A if A_idx is None else A[A_idx]
    group = torch.repeat_interleave(cu_seqlens_m.diff())
    product = alpha * torch.einsum("mk,mkn->mn", rows.float(), B[group].float())
    product = product if bias is None else product + bias[group]
    return product.to(out_dtype or A.dtype) if out is None else out.copy_(product)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    part = x.data[..., : 2 * cos.shape[-1]]
    first, second = (part[..., ::2], part[..., 1::2]) if interleaved else part.chunk(2, -1)
    a, b = first.float(), second.float()
    turned = a * cos - b * sin, a * sin + b * cos
    first.copy_(turned[0])
    second.copy_(turned[1])
    return x


class _Rotary(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, inplace: bool
    ) -> Tensor:
        ctx.back, ctx.inplace = (cos, -sin, interleaved), inplace
        return _rotate(x if inplace else x.clone(), cos, sin, interleaved)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None, None]:
        own = grads[0] if ctx.inplace else grads[0].clone()
        return _rotate(own, *ctx.back), None, None, None, None


_rotary: Callable[..., Tensor] = _Rotary.apply


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """With `inplace`, it overwrites `x` and its backward pass the gradient, unknown to autograd."""
    places = torch.arange(x.shape[1], device=x.device)
    places = places if seqlen_offsets is None else places + seqlen_offsets[:, None]
    tables = (one[places].unsqueeze(-2).float() for one in (cos, sin))
    return _rotary(x, *tables, interleaved, inplace)
