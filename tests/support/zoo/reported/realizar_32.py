"""Attention picks a row of its tile of keys by the output's column, and so reads past the tile.

https://github.com/paiml/realizar/issues/32
"""

import torch
import torch.nn.functional as F

FAILURE = IndexError, "out of bounds"
TILE = 4


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, fixed):
    tiles = F.pad(k, (0, 0, 0, -k.shape[1] % TILE)).unflatten(1, (-1, TILE))
    rows = torch.arange(TILE if fixed else q.shape[-1])
    return reference(q, tiles[:, :, rows].flatten(1, 2)[:, : k.shape[1]], v)


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return tuple(torch.randn(2, 8, 64) for _ in range(3))
