"""A loop that numbers a request's tokens starts again in every block.

https://github.com/vllm-project/vllm/issues/15908
"""

import torch

BLOCK = 1024


def reference(query_starts, cu_tokens):
    counts = cu_tokens.diff().tolist()
    return torch.cat([s + torch.arange(n) for s, n in zip(query_starts, counts, strict=True)])


def kernel(query_starts, cu_tokens, fixed):
    counts = cu_tokens.diff()
    request = torch.repeat_interleave(counts)
    within = torch.arange(len(request)) - cu_tokens[request]
    return query_starts[request] + (within if fixed else within % BLOCK)


def right(query_starts, cu_tokens):
    return kernel(query_starts, cu_tokens, fixed=True)


def wrong(query_starts, cu_tokens):
    return kernel(query_starts, cu_tokens, fixed=False)


def trigger():
    return torch.tensor([0, 2000]), torch.tensor([0, 1500, 1504])
