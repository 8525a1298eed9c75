"""The output is only assigned when gradients are needed, so a call for inference fails.

https://github.com/Dao-AILab/flash-attention/pull/1406
"""

import torch
import torch.nn.functional as F

FAILURE = UnboundLocalError, "out"


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, fixed):
    is_grad = torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v))
    dim = q.shape[-1]
    q8, k8, v8 = (F.pad(x.float(), (0, -dim % 8)) for x in (q, k, v))
    padded = ((q8 @ k8.mT * dim**-0.5).softmax(-1) @ v8).to(q.dtype)
    if is_grad or fixed:
        out = padded[..., :dim]
    return out


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return tuple(torch.randn(2, 16, 32).half() for _ in range(3))
