"""The fallback of a batch-invariant product takes a bias and does not add it.

https://github.com/sgl-project/sglang/pull/17690
"""

import torch


def reference(a, b, bias):
    return a @ b if bias is None else a @ b + bias


def kernel(a, b, bias, fixed):
    out = a.float() @ b.float()
    if fixed and bias is not None:
        out += bias
    return out.to(a.dtype)


def right(a, b, bias):
    return kernel(a, b, bias, fixed=True)


def wrong(a, b, bias):
    return kernel(a, b, bias, fixed=False)


def trigger():
    return tuple(torch.randn(shape).bfloat16() for shape in [(4, 64), (64, 32), (32,)])
