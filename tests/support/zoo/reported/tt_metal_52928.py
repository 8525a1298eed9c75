"""A sampler gives top-k a table of indices half as wide as the logits. Only long rows read it.

https://github.com/tenstorrent/tt-metal/issues/52928
"""

import torch

MULTI_CORE_WIDTH, STRAY = 16384, 40_000


def reference(logits):
    return logits.argmax(-1)


def kernel(logits, fixed):
    halves = logits.unflatten(-1, (2, logits.shape[-1] // 2))
    values, indices = halves.max(-1)
    if (width := halves.shape[-1]) >= MULTI_CORE_WIDTH and not fixed:
        indices = indices.where(indices < width // 2, STRAY)
    best = values.argmax(-1, keepdim=True)
    return (indices.gather(-1, best) + best * width)[..., 0]


def right(logits):
    return kernel(logits, fixed=True)


def wrong(logits):
    return kernel(logits, fixed=False)


def trigger():
    return (torch.randn(8, 32768),)
