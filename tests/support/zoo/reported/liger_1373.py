"""The gradient of the total variation distance has no branch for p = q, where it should be zero.

https://github.com/linkedin/Liger-Kernel/issues/1373
"""

import torch


def probabilities(shape):
    return torch.randn(shape).softmax(-1)


def reference(p, q):
    return (p - q).abs().sum(-1) / 2


class Distance(torch.autograd.Function):
    @staticmethod
    def forward(ctx, p, q, fixed):
        ctx.save_for_backward((p - q).sign() if fixed else (p > q).to(p.dtype) * 2 - 1)
        return reference(p, q)

    @staticmethod
    def backward(ctx, grad):
        return ctx.saved_tensors[0] * grad[:, None] / 2, None, None


def kernel(p, q, fixed):
    return Distance.apply(p, q, fixed)


def right(p, q):
    return kernel(p, q, fixed=True)


def wrong(p, q):
    return kernel(p, q, fixed=False)


def trigger():
    q = probabilities((4, 8))
    return q.clone().requires_grad_(), q
