"""A product puts all its tiles on the grid's second axis, which holds at most 65,535.

https://github.com/mit-han-lab/llm-awq/pull/8
"""

import torch

FAILURE = RuntimeError, "invalid configuration"
TILE_M, TILE_N = 16, 128


def reference(x, weight):
    return x @ weight


def kernel(x, weight, fixed):
    tiles = -(-len(x) // TILE_M) * (weight.shape[1] // TILE_N)
    if tiles > (2**31 - 1 if fixed else 65535):
        raise RuntimeError("CUDA error: invalid configuration argument")
    return (x.float() @ weight.float()).to(x.dtype)


def right(x, weight):
    return kernel(x, weight, fixed=True)


def wrong(x, weight):
    return kernel(x, weight, fixed=False)


def trigger():
    """Only the shapes matter, and the output would take 400 MB."""
    return tuple(torch.empty(shape, device="meta").half() for shape in [(16384, 128), (128, 12288)])
