"""The number of chunks of the keys is rounded down, so a short input has none.

https://github.com/flashinfer-ai/flashinfer/pull/135
"""

import torch

CHUNK, MOST_CHUNKS = 128, 8


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, fixed):
    count = min(max(k.shape[1] // CHUNK, fixed), MOST_CHUNKS)
    scores = q @ k.mT * q.shape[-1] ** -0.5
    weights, out = scores.softmax(-1), torch.zeros_like(q)
    for chunk in range(count):
        part = slice(chunk * k.shape[1] // count, (chunk + 1) * k.shape[1] // count)
        out += weights[..., part] @ v[:, part]
    return out


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return torch.randn(2, 4, 16), torch.randn(2, 54, 16), torch.randn(2, 54, 16)
