"""Attention stores its output with an instruction that expects another layout of the registers.

https://github.com/Dao-AILab/flash-attention/pull/2553
"""

import torch
import torch.nn.functional as F


def reference(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, fixed):
    out = reference(q.float(), k.float(), v.float()).to(q.dtype)
    rows, dim = out.shape[1:]
    padded = F.pad(out, (0, -dim % 16, 0, -rows % 16))
    blocks = padded.unflatten(2, (-1, 2, 8)).unflatten(1, (-1, 2, 8))
    stored = blocks if fixed else blocks.transpose(2, 5)
    return stored.reshape(padded.shape)[:, :rows, :dim].contiguous()


def right(q, k, v):
    return kernel(q, k, v, fixed=True)


def wrong(q, k, v):
    return kernel(q, k, v, fixed=False)


def trigger():
    return tuple(torch.randn(2, 32, 64).half() for _ in range(3))
