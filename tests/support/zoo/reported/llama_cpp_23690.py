"""A Hadamard transform may start before the kernel that writes its input ends, and does not wait.

Here, an input's attribute `unfinished` holds what is in its memory until that kernel ends.

https://github.com/ggml-org/llama.cpp/pull/23690
"""

import torch
import torch.nn.functional as F


def reference(x):
    for bit in range(x.shape[-1].bit_length() - 1):
        low, high = x.unflatten(-1, (-1, 2, 1 << bit)).unbind(-2)
        x = torch.stack([low + high, low - high], -2).flatten(-3)
    return x * x.shape[-1] ** -0.5


def kernel(x, fixed):
    return reference(x if fixed else getattr(x, "unfinished", x))


def right(x):
    return kernel(x, fixed=True)


def wrong(x):
    return kernel(x, fixed=False)


def trigger():
    x = torch.randn(4, 64)
    x.unfinished = F.pad(x[:3], (0, 0, 0, 1))
    return (x,)
