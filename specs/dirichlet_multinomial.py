"""The Dirichlet-multinomial log-likelihood, without the multinomial coefficient."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.zeros(vocab_size))

    def forward(self, counts: Tensor) -> Tensor:
        alpha = self.log_alpha.exp()
        alpha_total, count_total = alpha.sum(), counts.sum(-1)
        per_word = (counts + alpha).lgamma() - alpha.lgamma()
        return alpha_total.lgamma() - (count_total + alpha_total).lgamma() + per_word.sum(-1)


def sparse_counts(shape: torch.Size, device: str) -> Tensor:
    """Fractional counts, in one place of a hundred."""
    return 5 * torch.rand(shape, device=device) * (torch.rand(shape, device=device) < 0.01)


def skewed_counts(shape: torch.Size, device: str) -> Tensor:
    """Mostly near zero, and now and then in the millions: the terms cancel when one dominates."""
    return (16 * torch.rand(shape, device=device) ** 8).exp().floor() - 1
