"""Without a gate, the WY backward pass skips the keys' gradient and their share of beta's.

https://github.com/fla-org/flash-linear-attention/pull/863
"""

import torch


def reference(k, v, beta, a, g):
    gate = 1 if g is None else g.exp()
    return a @ (k * (beta * gate)[..., None]), a @ (v * beta[..., None])


class Wy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, k, v, beta, a, g, fixed):
        ctx.save_for_backward(k, v, beta, a, g)
        ctx.fixed = fixed
        return reference(k, v, beta, a, g)

    @staticmethod
    def backward(ctx, dw, du):
        k, v, beta, a, g = ctx.saved_tensors
        dk_beta, dv_beta = a.mT @ dw, a.mT @ du
        dk, dbeta, dg = torch.zeros_like(k), (dv_beta * v).sum(-1), None
        if g is not None:
            dk = dk_beta * (beta * g.exp())[..., None]
            dbeta += (dk_beta * k).sum(-1) * g.exp()
            dg = (dk * k).sum(-1)
        elif ctx.fixed:
            dk = dk_beta * beta[..., None]
            dbeta += (dk_beta * k).sum(-1)
        return dk, dv_beta * beta[..., None], dbeta, None, dg, None


def right(k, v, beta, a, g):
    return Wy.apply(k, v, beta, a, g, True)


def wrong(k, v, beta, a, g):
    return Wy.apply(k, v, beta, a, g, False)


def trigger():
    k, v = (torch.randn(2, 16, 32, requires_grad=True) for _ in range(2))
    return k, v, torch.rand(2, 16, requires_grad=True), torch.randn(2, 16, 16).tril(), None
