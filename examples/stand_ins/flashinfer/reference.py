"""The references, generators and set-up of the specs for FlashInfer's operators."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def silu_and_mul(input: Tensor) -> Tensor:
    dim = input.shape[-1] // 2
    return nn.functional.silu(input[..., :dim]) * input[..., dim:]


def distributions(shape: torch.Size, device: str) -> Tensor:
    return torch.randn(shape, device=device).softmax(-1)


def _renormalised(probs: Tensor, top_k: int) -> Tensor:
    kept = probs.where(probs >= probs.sort(descending=True).values[:, top_k - 1, None], 0)
    return kept / kept.sum(-1, keepdim=True)


def top_k_sampling(probs: Tensor, top_k: int) -> Tensor:
    return torch.multinomial(_renormalised(probs, top_k), 1)[:, 0].int()


def among_top_k(model: nn.Module, inputs: tuple[Tensor, int], outputs: tuple[Tensor]) -> Tensor:
    """A token that may be drawn is right. For any other, the likeliest one is expected."""
    kept = _renormalised(*inputs)
    drawn = outputs[0].long().clamp(0, kept.shape[1] - 1)
    return drawn.where(kept.gather(1, drawn[:, None])[:, 0] > 0, kept.argmax(-1)).int()


def quantiles(model: nn.Module, inputs: tuple[Tensor, int], outputs: tuple[Tensor]) -> Tensor:
    """A random point in the drawn token's step of the distribution function is uniform."""
    kept, order = _renormalised(*inputs).sort()
    place = (order == outputs[0][:, None]).int().argmax(-1, keepdim=True)
    step = kept.gather(1, place)
    return (kept.cumsum(-1).gather(1, place) - step * torch.rand_like(step)).clamp(0, 1)


def plan_decode(
    candidate: Callable[..., Any],
    indptr: Tensor,
    indices: Tensor,
    last_page_len: Tensor,
    paged_kv_cache: Tensor,
    heads: int,
    kv_heads: int,
    dim: int,
    page_size: int,
) -> Any:
    wrapper = candidate(torch.empty(32 << 20, dtype=torch.int8, device=indptr.device))
    sizes = heads, kv_heads, dim, page_size
    dtypes = {"data_type": paged_kv_cache.dtype, "q_data_type": torch.float16}
    wrapper.plan(indptr, indices, last_page_len, *sizes, **dtypes)
    return wrapper.run


def batch_decode(
    q: Tensor,
    paged_kv_cache: Tensor,
    indptr: Tensor,
    indices: Tensor,
    last_page_len: Tensor,
    return_lse: bool,
) -> Tensor | tuple[Tensor, Tensor]:
    """The log of the sum of exponentials is to base 2."""
    wide = torch.promote_types(q.dtype, torch.float32)
    cache, (_, _, page_size, kv_heads, dim) = paged_kv_cache.to(wide), paged_kv_cache.shape
    outputs, sums = [], []
    for request, query in enumerate(q.to(wide)):
        pages = cache[indices[indptr[request] : indptr[request + 1]]]
        length = (len(pages) - 1) * page_size + int(last_page_len[request])
        k, v = (pages[:, part].flatten(0, 1)[:length].transpose(0, 1) for part in (0, 1))
        scores = query.view(kv_heads, -1, dim) @ k.mT / math.sqrt(dim)
        outputs.append((scores.softmax(-1) @ v).flatten(0, 1))
        sums.append(scores.logsumexp(-1).flatten() * math.log2(math.e))
    out = torch.stack(outputs).to(q.dtype)
    return (out, torch.stack(sums)) if return_lse else out


def requests_in_turn(tokens: int, requests: int, device: str) -> Tensor:
    return (torch.arange(tokens, device=device) % requests).sort().values.int()


def last_positions(
    batch_indices: Tensor, kv_indptr: Tensor, kv_last_page_len: Tensor, page_size: int
) -> Tensor:
    """Each request's new tokens are its last ones."""
    lengths = (kv_indptr.diff() - 1) * page_size + kv_last_page_len
    left = (batch_indices[:, None] == batch_indices).triu().sum(1)
    return (lengths[batch_indices] - left).int()


def append_paged_kv_cache(
    append_key: Tensor,
    append_value: Tensor,
    batch_indices: Tensor,
    positions: Tensor,
    paged_kv_cache: Tensor,
    kv_indices: Tensor,
    kv_indptr: Tensor,
    kv_last_page_len: Tensor,
) -> None:
    for token, request in enumerate(batch_indices.tolist()):
        page, slot = divmod(int(positions[token]), paged_kv_cache.shape[2])
        own = paged_kv_cache[int(kv_indices[kv_indptr[request] + page])]
        own[:, slot] = torch.stack([append_key[token], append_value[token]])


def rope_in_place(
    q: Tensor, k: Tensor, indptr: Tensor, offsets: Tensor, rotary_dim: int, interleave: bool
) -> None:
    """Multiplies each pair of values, as a complex number, by exp(i position / 10000^(2j/d))."""
    wide, pairs = torch.promote_types(q.dtype, torch.float32), torch.arange(rotary_dim // 2)
    shifts = (offsets - indptr[:-1]).repeat_interleave(indptr.diff())
    positions = torch.arange(len(q), device=q.device) + shifts
    angles = positions[:, None, None] / 1e4 ** (2 * pairs.to(q.device, wide) / rotary_dim)
    real, imaginary = (2 * pairs, 2 * pairs + 1) if interleave else (pairs, pairs + len(pairs))
    for x in (q, k):
        z = torch.complex(x[..., real].to(wide), x[..., imaginary].to(wide)) * (1j * angles).exp()
        x[..., real], x[..., imaginary] = z.real.to(x.dtype), z.imag.to(x.dtype)


def bmm_fp8(A: Tensor, B: Tensor, A_scale: Tensor, B_scale: Tensor, dtype: torch.dtype) -> Tensor:
    """The scales are float64 when the truth is computed, and the result then stays so."""
    product = (A.to(A_scale.dtype) * A_scale) @ (B.to(B_scale.dtype) * B_scale)
    return product if product.dtype == torch.float64 else product.to(dtype)
