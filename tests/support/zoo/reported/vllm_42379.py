"""An RMS norm multiplies by its weight in float32, where the model rounds to bfloat16 first.

https://github.com/vllm-project/vllm/pull/42379
"""

import torch

BITWISE = True


def normalized(x, eps):
    wide = x.float()
    return wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()


def reference(x, weight, eps):
    return normalized(x, eps).to(weight.dtype) * weight


def kernel(x, weight, eps, fixed):
    y = normalized(x, eps)
    return ((y.to(weight.dtype).float() if fixed else y) * weight).to(x.dtype)


def right(x, weight, eps):
    return kernel(x, weight, eps, fixed=True)


def wrong(x, weight, eps):
    return kernel(x, weight, eps, fixed=False)


def trigger():
    return torch.randn(8, 128).bfloat16(), torch.randn(128).bfloat16(), 1e-6
