"""Attention rotates its queries and keys inside their norm, so without the norm it does neither.

https://github.com/mirage-project/mirage/pull/429
"""

import torch
import torch.nn.functional as F


def prepared(x, cos, sin, qk_norm, rotary):
    x = F.rms_norm(x, x.shape[-1:], eps=1e-6) if qk_norm else x
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1) if rotary else x


def reference(q, k, v, cos, sin, qk_norm, rotary):
    q, k = (prepared(x, cos, sin, qk_norm, rotary) for x in (q, k))
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v, cos, sin, qk_norm, rotary, fixed):
    wide = (x.float() for x in (q, k, v, cos, sin))
    return reference(*wide, qk_norm, rotary and (qk_norm or fixed)).to(q.dtype)


def right(q, k, v, cos, sin, qk_norm, rotary):
    return kernel(q, k, v, cos, sin, qk_norm, rotary, fixed=True)


def wrong(q, k, v, cos, sin, qk_norm, rotary):
    return kernel(q, k, v, cos, sin, qk_norm, rotary, fixed=False)


def trigger():
    angles = torch.randn(8, 8)
    return *torch.randn(3, 2, 8, 16), angles.cos(), angles.sin(), False, True
