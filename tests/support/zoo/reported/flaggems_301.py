"""A sum over an empty list of axes reduces nothing, where PyTorch reduces everything.

https://github.com/flagos-ai/FlagGems/issues/301
"""

import torch
import torch.nn.functional as F

BLOCK = 32


def reference(x, dim):
    return x.sum(dim)


def kernel(x, dim, fixed):
    if fixed and not dim:
        dim = range(x.dim())
    reduced = [axis % x.dim() for axis in dim]
    kept = [axis for axis in range(x.dim()) if axis not in reduced]
    shape = torch.Size(x.shape[axis] for axis in kept)
    rows = x.permute(*kept, *reduced).reshape(shape.numel(), -1)
    tiles = F.pad(rows, (0, -rows.shape[1] % BLOCK)).unflatten(1, (-1, BLOCK))
    return tiles.sum(1).sum(1).view(shape)


def right(x, dim):
    return kernel(x, dim, fixed=True)


def wrong(x, dim):
    return kernel(x, dim, fixed=False)


def trigger():
    return torch.tensor([1, 2, 3, 4]), []
