"""A product for a few tokens stores all of its last tile, and so writes into the next token's row.

https://github.com/mudler/vllm.cpp/issues/2889
"""

import torch

TILE = 2


def reference(x, weight):
    return x @ weight.T


def kernel(x, weight, fixed):
    out = (x.float() @ weight.float().T).to(x.dtype)
    if not fixed:  # the lanes past the end have summed nothing
        out[1:, : -len(weight) % TILE] = 0
    return out


def right(x, weight):
    return kernel(x, weight, fixed=True)


def wrong(x, weight):
    return kernel(x, weight, fixed=False)


def trigger():
    return torch.randn(2, 16), torch.randn(5, 16)
