"""A square root has no kernel for complex64, which its dispatch asks for by name.

https://github.com/ml-explore/mlx/issues/2098
"""

import torch

FAILURE = RuntimeError, "Unable to load kernel"


def reference(x):
    return x.sqrt()


def kernel(x, fixed):
    if x.is_complex() and not fixed:
        raise RuntimeError(f"Unable to load kernel sqrt_{x.dtype}")
    return x.sqrt()


def right(x):
    return kernel(x, fixed=True)


def wrong(x):
    return kernel(x, fixed=False)


def trigger():
    return (torch.arange(3) * 1j,)
