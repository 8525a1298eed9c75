"""Top-k counts its candidates with a counter that wraps, so many zeros overwrite the best ones.

https://github.com/sony/nnabla-ext-cuda/pull/494
"""

import torch
import torch.nn.functional as F

SLOTS = 1024


def reference(x, k):
    return x.topk(k).values


def kernel(x, k, fixed):
    """Each value that is at least the k-th goes into a buffer, which is then sorted."""
    least, rows = x.topk(k).values[:, -1:], torch.arange(len(x))[:, None]
    chosen = ~(x <= least) if fixed else ~(x < least)
    count = chosen.cumsum(1)
    kept = chosen & (count > count[:, -1:] - SLOTS)  # a later value takes an earlier one's slot
    buffer = least.repeat(1, min(x.shape[1], SLOTS) + 1)
    buffer[rows, ((count - 1) % SLOTS).where(kept, -1)] = x
    return buffer[:, :-1].sort(descending=True).values[:, :k]


def right(x, k):
    return kernel(x, k, fixed=True)


def wrong(x, k):
    return kernel(x, k, fixed=False)


def trigger():
    return F.pad(torch.rand(2, 4), (0, 2000)), 10
