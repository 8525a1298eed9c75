"""A tuning table has a product load four columns for each thread, whose share is only two.

https://github.com/ooples/AiDotNet.Tensors/pull/447
"""

import torch
import torch.nn.functional as F

TILE, SHARE, DIRECT_BELOW = 32, 2, 448


def reference(a, b):
    return a @ b


def kernel(a, b, fixed):
    k, n = b.shape
    if max(len(a), n) >= DIRECT_BELOW:
        return a @ b
    column = torch.arange(n)
    tile, thread, lane = column // TILE, column % TILE // SHARE, column % SHARE
    loaded = tile * TILE + thread * (SHARE if fixed else 4) + lane
    memory = F.pad(b.flatten(), (0, TILE), value=torch.nan)
    return a @ memory[torch.arange(k)[:, None] * n + loaded]


def right(a, b):
    return kernel(a, b, fixed=True)


def wrong(a, b):
    return kernel(a, b, fixed=False)


def trigger():
    return torch.randn(64, 64), torch.randn(64, 64)
