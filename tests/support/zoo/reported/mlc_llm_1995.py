"""The kernel that merges two partial attentions is built for the wrong number of heads.

https://github.com/mlc-ai/mlc-llm/pull/1995
"""

import torch


def scores_and_values(q, k, v):
    k, v = (one.repeat_interleave(len(q) // len(k), 0) for one in (k, v))
    return q @ k.mT * q.shape[-1] ** -0.5, v


def reference(q, k, v):
    scores, v = scores_and_values(q, k, v)
    return scores.softmax(-1) @ v


def kernel(q, k, v, fixed):
    scores, values = scores_and_values(q, k, v)
    halves = list(zip(scores.tensor_split(2, -1), values.tensor_split(2, 1), strict=True))
    out, other = (s.softmax(-1) @ own for s, own in halves)
    weights = torch.stack([s.logsumexp(-1, keepdim=True) for s, _ in halves]).softmax(0)
    heads = len(q) if fixed else len(k)
    out[:heads] = (weights[0] * out + weights[1] * other)[:heads]
    return out


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return torch.randn(8, 4, 16), torch.randn(2, 16, 16), torch.randn(2, 16, 16)
