"""SwiGLU's backward pass does not advance its output pointers, so every row goes to row 0.

https://github.com/ByteDance-Seed/Triton-distributed/pull/185
"""

import torch
import torch.nn.functional as F


def reference(a, b):
    return F.silu(a) * b


class SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, fixed):
        ctx.save_for_backward(a, b)
        ctx.fixed = fixed
        return reference(a, b)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        gate = a.sigmoid()
        da, db = torch.zeros_like(a), torch.zeros_like(b)
        rows = torch.arange(len(a)) * ctx.fixed
        da[rows], db[rows] = grad * b * gate * (1 + a * (1 - gate)), grad * a * gate
        return da, db, None


def kernel(a, b, fixed):
    return SwiGlu.apply(a, b, fixed)


def right(a, b):
    return kernel(a, b, fixed=True)


def wrong(a, b):
    return kernel(a, b, fixed=False)


def trigger():
    return tuple(torch.randn(4, 8, requires_grad=True) for _ in range(2))
