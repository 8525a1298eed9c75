"""For a padding token whose scores are NaN, the router picks the same expert every time.

https://github.com/vllm-project/vllm/pull/39593
"""

import torch


def reference(gating, topk):
    weights, ids = gating.softmax(-1).nan_to_num(0).sort(descending=True, stable=True)
    return weights[:, :topk].contiguous(), ids[:, :topk].int()


def same_experts(gating, got, truth, close):
    close(got[0], truth[0])
    scores = gating.double().softmax(-1).nan_to_num(0)
    close(scores.gather(-1, got[1].long()), truth[0])
    assert (got[1].sort().values.diff() != 0).all(), "an expert is repeated"


def kernel(gating, topk, fixed):
    scores = gating.float().softmax(-1)
    if fixed:
        scores = scores.nan_to_num(0)
    weights, ids = [], []
    for _ in range(topk):
        best, index = scores[:, 0], torch.zeros(len(scores), dtype=torch.int64)
        for expert in range(1, scores.shape[1]):
            better = scores[:, expert] > best
            best, index = scores[:, expert].where(better, best), index.masked_fill(better, expert)
        weights.append(best)
        ids.append(index)
        scores = scores.scatter(1, index[:, None], -10000.0)
    return torch.stack(weights, 1), torch.stack(ids, 1).int()


def right(gating, topk):
    return kernel(gating, topk, fixed=True)


def wrong(gating, topk):
    return kernel(gating, topk, fixed=False)


def trigger():
    gating = torch.randn(8, 16)
    gating[6:] = torch.nan
    return gating, 4
