"""With fewer than 16 keys, paged attention falls back to a kernel that ignores the pages.

https://github.com/flashinfer-ai/flashinfer/pull/3106
"""

import torch

PAGE = 16


def attend(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def gather(kv_cache, block_tables, kv_len):
    return kv_cache[block_tables].movedim(2, 0).flatten(2, 3)[:, :, :kv_len]


def reference(q, kv_cache, block_tables, kv_len):
    return attend(q, *gather(kv_cache, block_tables, kv_len))


def kernel(q, kv_cache, block_tables, kv_len, fixed):
    batch, _, dim = q.shape
    if fixed or kv_len >= 16:
        k, v = gather(kv_cache, block_tables, kv_len)
    else:
        dense = kv_cache.flatten()[: batch * kv_len * 2 * dim]
        k, v = dense.view(batch, kv_len, 2, dim).unbind(2)
    return attend(q.float(), k.float(), v.float()).to(q.dtype)


def right(q, kv_cache, block_tables, kv_len):
    return kernel(q, kv_cache, block_tables, kv_len, fixed=True)


def wrong(q, kv_cache, block_tables, kv_len):
    return kernel(q, kv_cache, block_tables, kv_len, fixed=False)


def trigger():
    return torch.randn(1, 8, 64).half(), torch.randn(1, 2, PAGE, 64).half(), torch.tensor([[0]]), 9
