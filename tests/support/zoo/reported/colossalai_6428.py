"""A fused rotary embedding computes half of the queries from the keys, and the reverse.

https://github.com/hpcaitech/ColossalAI/issues/6428
"""

import torch


def rotated(first, second, cos, sin):
    (a, b), (c, d) = first.chunk(2, -1), second.chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([a * cos - b * sin, c * sin + d * cos], -1)


def reference(q, k, cos, sin):
    return rotated(q, q, cos, sin), rotated(k, k, cos, sin)


def kernel(q, k, cos, sin, fixed):
    if fixed:
        return reference(q, k, cos, sin)
    return rotated(q, k, cos, sin), rotated(q, k, cos, sin)


def right(q, k, cos, sin):
    return kernel(q, k, cos, sin, fixed=True)


def wrong(q, k, cos, sin):
    return kernel(q, k, cos, sin, fixed=False)


def trigger():
    angles = torch.randn(8, 8)
    return *torch.randn(2, 8, 2, 16), angles.cos(), angles.sin()
