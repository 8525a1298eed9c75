"""A block with a NaN should get the NaN scale, but a clamp that ignores NaN gives it the least.

https://github.com/pytorch/ao/pull/4271
"""

import torch

BLOCK, FP8_MAX = 32, 448


def reference(x):
    top = x.unflatten(1, (-1, BLOCK)).abs().amax(-1).double()
    exponent = (top / FP8_MAX).log2().ceil().clamp(-127, 127)
    return (exponent + 127).nan_to_num(255).to(torch.uint8)


def kernel(x, fixed):
    top = x.float().unflatten(1, (-1, BLOCK)).abs().amax(-1)
    exponent = (top / FP8_MAX).log2().ceil().fmax(torch.tensor(-127.0)).fmin(torch.tensor(127.0))
    scales = (exponent + 127).to(torch.uint8)
    return scales.masked_fill(top.isnan(), 255) if fixed else scales


def right(x):
    return kernel(x, fixed=True)


def wrong(x):
    return kernel(x, fixed=False)


def trigger():
    x = torch.randn(4, 64).bfloat16()
    x[1, 5] = torch.nan
    return (x,)
