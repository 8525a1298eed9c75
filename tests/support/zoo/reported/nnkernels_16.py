"""The maximum of an online softmax counts the keys past the end, so very low scores give 0 / 0.

https://github.com/FluxML/NNkernels.jl/pull/16
"""

import torch
import torch.nn.functional as F

BLOCK = 64


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, fixed):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    padded = F.pad(scores, (0, -k.shape[1] % BLOCK))
    weights = (scores - (scores if fixed else padded).amax(-1, keepdim=True)).exp()
    return weights @ v / weights.sum(-1, keepdim=True)


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return torch.randn(2, 4, 16) + 8, torch.randn(2, 20, 16) - 8, torch.randn(2, 20, 16)
