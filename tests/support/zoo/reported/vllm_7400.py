"""With tiles of 64 columns, a product stores as many results as for 128, over its neighbour's.

https://github.com/vllm-project/vllm/issues/7400
"""

import torch
import torch.nn.functional as F


def reference(x, weight):
    return x @ weight


def kernel(x, weight, fixed):
    columns = weight.shape[1]
    tile = 64 if columns % 128 else 128
    stored = tile if fixed else 128
    out = x.new_empty(len(x), columns + 128)
    for start in reversed(range(0, columns, tile)):
        results = x @ weight[:, start : start + tile]
        out[:, start : start + stored] = F.pad(results, (0, stored - tile))
    return out[:, :columns].contiguous()


def right(x, weight):
    return kernel(x, weight, fixed=True)


def wrong(x, weight):
    return kernel(x, weight, fixed=False)


def trigger():
    return torch.randn(4, 32), torch.randn(32, 192)
