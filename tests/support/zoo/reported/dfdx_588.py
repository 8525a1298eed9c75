"""A gather finds an output's row by dividing by the input's width, and not by its own.

https://github.com/chelsea0x3b/dfdx/pull/588
"""

import torch


def reference(x, index):
    return x.gather(1, index)


def kernel(x, index, fixed):
    row = torch.arange(index.numel()) // (index if fixed else x).shape[1]
    return x[row, index.flatten()].view(index.shape)


def right(x, index):
    return kernel(x, index, fixed=True)


def wrong(x, index):
    return kernel(x, index, fixed=False)


def trigger():
    return torch.randn(4, 8), torch.randint(8, (4, 3))
