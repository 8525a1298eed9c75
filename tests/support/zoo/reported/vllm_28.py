"""A matrix-vector product starts a number of threads that is no whole number of warps.

https://github.com/ROCm/vllm/pull/28
"""

import torch
import torch.nn.functional as F

WARP, PER_THREAD = 64, 8


def reference(weight, x):
    return x @ weight.T


def kernel(weight, x, fixed):
    by_thread = (weight.float() * x.float()).unflatten(1, (-1, PER_THREAD)).sum(-1)
    if fixed:
        by_thread = F.pad(by_thread, (0, -by_thread.shape[1] % WARP))
    total = torch.zeros(len(weight))
    for warp in range(by_thread.shape[1] // WARP):
        total += by_thread[:, warp * WARP : (warp + 1) * WARP].sum(-1)
    return total[None].to(x.dtype)


def right(weight, x):
    return kernel(weight, x, fixed=True)


def wrong(weight, x):
    return kernel(weight, x, fixed=False)


def trigger():
    return torch.rand(16, 1376).half(), torch.rand(1, 1376).half() - 0.5
