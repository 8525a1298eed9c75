"""References for three of PyTorch's own operators, with a judge and a generator."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    out_dtype: torch.dtype,
) -> Tensor:
    """The scales set the precision: float32, or float64 for the truth, which is not rounded."""
    product = (a.to(scale_a.dtype) * scale_a) @ (b.to(scale_b.dtype) * scale_b)
    product = product if bias is None else product + bias
    return product if product.dtype is torch.float64 else product.to(out_dtype)


def topk(x: Tensor, k: int, largest: bool) -> tuple[Tensor, Tensor]:
    values, indices = x.sort(descending=largest, stable=True)
    return values[..., :k], indices[..., :k]


def any_tied_index(
    x: Tensor, got: tuple[Tensor, Tensor], truth: tuple[Tensor, Tensor], close: Callable[..., bool]
) -> None:
    values, indices = got
    close(values, truth[0])
    close(x.gather(-1, indices), truth[0])
    assert (indices.sort().values.diff() != 0).all(), "an index is repeated"


def varlen_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor,
    max_q: int,
    max_k: int,
    window_size: tuple[int, int],
) -> Tensor:
    """A query sees `window_size` keys to its left and its right. -1 means all of them."""
    left, right = (max_q + max_k if reach < 0 else reach for reach in window_size)
    results = []
    for queries, keys in zip(pairwise(cu_seq_q.tolist()), pairwise(cu_seq_k.tolist()), strict=True):
        q, k, v = query[slice(*queries)], key[slice(*keys)], value[slice(*keys)]
        scores = torch.einsum("qhd,khd->hqk", q * q.shape[-1] ** -0.5, k)
        seen = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).triu(-left).tril(right)
        weights = scores.masked_fill(~seen, -torch.inf).softmax(-1)
        results.append(torch.einsum("hqk,khd->qhd", weights, v))
    return torch.cat(results)


def same_offsets(cu_seq_q: Tensor) -> Tensor:
    return cu_seq_q.clone()
