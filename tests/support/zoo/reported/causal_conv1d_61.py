"""The backward pass makes a gradient for the bias even if there is none, and raises TypeError.

https://github.com/Dao-AILab/causal-conv1d/issues/61
"""

import torch
import torch.nn.functional as F

FAILURE = TypeError, "zeros_like"


def windows(x, width):
    return F.pad(x, (width - 1, 0)).unfold(-1, width, 1)


def reference(x, weight, bias):
    y = (windows(x, weight.shape[1]) * weight[:, None]).sum(-1)
    return y if bias is None else y + bias[:, None]


class Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, fixed):
        ctx.save_for_backward(x, weight, bias)
        ctx.fixed = fixed
        return reference(x.float(), weight, bias).to(x.dtype)

    @staticmethod
    def backward(ctx, dout):
        x, weight, bias = ctx.saved_tensors
        dy = dout.float()
        dx = reference(dy.flip(-1), weight, None).flip(-1)
        dweight = (windows(x.float(), weight.shape[1]) * dy[..., None]).sum((0, 2))
        dbias = None if ctx.fixed and bias is None else torch.zeros_like(bias) + dy.sum((0, 2))
        return dx.to(x.dtype), dweight.to(weight.dtype), dbias, None


def right(x, weight, bias):
    return Conv.apply(x, weight, bias, True)


def wrong(x, weight, bias):
    return Conv.apply(x, weight, bias, False)


def trigger():
    x, weight = torch.randn(2, 8, 50).half(), torch.randn(8, 4).half()
    return x.requires_grad_(), weight.requires_grad_(), None
