"""A quantizer takes its number of bits as an argument, and always uses two.

https://github.com/vllm-project/vllm/pull/38479
"""

import torch


def reference(x, bits):
    centroids = torch.linspace(-2, 2, 2**bits, dtype=x.dtype)
    return centroids[(x[..., None] - centroids).abs().argmin(-1)]


def kernel(x, bits, fixed):
    centroids = torch.linspace(-2, 2, 2**bits, dtype=x.dtype)
    midpoints = (centroids[1:] + centroids[:-1]) / 2
    return centroids[(x[..., None] > (midpoints if fixed else midpoints[:3])).sum(-1)]


def right(x, bits):
    return kernel(x, bits, fixed=True)


def wrong(x, bits):
    return kernel(x, bits, fixed=False)


def trigger():
    return torch.randn(4, 32), 3
