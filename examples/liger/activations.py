"""References for Liger-Kernel's activations."""

import torch
from torch import Tensor


def swiglu(a: Tensor, b: Tensor) -> Tensor:
    return torch.nn.functional.silu(a) * b


def geglu(a: Tensor, b: Tensor) -> Tensor:
    return torch.nn.functional.gelu(a, approximate="tanh") * b


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def sparsemax(x: Tensor, dim: int) -> Tensor:
    """Subtracts the threshold at which the positive remainders sum to 1.

    That is the largest, over k, of (the sum of the k largest values - 1) / k.
    """
    rows = x.movedim(dim, -1)
    rows = rows - rows.detach().amax(-1, keepdim=True)
    sums = rows.sort(descending=True).values.cumsum(-1)
    counts = torch.arange(1, rows.shape[-1] + 1, device=x.device)
    threshold = ((sums - 1) / counts).amax(-1, keepdim=True)
    return (rows - threshold).relu().movedim(-1, dim)


def masked(shape: tuple[int, ...], device: str) -> Tensor:
    """Draws scores of which a third are -inf, but never the first of a row."""
    hidden = torch.rand(shape, device=device) < 1 / 3
    hidden[..., 0] = False
    return torch.randn(shape, device=device).masked_fill(hidden, -torch.inf)
