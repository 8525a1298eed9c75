"""The gradients get their inputs' layout, which the backward kernel refuses if it is transposed.

https://github.com/Dao-AILab/flash-attention/pull/2777
"""

import torch

FAILURE = RuntimeError, "not contiguous"


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def backward_kernel(do, q, k, v, gradients):
    if any(gradient.stride(-1) != 1 for gradient in gradients):
        raise RuntimeError("a gradient's last axis is not contiguous")
    scale = q.shape[-1] ** -0.5
    p, dp = (q @ k.mT * scale).softmax(-1), do @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdim=True)) * scale
    for gradient, values in zip(gradients, (ds @ k, ds.mT @ q, p.mT @ do), strict=True):
        gradient.copy_(values)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, fixed):
        ctx.save_for_backward(q, k, v)
        ctx.fixed = fixed
        return reference(*(x.contiguous().float() for x in (q, k, v))).to(q.dtype)

    @staticmethod
    def backward(ctx, dout):
        inputs = ctx.saved_tensors
        gradients = [x.new_empty(x.shape) if ctx.fixed else torch.empty_like(x) for x in inputs]
        backward_kernel(*(x.contiguous().float() for x in (dout, *inputs)), gradients)
        return *gradients, None


def right(q, k, v):
    return Attention.apply(q, k, v, True)


def wrong(q, k, v):
    return Attention.apply(q, k, v, False)


def trigger():
    return tuple(torch.randn(2, 32, 16).half().mT.requires_grad_() for _ in range(3))
