"""Causal softmax attention with grouped heads, and optionally a window, a decay and a sink."""

import torch
from fla_packed import joined, sequences
from torch import Tensor


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    sink_bias: Tensor | None,
    window_size: int | None,
    cu_seqlens: Tensor | None,
) -> Tensor:
    parts = sequences([q, k, v] if g is None else [q, k, v, g], cu_seqlens)
    return joined([_sequence(sink_bias, window_size, *own) for own in parts], like=q)


def _sequence(
    sink: Tensor | None,
    window: int | None,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
) -> Tensor:
    heads, length, dim = q.shape
    k, v = (x.repeat_interleave(heads // len(x), 0) for x in (k, v))
    scores = q @ k.mT * dim**-0.5
    if g is not None:
        total = g.cumsum(1)
        scores = scores + (total[:, :, None] - total[:, None])
    index = torch.arange(length, device=q.device)
    age = index[:, None] - index
    scores = scores.masked_fill((age < 0) | (age >= (window or length)), -torch.inf)
    if sink is not None:  # one more score, which has no value
        scores = torch.cat([scores, sink[:, None, None].expand(heads, length, 1)], -1)
    return torch.softmax(scores, -1)[..., :length] @ v
