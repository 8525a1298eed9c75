"""A matrix-vector product gives each block 16 rows, and has warps for only 8 of them.

https://github.com/1bit-MONSTER/1bit-MONSTER/issues/678
"""

import torch

ROWS_PER_BLOCK = 16


def reference(weight, x):
    return weight @ x


def kernel(weight, x, fixed):
    out = x.new_zeros(len(weight))
    for warp in range(ROWS_PER_BLOCK if fixed else 8):
        out[warp::ROWS_PER_BLOCK] = weight[warp::ROWS_PER_BLOCK] @ x
    return out


def right(weight, x):
    return kernel(weight, x, fixed=True)


def wrong(weight, x):
    return kernel(weight, x, fixed=False)


def trigger():
    return torch.randn(32, 64), torch.randn(64)
