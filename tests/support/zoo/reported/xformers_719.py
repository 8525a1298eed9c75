"""A count of keys is cast to int16, so attention over more than 32,767 keys gives NaN.

https://github.com/facebookresearch/xformers/issues/719
"""

import torch

BLOCK = 128


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, fixed):
    top, total, out = torch.full((*q.shape[:2], 1), -torch.inf), 0, 0
    for start in range(0, k.shape[1], BLOCK):
        left = torch.tensor(k.shape[1] - start).to(torch.int32 if fixed else torch.int16)
        s = q @ k[:, start : start + BLOCK].mT * q.shape[-1] ** -0.5
        s = s.where(torch.arange(s.shape[-1]) < left, -torch.inf)
        new_top = top.maximum(s.detach().amax(-1, keepdim=True))
        p, shrink = (s - new_top).exp(), (top - new_top).exp()
        out = out * shrink + p @ v[:, start : start + BLOCK]
        top, total = new_top, total * shrink + p.sum(-1, keepdim=True)
    return out / total


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return torch.randn(1, 2, 8), torch.randn(1, 33728, 8), torch.randn(1, 33728, 8)
