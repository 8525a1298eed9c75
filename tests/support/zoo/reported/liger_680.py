"""A fused linear cross entropy takes its output's gradient for one number, also with no reduction.

https://github.com/linkedin/Liger-Kernel/pull/680
"""

import torch
import torch.nn.functional as F


def reference(x, weight, target, reduction):
    return F.cross_entropy(x @ weight.T, target, reduction=reduction)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, target, reduction, fixed):
        ctx.save_for_backward(x, weight, target)
        ctx.reduction, ctx.fixed = reduction, fixed
        return reference(x, weight, target, reduction)

    @staticmethod
    def backward(ctx, grad):
        x, weight, target = ctx.saved_tensors
        grad = grad if ctx.fixed else grad.flatten()[:1].sum().expand(grad.shape)
        pull = torch.func.vjp(lambda *own: reference(*own, target, ctx.reduction), x, weight)[1]
        return *pull(grad), None, None, None


def kernel(x, weight, target, reduction, fixed):
    return Loss.apply(x, weight, target, reduction, fixed)


def right(x, weight, target, reduction):
    return kernel(x, weight, target, reduction, fixed=True)


def wrong(x, weight, target, reduction):
    return kernel(x, weight, target, reduction, fixed=False)


def trigger():
    x, weight = (torch.randn(rows, 8, requires_grad=True) for rows in (4, 16))
    return x, weight, torch.randint(16, (4,)), "none"
