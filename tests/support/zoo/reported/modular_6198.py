"""The generic attention kernel leaves each head's sink out of the softmax's denominator.

https://github.com/modular/modular/issues/6198
"""

import torch


def reference(q, k, v, sinks):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    column = sinks[:, None, None].expand(-1, q.shape[1], 1)
    return torch.cat([scores, column], -1).softmax(-1)[..., :-1] @ v


def kernel(q, k, v, sinks, fixed):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    if not fixed:
        return (scores.softmax(-1) @ v.float()).to(q.dtype)
    return reference(q.float(), k.float(), v.float(), sinks.float()).to(q.dtype)


def right(q, k, v, sinks):
    return kernel(q, k, v, sinks, fixed=True)


def wrong(q, k, v, sinks):
    return kernel(q, k, v, sinks, fixed=False)


def trigger():
    q, k, v = torch.zeros(2, 4, 32), torch.randn(2, 64, 32), torch.ones(2, 64, 32)
    return q.bfloat16(), k.bfloat16(), v.bfloat16(), torch.tensor([5.0, 3.0]).bfloat16()
