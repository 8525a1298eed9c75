"""A persistent float8 product does not advance its pointers, so each step reads the first tile.

https://github.com/pytorch/FBGEMM/pull/2790
"""

import torch

TILE_K = 128


def reference(a, b, a_scale, b_scale):
    a, b = a.to(a_scale.dtype), b.to(a_scale.dtype)
    return (a @ b.T * a_scale[:, None] * b_scale).bfloat16()


def kernel(a, b, a_scale, b_scale, fixed):
    total, k = torch.zeros(len(a), len(b)), a.shape[1]
    for start in range(0, k, TILE_K):
        first = start if fixed else 0
        part = slice(first, first + min(TILE_K, k - start))
        total += a[:, part].float() @ b[:, part].float().T
    return (total * a_scale[:, None] * b_scale).bfloat16()


def right(a, b, a_scale, b_scale):
    return kernel(a, b, a_scale, b_scale, fixed=True)


def wrong(a, b, a_scale, b_scale):
    return kernel(a, b, a_scale, b_scale, fixed=False)


def trigger():
    a, b = (torch.randn(rows, 256).to(torch.float8_e4m3fn) for rows in (4, 8))
    return a, b, torch.rand(4), torch.rand(8)
