"""Values past a sequence's end in the cache are multiplied by 0, so a NaN there spreads.

https://github.com/Dao-AILab/flash-attention/issues/1745
"""

import torch

BLOCK = 32


def reference(q, k_cache, v_cache, cache_seqlens):
    rows = zip(q, k_cache, v_cache, cache_seqlens.tolist(), strict=True)
    scale = q.shape[-1] ** -0.5
    return torch.stack([(x @ k[:n].T * scale).softmax(-1) @ v[:n] for x, k, v, n in rows])


def kernel(q, k_cache, v_cache, cache_seqlens, fixed):
    out = q.new_empty(q.shape)
    for row, length in enumerate(cache_seqlens.tolist()):
        loaded = -(-length // BLOCK) * BLOCK
        k, v = k_cache[row, :loaded].float(), v_cache[row, :loaded].float()
        valid = torch.arange(len(k)) < length
        scores = (q[row].float() @ k.T * q.shape[-1] ** -0.5).where(valid, -torch.inf)
        if fixed:
            v = v.where(valid[:, None], 0)
        out[row] = scores.softmax(-1) @ v
    return out


def right(q, k_cache, v_cache, cache_seqlens):
    return kernel(q, k_cache, v_cache, cache_seqlens, fixed=True)


def wrong(q, k_cache, v_cache, cache_seqlens):
    return kernel(q, k_cache, v_cache, cache_seqlens, fixed=False)


def trigger():
    q, k, v = (torch.randn(2, 3, 64).half() for _ in range(3))
    k[0, 1:] = v[0, 1:] = torch.nan
    return q, k, v, torch.tensor([1, 3], dtype=torch.int32)
