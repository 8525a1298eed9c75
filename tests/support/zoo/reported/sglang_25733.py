"""Four exponents are packed into a word without masking the mantissas, which spill into them.

https://github.com/sgl-project/sglang/pull/25733
"""

import torch


def reference(scales):
    return (scales.frexp().exponent + 126).to(torch.uint8)


def kernel(scales, fixed):
    bits = scales.contiguous().view(torch.int32)
    if fixed:
        bits = bits & 0x7F800000
    a, b, c, d = bits.unflatten(1, (-1, 4)).unbind(-1)
    words = (a >> 23) | (b >> 15) | (c >> 7) | (d << 1)
    return torch.stack([(words >> shift) & 255 for shift in (0, 8, 16, 24)], -1).flatten(1).byte()


def right(scales):
    return kernel(scales, fixed=True)


def wrong(scales):
    return kernel(scales, fixed=False)


def trigger():
    return (torch.rand(2, 32) + 0.01,)
