"""MLA loads a whole page of the cache, so a NaN in a slot that is not in use reaches the output.

https://github.com/flashinfer-ai/flashinfer/pull/942
"""

import torch


def reference(q, ckv, page_table, kv_lens, scale):
    outputs = []
    for query, pages, length in zip(q, page_table, kv_lens.tolist(), strict=True):
        kv = ckv[pages].flatten(0, 1)[:length]
        outputs.append((query @ kv.T * scale).softmax(-1) @ kv)
    return torch.stack(outputs)


def kernel(q, ckv, page_table, kv_lens, scale, fixed):
    out, page_size = q.new_empty(q.shape), ckv.shape[1]
    for row, length in enumerate(kv_lens.tolist()):
        kv = ckv[page_table[row, : -(-length // page_size)]].flatten(0, 1).float()
        valid = torch.arange(len(kv)) < length
        if fixed:
            kv = kv.where(valid[:, None], 0)
        scores = (q[row].float() @ kv.T * scale).where(valid, -torch.inf)
        out[row] = scores.softmax(-1) @ kv
    return out


def right(q, ckv, page_table, kv_lens, scale):
    return kernel(q, ckv, page_table, kv_lens, scale, fixed=True)


def wrong(q, ckv, page_table, kv_lens, scale):
    return kernel(q, ckv, page_table, kv_lens, scale, fixed=False)


def trigger():
    ckv = torch.randn(2, 16, 32).half()
    ckv[1, 10] = torch.nan
    return torch.randn(1, 4, 32).half(), ckv, torch.tensor([[0, 1]]), torch.tensor([20]), 0.2
