"""Attention divides by the sum of its weights in float16, so a large sum loses digits.

https://github.com/ggml-org/llama.cpp/pull/16540
"""

import torch


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, fixed):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    inverse = 1 / weights.sum(-1, keepdim=True)
    return (weights @ v.float() * (inverse if fixed else inverse.half())).to(q.dtype)


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    keys = torch.ones(1, 3_000_000, 1).half()
    return torch.zeros(1, 1, 1).half(), keys, 8 * keys
