"""The attention tutorial's backward pass applies the causal mask, whatever the forward pass did.

https://github.com/triton-lang/triton/issues/4541
"""

import torch


def scores(q, k, causal, scale):
    s = q @ k.mT * scale
    return s.where(torch.ones_like(s, dtype=torch.bool).tril(), -torch.inf) if causal else s


def reference(q, k, v, causal, scale):
    return scores(q, k, causal, scale).softmax(-1) @ v


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal, scale, fixed):
        s = scores(q.float(), k.float(), causal, scale)
        ctx.save_for_backward(q, k, v)
        ctx.top = s.amax(-1, keepdim=True)
        ctx.total = (s - ctx.top).exp().sum(-1, keepdim=True)
        ctx.causal, ctx.scale = causal if fixed else True, scale
        return (s.softmax(-1) @ v.float()).to(q.dtype)

    @staticmethod
    def backward(ctx, dout):
        do, q, k, v = (x.float() for x in (dout, *ctx.saved_tensors))
        p = (scores(q, k, ctx.causal, ctx.scale) - ctx.top).exp() / ctx.total
        dp = do @ v.mT
        ds = p * (dp - (p * dp).sum(-1, keepdim=True)) * ctx.scale
        return *(x.to(dout.dtype) for x in (ds @ k, ds.mT @ q, p.mT @ do)), None, None, None


def right(q, k, v, causal, scale):
    return Attention.apply(q, k, v, causal, scale, True)


def wrong(q, k, v, causal, scale):
    return Attention.apply(q, k, v, causal, scale, False)


def trigger():
    return *(torch.randn(2, 32, 16).half().requires_grad_() for _ in range(3)), False, 0.5
