"""A matrix-vector product adds the sums of at most 16 warps, too few for warps of 32 threads.

https://github.com/vllm-project/vllm/pull/40827
"""

import torch
import torch.nn.functional as F

WARP, PER_THREAD, LONGEST = 32, 8, 8192


def reference(weight, x):
    return x @ weight.T


def kernel(weight, x, fixed):
    if x.shape[1] > LONGEST:
        return reference(weight.float(), x.float()).to(x.dtype)
    terms = F.pad(weight.float() * x.float(), (0, -x.shape[1] % (WARP * PER_THREAD)))
    by_warp = terms.unflatten(1, (-1, WARP * PER_THREAD)).sum(-1)
    return (by_warp if fixed else by_warp[:, :16]).sum(-1)[None].to(x.dtype)


def right(weight, x):
    return kernel(weight, x, fixed=True)


def wrong(weight, x):
    return kernel(weight, x, fixed=False)


def trigger():
    return torch.randn(8, 6144).half(), torch.randn(1, 6144).half()
