"""The wrapper of a batched decode returns before it launches its kernel.

https://github.com/flashinfer-ai/flashinfer/pull/177
"""

import torch


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, fixed):
    out = torch.zeros_like(q)
    return out.copy_(reference(q, k, v)) if fixed else out


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return torch.randn(2, 1, 16), torch.randn(2, 8, 16), torch.randn(2, 8, 16)
