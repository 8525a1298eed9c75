"""Attention whose bits follow only a query and its keys, from the CUDA sources in this folder."""

from typing import Any

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

native = load_kernels(__file__)
_forward, _train, _backward = native.forward.default, native.train.default, native.backward.default


def _like(x: Tensor, dim: int) -> Tensor:
    batch, heads, tokens, _ = x.shape
    if tokens > 1 and x.stride(1) < x.stride(2):
        return x.new_empty(batch, tokens, heads, dim).transpose(1, 2)
    return x.new_empty(batch, heads, tokens, dim)


@torch.library.register_fake(_forward, allow_override=True)
def _forward_shape(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return _like(q, v.shape[3])


@torch.library.register_fake(_train, allow_override=True)
def _train_shapes(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return _like(q, v.shape[3]), q.new_empty(q.shape[:3], dtype=torch.float32)


@torch.library.register_fake(_backward, allow_override=True)
def _backward_shapes(
    grad: Tensor, out: Tensor, log_sums: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any
) -> tuple[Tensor, ...]:
    batch, heads, tokens, _ = q.shape
    scores = log_sums.new_empty(batch if others[-1] else 0, heads, tokens, k.shape[2])
    return *(_like(x, x.shape[3]) for x in (q, k, v)), scores


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        origins: Tensor | None,
        query_offsets: Tensor | None,
        key_offsets: Tensor | None,
        key_lengths: Tensor | None,
        scale: float,
        causal: bool,
        window: int,
    ) -> Any:
        lengths, ctx.options = (query_offsets, key_offsets, key_lengths), (scale, causal, window)
        out, log_sums = _train(q, k, v, mask, origins, *lengths, None, *ctx.options)
        ctx.save_for_backward(out, log_sums, q, k, v, mask, *lengths)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("attention has no second derivative")
        saved, of_mask = ctx.saved_tensors, ctx.needs_input_grad[3]
        *gradients, scores = _backward(grad, *saved, *ctx.options, of_mask)
        mask = saved[5]
        grad_mask = scores.sum_to_size(mask.shape).to(mask.dtype) if of_mask else None
        return *gradients, grad_mask, *[None] * 7


def _with_batch(name: str, x: Tensor, offsets: Tensor | None) -> Tensor:
    """Returns `x` as (batch, heads, tokens, dim). Sequences that lie end to end are one batch."""
    if x.dim() != (4 if offsets is None else 3):
        shape = "(batch, heads, tokens, dim), or (tokens, heads, dim) with offsets"
        raise RuntimeError(f"attention: {name} must have the shape {shape}, not {tuple(x.shape)}")
    return x if offsets is None else x.transpose(0, 1)[None]


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    origins: Tensor | None = None,
    query_offsets: Tensor | None = None,
    key_offsets: Tensor | None = None,
    key_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
) -> Tensor:
    q = _with_batch("q", q, query_offsets)
    k, v = _with_batch("k", k, key_offsets), _with_batch("v", v, key_offsets)
    if window is not None and window < 1:
        raise RuntimeError(f"attention: the window must be positive, not {window}")
    if scale is None:
        scale = max(q.shape[3], 1) ** -0.5
    elif scale <= 0:  # the kernels take the largest product for the top score
        q, scale = (-q, -scale) if scale else (q * 0, 1.0)
    if mask is not None and mask.dim() < 4:
        mask = mask[(None,) * (4 - mask.dim())]
    if mask is not None and mask.shape[-1] == 1:
        mask = mask.expand(*mask.shape[:-1], k.shape[2])
    tensors = q, k, v, mask, origins, query_offsets, key_offsets, key_lengths
    out: Tensor
    if not wants_derivative(q, k, v, mask):
        out = _forward(*tensors, page_table, scale, causal, window or 0)
    elif page_table is None:
        out = _Differentiable.apply(*tensors, scale, causal, window or 0)
    else:
        raise RuntimeError("attention: there is no gradient with a page_table")
    return out if query_offsets is None else out[0].transpose(0, 1)


class ModelNew(nn.Module):
    def __init__(self, causal: bool = True, window: int | None = None) -> None:
        super().__init__()
        self.causal, self.window = causal, window

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        query_offsets: Tensor | None = None,
        key_offsets: Tensor | None = None,
        key_lengths: Tensor | None = None,
        page_table: Tensor | None = None,
    ) -> Tensor:
        layout = query_offsets, key_offsets, key_lengths, page_table
        return attention(q, k, v, mask, self.causal, self.window, None, None, *layout)
