"""The fused softmax's backward pass writes its result over the gradient that it was given.

https://github.com/NVIDIA/apex/issues/1430
"""

import torch


def reference(x, mask, scale):
    return (x * scale).masked_fill(mask, -10000).softmax(-1)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, mask, scale, fixed):
        y = reference(x.float(), mask, scale).to(x.dtype)
        ctx.save_for_backward(y, mask)
        ctx.scale, ctx.fixed = scale, fixed
        return y

    @staticmethod
    def backward(ctx, dy):
        y, mask = ctx.saved_tensors
        dy = dy.contiguous()
        terms = dy.float() * y.float()
        result = ctx.scale * (terms - y.float() * terms.sum(-1, keepdim=True))
        dx = torch.empty_like(dy) if ctx.fixed else dy.data
        return dx.copy_(result.masked_fill(mask, 0)), None, None, None


def right(x, mask, scale):
    return Softmax.apply(x, mask, scale, True)


def wrong(x, mask, scale):
    return Softmax.apply(x, mask, scale, False)


def trigger():
    return torch.randn(2, 8, 32).half().requires_grad_(), torch.rand(2, 8, 32) < 0.2, 0.5
