"""An online softmax keeps its old and its new maximum in one register, so it never rescales.

https://github.com/paiml/aprender/issues/2706
"""

import torch


def reference(q, k, v):
    scores = (k * q[:, None]).sum(-1) * q.shape[-1] ** -0.5
    return (scores.softmax(-1)[..., None] * v).sum(1)


def kernel(q, k, v, fixed):
    scores = (k * q[:, None]).sum(-1) * q.shape[-1] ** -0.5
    running = scores.cummax(-1).values.clamp(min=torch.finfo(q.dtype).min)
    # The corrections of all later steps multiply to exp(running - last).
    weights = (scores - (running[:, -1:] if fixed else running)).exp()
    return (weights[..., None] * v).sum(1) / weights.sum(-1, keepdim=True)


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return torch.randn(2, 32), torch.randn(2, 16, 32), torch.randn(2, 16, 32)
