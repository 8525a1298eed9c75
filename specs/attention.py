"""Attention with grouped queries, a mask and a window, over dense, packed or paged sequences."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, window: int | None
) -> Tensor:
    """Takes (batch, heads, tokens, dim). One head at a time, since the scores are large."""
    (batch, heads, queries, dim), keys = q.shape, k.shape[2]
    wide = torch.promote_types(q.dtype, torch.float32)
    seen = q.new_ones(queries, keys, dtype=torch.bool)
    if causal:
        seen = seen.tril(keys - queries).triu(keys - queries - (window or keys) + 1)
    rows = []
    for head in range(heads):
        shared = head * k.shape[1] // heads
        scores = q[:, head].to(wide) @ k[:, shared].to(wide).mT * dim**-0.5
        if mask is not None:
            own = mask.expand(batch, heads, queries, keys)[:, head]
            scores = scores.where(own, -torch.inf) if own.dtype == torch.bool else scores + own
        scores = scores.where(seen, -torch.inf)
        blind = scores.isneginf().all(-1, keepdim=True)
        shares = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
        rows.append(shares @ v[:, shared].to(wide))
    return torch.stack(rows, 1).to(q.dtype)


def _sequences(x: Tensor, offsets: Tensor | None, page_table: Tensor | None) -> list[Tensor]:
    """Returns each sequence as (heads, tokens, dim)."""
    if page_table is not None:
        return [x[pages].transpose(0, 1).flatten(1, 2) for pages in page_table.long()]
    if offsets is not None:
        return [x[start:end].transpose(0, 1) for start, end in pairwise(offsets.tolist())]
    return list(x)


class Model(nn.Module):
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
        if query_offsets is None and key_offsets is None and key_lengths is None:
            return attend(q, k, v, mask, self.causal, self.window)
        keys, values = (_sequences(x, key_offsets, page_table) for x in (k, v))
        rows = []
        for number, own in enumerate(_sequences(q, query_offsets, None)):
            used = None if key_lengths is None else int(key_lengths[number])
            cache = keys[number][None, :, :used], values[number][None, :, :used]
            rows.append(attend(own[None], *cache, None, self.causal, self.window)[0])
        return torch.stack(rows) if query_offsets is None else torch.cat(rows, 1).transpose(0, 1)


def left_padded(shape: torch.Size, device: str) -> Tensor:
    """A mask of keys that hides up to a third of each sequence at its start."""
    pads = torch.randint(shape[-1] // 3 + 1, (*shape[:-1], 1), device=device)
    return torch.arange(shape[-1], device=device) >= pads


def with_holes(shape: torch.Size, device: str) -> Tensor:
    """Also hides half of the first sequence, so that under a window some queries see no key."""
    mask = left_padded(shape, device) & (torch.rand(shape, device=device) < 0.8)
    mask[:1, ..., : shape[-1] // 2] = False
    return mask


def same_offsets(query_offsets: Tensor) -> Tensor:
    return query_offsets.clone()
