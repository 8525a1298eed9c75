"""The backward pass for packed keys and values names a tensor that only its sibling has.

https://github.com/Dao-AILab/flash-attention/issues/78
"""

import torch

FAILURE = KeyError, "qkv"


def reference(q, kv):
    k, v = kv.unbind(2)
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, kv, fixed):
        ctx.save_for_backward(q, kv)
        ctx.fixed = fixed
        return reference(q, kv)

    @staticmethod
    def backward(ctx, do):
        saved = dict(zip(["q", "kv"], ctx.saved_tensors, strict=True))
        inputs = saved["q"], saved["kv" if ctx.fixed else "qkv"]
        return *torch.func.vjp(reference, *inputs)[1](do), None


def right(q, kv):
    return Attention.apply(q, kv, True)


def wrong(q, kv):
    return Attention.apply(q, kv, False)


def trigger():
    return torch.randn(2, 4, 8, requires_grad=True), torch.randn(2, 6, 2, 8, requires_grad=True)
