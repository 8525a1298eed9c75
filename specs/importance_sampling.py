"""Self-normalised importance sampling of a diagonal Gaussian mixture from a Gaussian proposal."""

import math

import torch
from torch import Tensor, nn


def log_density(x: Tensor, mu: Tensor, std: Tensor) -> Tensor:
    """Without the constant, which cancels in the weights."""
    return (-0.5 * ((x - mu) / std).square() - std.log()).sum(-1)


class Model(nn.Module):
    def __init__(self, dim: int, num_components: int = 3) -> None:
        super().__init__()
        self.mix_weights = nn.Buffer(torch.ones(num_components) / num_components)
        self.mix_mus = nn.Buffer(torch.randn(num_components, dim) * 2)
        self.mix_stds = nn.Buffer(torch.ones(num_components, dim))
        self.q_mu = nn.Buffer(torch.zeros(dim))
        self.q_std = nn.Buffer(torch.ones(dim) * 3)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        if len(samples) == 0:
            raise ValueError("importance sampling needs at least one sample")
        by_component = log_density(samples[:, None], self.mix_mus, self.mix_stds)
        log_p = (self.mix_weights.log() + by_component).logsumexp(-1)
        weights = (log_p - log_density(samples, self.q_mu, self.q_std)).softmax(0)
        return (weights[:, None] * samples).sum(0), 1 / weights.square().sum()


def from_proposal(shape: torch.Size, q_mu: Tensor, q_std: Tensor) -> Tensor:
    return q_mu + q_std * torch.randn(shape, device=q_mu.device)


def means_near_proposal(shape: torch.Size, q_mu: Tensor, q_std: Tensor, dim: int) -> Tensor:
    return q_mu + q_std * torch.randn(shape, device=q_mu.device) / math.sqrt(dim)


def stds_near_proposal(shape: torch.Size, q_std: Tensor, dim: int) -> Tensor:
    return q_std * (-torch.rand(shape, device=q_std.device) / math.sqrt(dim)).exp()
