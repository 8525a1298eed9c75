"""Routes `scaled_dot_product_attention` to `attention` in batch-invariant mode.

The route is above autograd, because PyTorch's own operator only chooses among other operators.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.backends import cuda

from kernelgate.ops._attention import attention

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_PLAIN_TYPES = {Tensor, torch.nn.Parameter, type(None)}
_ORIGINS = "_kernelgate_origins"

# The mask function of `transformers`, while a wrapper stands in for it.
_their_mask: Callable[..., Tensor | None] | None = None


def add_attention_route(library: torch.library.Library) -> None:
    for key in ("CUDA", "AutogradCUDA"):
        library.impl("scaled_dot_product_attention", route, key, allow_override=True)
    _wrap_mask_function()


def restore_mask_function() -> None:
    global _their_mask
    if _their_mask is not None:
        _mask_functions().register("sdpa", _their_mask)
        _their_mask = None


def route(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    mask = attn_mask
    if dropout_p or _stays_with_pytorch(q, k, v, mask):
        theirs = torch.ops.aten.scaled_dot_product_attention.default.decompose
        out: Tensor = theirs(
            q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
        return out
    if _their_mask is None:  # `transformers` may have been imported after the mode began
        _wrap_mask_function()
    origins = getattr(mask, _ORIGINS, None)
    if mask is not None and mask.dtype == torch.float32:
        mask = mask.to(q.dtype)
    if is_causal and q.shape[-2] != k.shape[-2]:
        mask, is_causal = _causal_from_first_key(q, k, mask), False
    shape, key_shape = q.shape, k.shape
    if (
        len(shape) == len(key_shape) == 4
        and key_shape[:-1] == v.shape[:-1]
        and shape[0] == key_shape[0]
        and (enable_gqa or shape[1] == key_shape[1])
    ):
        if origins is not None and origins.shape[0] != shape[0]:
            origins = None
        return attention(q, k, v, mask, causal=is_causal, scale=scale, origins=origins)
    if enable_gqa:
        k, v = (x.repeat_interleave(shape[-3] // x.shape[-3], -3) for x in (k, v))
    batch = torch.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v)))
    q, k, v = (_as_one_batch(x, batch) for x in (q, k, v))
    mask = None if mask is None else _as_one_batch(torch.atleast_2d(mask), batch)
    out = attention(q, k, v, mask, causal=is_causal, scale=scale)
    return out.view(*batch, *out.shape[2:])


def _stays_with_pytorch(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> bool:
    """Whether the call needs what only PyTorch has: its other derivatives, or its error."""
    return (
        not _PLAIN_TYPES.issuperset(map(type, (q, k, v, mask)))
        or q.dtype not in _DTYPES
        or min(q.dim(), k.dim(), v.dim()) < 2
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or not any(is_enabled() for is_enabled in _FUSED_BACK_ENDS)
    )


_FUSED_BACK_ENDS: tuple[Callable[[], bool], ...] = (
    cuda.flash_sdp_enabled,
    cuda.mem_efficient_sdp_enabled,
    cuda.cudnn_sdp_enabled,
)


def _causal_from_first_key(q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
    """PyTorch puts the first query at the first key, where `attention` aligns the last ones."""
    seen = q.new_ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril_()
    if mask is None:
        return seen
    return mask.where(seen, False if mask.dtype == torch.bool else -math.inf)


def _as_one_batch(x: Tensor, batch: torch.Size) -> Tensor:
    return x.expand(*batch, -1, -1).reshape(math.prod(batch), 1, *x.shape[-2:])


def _mask_functions() -> Any:
    return getattr(sys.modules.get("transformers.masking_utils"), "AttentionMaskInterface", None)


def _wrap_mask_function() -> None:
    global _their_mask
    if _their_mask is None and (functions := _mask_functions()):
        _their_mask = functions()["sdpa"]
        functions.register("sdpa", _with_origins(_their_mask))


def _with_origins(make_mask: Callable[..., Tensor | None]) -> Callable[..., Tensor | None]:
    """Notes on each mask where its sequences begin, which a sliding window's mask does not show."""

    def make(*args: Any, **kwargs: Any) -> Tensor | None:
        mask = make_mask(*args, **kwargs)
        if mask is None or torch.compiler.is_compiling():
            return mask
        real = kwargs.get("attention_mask")
        pads = (
            mask.new_zeros(len(mask), dtype=torch.int32) if real is None else real.byte().argmax(1)
        )
        setattr(mask, _ORIGINS, (pads - kwargs.get("kv_offset", 0)).int())
        return mask

    return make
