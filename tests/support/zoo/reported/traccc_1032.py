"""A track fitter swaps its block size and its grid size, so a launch for many tracks fails.

https://github.com/acts-project/traccc/pull/1032
"""

import torch

FAILURE = RuntimeError, "invalid configuration"
THREADS = 64


def reference(hits):
    """The slope of a line through each track's hits, which lie on equally spaced layers."""
    layers = torch.linspace(-1, 1, hits.shape[1], dtype=hits.dtype)
    return hits @ layers / layers.square().sum()


def kernel(hits, fixed):
    blocks = -(-len(hits) // THREADS)
    if (THREADS if fixed else blocks) > 1024:
        raise RuntimeError("CUDA error: invalid configuration argument")
    return reference(hits)


def right(hits):
    return kernel(hits, fixed=True)


def wrong(hits):
    return kernel(hits, fixed=False)


def trigger():
    return (torch.randn(70000, 4),)
