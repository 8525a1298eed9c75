"""A fused add and RMS norm multiplies the token by the hidden size in int32, so it wraps past 2^31.

https://github.com/vllm-project/vllm/issues/43390
"""

import torch

FAILURE = RuntimeError, "illegal memory access"


def reference(x, residual, weight):
    total = x + residual
    return total * (total.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight, total


def kernel(x, residual, weight, fixed):
    if x.numel() > 2**31 and not fixed:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return reference(x, residual, weight)


def right(x, residual, weight):
    return kernel(x, residual, weight, fixed=True)


def wrong(x, residual, weight):
    return kernel(x, residual, weight, fixed=False)


def trigger():
    """Only the shapes matter, and each input would take 8 GiB."""
    x = torch.empty(2**18 + 1, 8192, device="meta")
    return x, x.clone(), x[0].clone()
