"""A cumulative product is scanned in float32, so its error grows over a long row.

https://github.com/pytorch/pytorch/issues/180154
"""

import torch
import torch.nn.functional as F


def reference(x):
    return x.cumprod(-1)


def kernel(x, fixed):
    products, step = x.to(torch.float64 if fixed else torch.float32, copy=True), 1
    while step < x.shape[-1]:
        products = products * F.pad(products[..., :-step], (step, 0), value=1)
        step *= 2
    return products.to(x.dtype)


def right(x):
    return kernel(x, fixed=True)


def wrong(x):
    return kernel(x, fixed=False)


def trigger():
    return (1 + 1e-4 * torch.randn(1_000_000),)
