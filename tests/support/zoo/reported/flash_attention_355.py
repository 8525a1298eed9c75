"""Attention's backward pass reads the output's gradient as if it were contiguous.

https://github.com/Dao-AILab/flash-attention/issues/355
"""

import torch


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, fixed):
        ctx.save_for_backward(q, k, v)
        ctx.fixed = fixed
        return reference(q.float(), k.float(), v.float()).to(q.dtype)

    @staticmethod
    def backward(ctx, dout):
        q, k, v = (x.float() for x in ctx.saved_tensors)
        _, tokens, dim = dout.shape
        if ctx.fixed or dout.stride(-1) != 1:
            dout = dout.contiguous()
        do = dout.as_strided(dout.shape, (tokens * dim, dim, 1)).float()
        p = (q @ k.mT * dim**-0.5).softmax(-1)
        dp = do @ v.mT
        ds = p * (dp - (p * dp).sum(-1, keepdim=True)) * dim**-0.5
        return *(x.to(dout.dtype) for x in (ds @ k, ds.mT @ q, p.mT @ do)), None


def right(q, k, v):
    return Attention.apply(q, k, v, True)


def wrong(q, k, v):
    return Attention.apply(q, k, v, False)


def trigger():
    return tuple(torch.randn(4, 32, 32).half().requires_grad_() for _ in range(3))


def output_gradient(values):
    """The same values as they come back through a transpose of the first two axes."""
    return values.transpose(0, 1).contiguous().transpose(0, 1)
