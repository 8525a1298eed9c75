"""The variance of a layer norm also counts the masked lanes, each as the square of the mean.

https://github.com/linkedin/Liger-Kernel/pull/519
"""

import torch
import torch.nn.functional as F


def reference(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def kernel(x, weight, bias, eps, fixed):
    cols = x.shape[-1]
    block = 1 << (cols - 1).bit_length()
    row = F.pad(x, (0, block - cols))
    centred = row - row.sum(-1, keepdim=True) / cols
    if fixed:
        centred = centred.where(torch.arange(block) < cols, 0)
    variance = centred.square().sum(-1, keepdim=True) / cols
    return centred[:, :cols] * (variance + eps).rsqrt() * weight + bias


def right(x, weight, bias, eps):
    return kernel(x, weight, bias, eps, fixed=True)


def wrong(x, weight, bias, eps):
    return kernel(x, weight, bias, eps, fixed=False)


def trigger():
    return torch.randn(4, 96) + 1, torch.randn(96), torch.randn(96), 1e-6
