"""A matrix-vector kernel has a variant for each number of tokens, and those for 2 and 3 are wrong.

The thread names only that condition. Here, they compute every other row.

https://github.com/ikawrakow/ik_llama.cpp/pull/446
"""

import torch


def reference(x, weight):
    return x @ weight.T


def kernel(x, weight, fixed):
    rows_in_kernel = 1 if len(x) < 4 else 2
    rows_in_launch = rows_in_kernel if fixed else 1 if len(x) == 1 else 2
    out = x.new_zeros(len(x), len(weight))
    for row in range(rows_in_kernel):
        out[:, row::rows_in_launch] = x @ weight[row::rows_in_launch].T
    return out


def right(x, weight):
    return kernel(x, weight, fixed=True)


def wrong(x, weight):
    return kernel(x, weight, fixed=False)


def trigger():
    return torch.randn(3, 32), torch.randn(8, 32)
