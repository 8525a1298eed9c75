"""A linear layer computes the mask for its store and does not pass it, so last tiles write too far.

https://github.com/Dao-AILab/flash-attention/pull/2822
"""

import torch

TILE = 64


def reference(x, weight):
    return x @ weight.T


def kernel(x, weight, fixed):
    n = len(weight)
    columns = torch.arange(n if fixed else n + -n % TILE)
    values = (x.float() @ weight[columns % max(n, 1)].float().T).to(x.dtype)
    out = values[:, :n].contiguous()
    places = torch.arange(len(x))[:, None] * n + columns[n:]
    inside = places < out.numel()
    out.view(-1)[places[inside]] = values[:, n:][inside]
    return out


def right(x, weight):
    return kernel(x, weight, fixed=True)


def wrong(x, weight):
    return kernel(x, weight, fixed=False)


def trigger():
    return torch.randn(4, 16), torch.randn(100, 16)
