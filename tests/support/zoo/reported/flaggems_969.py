"""Masked loads of a product's last tile have no fill value, so undefined lanes join the sum.

https://github.com/flagos-ai/FlagGems/pull/969
"""

import torch

BLOCK_K, UNDEFINED = 32, torch.nan


def reference(a, b):
    return a @ b


def kernel(a, b, fixed):
    def load(x):
        width = -(-x.shape[1] // BLOCK_K) * BLOCK_K
        tile = torch.full((len(x), width), 0 if fixed else UNDEFINED, dtype=x.dtype)
        tile[:, : x.shape[1]] = x
        return tile

    return load(a) @ load(b.T).T


def right(a, b):
    return kernel(a, b, fixed=True)


def wrong(a, b):
    return kernel(a, b, fixed=False)


def trigger():
    return torch.randn(32, 34), torch.randn(34, 32)
