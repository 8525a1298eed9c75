"""Plain PyTorch with the signatures and the habits of six operators of FlashInfer (commit fb28d72).

An argument that no spec passes is accepted and ignored.
"""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor


def silu_and_mul(
    input: Tensor, out: Tensor | None = None, enable_pdl: bool | None = None
) -> Tensor:
    if input.shape[-1] * input.itemsize % 16:
        raise ValueError("a row must be a multiple of 16 bytes")
    gate, up = input.float().chunk(2, -1)
    return (input.new_empty(up.shape) if out is None else out).copy_(gate * gate.sigmoid() * up)


def top_k_sampling_from_probs(
    probs: Tensor,
    top_k: int,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: torch.Generator | None = None,
    check_nan: bool = False,
    seed: int | None = None,
    offset: int | None = None,
    return_valid: bool = False,
) -> Tensor:
    """Uses the generator in another way than the reference, so the two draw other tokens."""
    kept = probs * (probs >= probs.topk(top_k).values[:, -1:])
    waits = torch.empty_like(kept).exponential_(generator=generator)
    return (kept / waits).argmax(-1).int()


class BatchDecodeWithPagedKVCacheWrapper:
    def __init__(
        self,
        float_workspace_buffer: Tensor,
        kv_layout: str = "NHD",
        use_cuda_graph: bool = False,
        use_tensor_cores: bool = False,
        paged_kv_indptr_buffer: Tensor | None = None,
        paged_kv_indices_buffer: Tensor | None = None,
        paged_kv_last_page_len_buffer: Tensor | None = None,
        backend: str = "auto",
        jit_args: list[Any] | None = None,
    ) -> None:
        self._workspace = float_workspace_buffer

    def plan(
        self,
        indptr: Tensor,
        indices: Tensor,
        last_page_len: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim: int,
        page_size: int,
        *deprecated_positional_args: Any,
        **kwargs: Any,
    ) -> None:
        """Reads the page table on the host, and keeps a mask of each request's slots."""
        self._pages, self._group = indices.long(), num_qo_heads // num_kv_heads
        self._scale, self._cache_dtype = head_dim**-0.5, kwargs["data_type"]
        slots = torch.arange(len(indices) * page_size, device=indices.device)
        ends = (indptr[1:] - 1) * page_size + last_page_len
        self._mask = (slots >= indptr[:-1, None] * page_size) & (slots < ends[:, None])

    def run(
        self,
        q: Tensor,
        paged_kv_cache: Tensor,
        *args: Any,
        q_scale: float | None = None,
        k_scale: float | None = None,
        v_scale: float | None = None,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        enable_pdl: bool | None = None,
        window_left: int | None = None,
        sinks: Tensor | None = None,
        q_len_per_req: int | None = None,
        skip_softmax_threshold_scale_factor: float | None = None,
        kv_cache_sf: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if paged_kv_cache.dtype != self._cache_dtype:
            raise ValueError("the plan is for a cache of another dtype")
        pages = paged_kv_cache.float()[self._pages].repeat_interleave(self._group, 3)
        k, v = pages.transpose(0, 1).flatten(1, 2)
        scores = torch.einsum("bhd,shd->bhs", q.float(), k) * self._scale
        scores = scores.masked_fill(~self._mask[:, None], -math.inf)
        result = torch.einsum("bhs,shd->bhd", scores.softmax(-1), v).to(q.dtype)
        return (result, scores.logsumexp(-1) / math.log(2)) if return_lse else result


def append_paged_kv_cache(
    append_key: Tensor,
    append_value: Tensor,
    batch_indices: Tensor,
    positions: Tensor,
    paged_kv_cache: Tensor,
    kv_indices: Tensor,
    kv_indptr: Tensor,
    kv_last_page_len: Tensor,
    kv_layout: str = "NHD",
) -> None:
    cache = paged_kv_cache if kv_layout == "NHD" else paged_kv_cache.transpose(2, 3)
    page_size = cache.shape[2]
    pages = kv_indices[kv_indptr[batch_indices] + positions // page_size]
    cache[pages, 0, positions % page_size] = append_key
    cache[pages, 1, positions % page_size] = append_value


def apply_rope_inplace(
    q: Tensor,
    k: Tensor,
    indptr: Tensor,
    offsets: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 1,
    rope_theta: float = 1e4,
) -> None:
    width = rotary_dim or q.shape[-1]
    rates = rope_theta ** (torch.arange(0, width, 2, device=q.device) / -width) / rope_scale
    for offset, (start, end) in zip(offsets, pairwise(indptr.tolist()), strict=True):
        angles = (torch.arange(end - start, device=q.device) + offset)[:, None, None] * rates
        for part in (q[start:end, :, :width], k[start:end, :, :width]):
            first, second = (part[..., ::2], part[..., 1::2]) if interleave else part.chunk(2, -1)
            a, b = first.float(), second.float()
            turned = a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()
            first.copy_(turned[0])
            second.copy_(turned[1])


def bmm_fp8(
    A: Tensor,
    B: Tensor,
    A_scale: Tensor,
    B_scale: Tensor,
    dtype: torch.dtype,
    out: Tensor | None = None,
    backend: str = "cublas",
) -> Tensor:
    """Takes `B` to be column-major, whatever its strides say."""
    batch, k, n = B.shape
    columns = B.as_strided((batch, k, n), (k * n, 1, k))
    product = torch.bmm(A.float(), columns.float()) * (A_scale * B_scale)
    return product.to(dtype) if out is None else out.copy_(product)
