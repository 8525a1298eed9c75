"""Stream-k cuts its work at multiples of 128, which lie inside a step unless k is such a multiple.

https://github.com/ggml-org/llama.cpp/pull/8311
"""

from itertools import pairwise

import torch

TILE, STEP, BLOCKS = 32, 128, 5


def reference(x, weight):
    return x @ weight.T


def kernel(x, weight, fixed):
    k, tiles = x.shape[1], -(-len(weight) // TILE)
    cuts = [block * tiles * k // BLOCKS for block in range(BLOCKS + 1)]
    cuts = [cut - (cut % k if fixed else cut) % STEP for cut in cuts[:-1]] + cuts[-1:]
    out = x.new_zeros(len(x), len(weight))
    for start, stop in pairwise(cuts):
        while start < stop:
            tile, first = divmod(start, k)
            count = min(stop - start, k - first)
            rows = slice(tile * TILE, (tile + 1) * TILE)
            part = slice(first, first + -(-count // STEP) * STEP)
            out[:, rows] += x[:, part] @ weight[rows, part].T
            start += count
    return out


def right(x, weight):
    return kernel(x, weight, fixed=True)


def wrong(x, weight):
    return kernel(x, weight, fixed=False)


def trigger():
    return torch.randn(4, 320), torch.randn(128, 320)
