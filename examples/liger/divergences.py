"""References for Liger-Kernel's distances between distributions, and their inputs."""

import torch
from torch import Tensor


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def kl_div(log_q: Tensor, p: Tensor, reduction: str, log_target: bool) -> Tensor:
    """The loss is in float32 for 16-bit inputs."""
    return torch.nn.functional.kl_div(
        _wide(log_q), _wide(p), reduction=reduction, log_target=log_target
    )


def jsd(
    input: Tensor, target: Tensor, shift_labels: Tensor, ignore_index: int, beta: float
) -> Tensor:
    """beta KL(p, m) + (1 - beta) KL(q, m), with m = beta p + (1 - beta) q.

    The input is log q, and the target log p. A beta of 0 means KL(p, q), and 1 means KL(q, p).
    """

    def kl(first: Tensor, second: Tensor) -> Tensor:
        return (first.exp() * (first - second)).sum(-1)

    q, p, kept = _wide(input), _wide(target), shift_labels != ignore_index
    if beta in (0, 1):
        rows = kl(q, p) if beta else kl(p, q)
    else:
        m = q.exp().lerp(p.exp(), beta).log()
        rows = beta * kl(p, m) + (1 - beta) * kl(q, m)
    return ((rows * kept).sum() / kept.sum()).to(input.dtype)


def tvd(
    input: Tensor, target: Tensor, shift_labels: Tensor, ignore_index: int, reduction: str
) -> Tensor:
    """The loss is in float32 for 16-bit inputs."""
    kept = shift_labels != ignore_index
    terms = _wide(input - target).abs() / 2 * kept[:, None]
    rows = kept.sum()
    count = {"batchmean": rows, "mean": rows * input.shape[1]}.get(reduction, 1)
    return terms if reduction == "none" else terms.sum() / count


def log_probabilities(shape: tuple[int, ...], device: str) -> Tensor:
    return torch.randn(shape, device=device).log_softmax(-1)


def probabilities(shape: tuple[int, ...], device: str) -> Tensor:
    return torch.randn(shape, device=device).softmax(-1)
