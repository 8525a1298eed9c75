"""A bfloat16 product converts C wrongly when it loads it, which only matters if beta is not 0.

The thread does not say how. Here, the bits go to the low half of the float32.

https://github.com/OpenMathLib/OpenBLAS/pull/5483
"""

import torch


def reference(a, b, c, alpha, beta):
    c.addmm_(a, b, alpha=alpha, beta=beta)


def kernel(a, b, c, alpha, beta, fixed):
    total = alpha * (a.float() @ b.float())
    if beta:
        low_half = (c.bfloat16().view(torch.int16).int() & 0xFFFF).view(torch.float32)
        total += beta * (c.float() if fixed else low_half)
    c.copy_(total)


def right(a, b, c, alpha, beta):
    return kernel(a, b, c, alpha, beta, fixed=True)


def wrong(a, b, c, alpha, beta):
    return kernel(a, b, c, alpha, beta, fixed=False)


def trigger():
    return *(torch.randn(8, 8).bfloat16() for _ in range(3)), 1.0, 1.0
