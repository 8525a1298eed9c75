"""A row's offset is computed in int32, so it wraps in a tensor of over 2^31 elements.

https://github.com/fla-org/flash-linear-attention/pull/1082
"""

import torch


def reference(x):
    return x.cumsum(1)


def kernel(x, fixed):
    offsets = torch.arange(len(x), dtype=torch.int64 if fixed else torch.int32) * x.stride(0)
    inside = offsets >= 0
    return x.cumsum(1).where(inside[:, None], 0)


def right(x):
    return kernel(x, fixed=True)


def wrong(x):
    return kernel(x, fixed=False)


def trigger():
    """Only three rows of the memory are ever touched."""
    x = torch.empty(2**31 + 8, dtype=torch.int8).as_strided((3, 8), (2**30, 1))
    return (x.fill_(1),)
