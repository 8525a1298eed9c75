"""Without ALiBi, softmax still adds 0 times a position from unset memory, which may be NaN.

https://github.com/ggml-org/llama.cpp/pull/5574
"""

import torch


def reference(dst, x, mask, pos, scale, slope):
    bias = 0 if pos is None else slope * pos
    dst.copy_((x * scale + mask + bias).softmax(-1))


def kernel(dst, x, mask, pos, scale, slope, fixed):
    values = x * scale + mask
    if pos is not None:
        values += slope * pos
    elif not fixed:
        values += slope * dst[0]  # the output stands in for the positions, to avoid a null check
    weights = (values - values.amax(-1, keepdim=True)).exp()
    dst.copy_(weights / weights.sum(-1, keepdim=True))


def right(dst, x, mask, pos, scale, slope):
    return kernel(dst, x, mask, pos, scale, slope, fixed=True)


def wrong(dst, x, mask, pos, scale, slope):
    return kernel(dst, x, mask, pos, scale, slope, fixed=False)


def trigger():
    return torch.full((4, 32), torch.nan), torch.randn(4, 32), torch.zeros(4, 32), None, 0.125, 0.0
