"""A product's tiles are numbered by columns with the wrong modulus, so some are never computed.

https://github.com/meta-pytorch/applied-ai/issues/25
"""

import torch

BLOCK = 32


def reference(x, weight):
    return x @ weight.T


def kernel(x, weight, fixed):
    grid_m, grid_n = -(-len(x) // BLOCK), -(-len(weight) // BLOCK)
    out = x.new_zeros(len(x), len(weight))
    for pid in range(grid_m * grid_n):
        m, n = pid % (grid_m if fixed else grid_n) * BLOCK, pid // grid_m * BLOCK
        out[m : m + BLOCK, n : n + BLOCK] = x[m : m + BLOCK] @ weight[n : n + BLOCK].T
    return out


def right(x, weight):
    return kernel(x, weight, fixed=True)


def wrong(x, weight):
    return kernel(x, weight, fixed=False)


def trigger():
    return torch.randn(128, 16), torch.randn(64, 16)
