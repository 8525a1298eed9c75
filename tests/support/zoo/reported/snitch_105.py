"""A float32 product returns at once, with no error, unless its second matrix is transposed.

https://github.com/pulp-platform/snitch_cluster/issues/105
"""

import torch


def reference(a, b, transb):
    return a @ (b.T if transb else b)


def kernel(a, b, transb, fixed):
    out = a.new_zeros(len(a), b.shape[0 if transb else 1])
    return out.copy_(reference(a, b, transb)) if transb or fixed else out


def right(a, b, transb):
    return kernel(a, b, transb, fixed=True)


def wrong(a, b, transb):
    return kernel(a, b, transb, fixed=False)


def trigger():
    return torch.randn(4, 8), torch.randn(8, 16), False
