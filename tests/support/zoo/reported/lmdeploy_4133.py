"""A rotary embedding fuses its products with their sum, where the model rounds each to bfloat16.

https://github.com/InternLM/lmdeploy/pull/4133
"""

import torch

BITWISE = True


def reference(q, cos, sin):
    low, high = q.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


def kernel(q, cos, sin, fixed):
    def product(a, b):
        exact = a.float() * b.float()
        return exact.to(q.dtype).float() if fixed else exact

    low, high = q.chunk(2, -1)
    halves = product(low, cos) - product(high, sin), product(high, cos) + product(low, sin)
    return torch.cat(halves, -1).to(q.dtype)


def right(q, cos, sin):
    return kernel(q, cos, sin, fixed=True)


def wrong(q, cos, sin):
    return kernel(q, cos, sin, fixed=False)


def trigger():
    angles = torch.randn(16, 32)
    return torch.randn(2, 16, 64).bfloat16(), angles.cos().bfloat16(), angles.sin().bfloat16()
