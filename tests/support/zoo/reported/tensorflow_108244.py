"""A softmax over channels stored in fours gives the padding a value, where it must stay zero.

https://github.com/tensorflow/tensorflow/pull/108244
"""

import torch
import torch.nn.functional as F


def reference(x):
    return F.pad(x.softmax(-1), (0, -x.shape[-1] % 4))


def kernel(x, fixed):
    channels, most = x.shape[-1], x.float().amax(-1, keepdim=True)
    weights = (F.pad(x.float(), (0, -channels % 4)) - most).exp()
    out = weights / weights[..., :channels].sum(-1, keepdim=True)
    if fixed:
        out[..., channels:] = 0
    return out.to(x.dtype)


def right(x):
    return kernel(x, fixed=True)


def wrong(x):
    return kernel(x, fixed=False)


def trigger():
    return (torch.randn(4, 6),)
