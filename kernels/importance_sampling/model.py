"""Self-normalised importance sampling, from the CUDA sources in this folder."""

import torch
from torch import Tensor, nn

from kernelgate import load_kernels
from kernelgate.build.derivatives import wants_derivative

_forward = load_kernels(__file__).forward.default


@torch.library.register_fake(_forward, allow_override=True)
def _forward_shapes(samples: Tensor, *densities: Tensor) -> tuple[Tensor, Tensor]:
    return samples.new_empty(samples.shape[-1]), samples.new_empty(())


def importance_sampling(samples: Tensor, *densities: Tensor) -> tuple[Tensor, Tensor]:
    if wants_derivative(samples, *densities):
        raise RuntimeError(
            "importance_sampling has no gradient: detach its arguments, or call it under no_grad"
        )
    mean, ess = _forward(samples, *densities)
    return mean, ess


class ModelNew(nn.Module):
    def __init__(self, dim: int, num_components: int = 3) -> None:
        super().__init__()
        self.mix_weights = nn.Buffer(torch.full((num_components,), 1 / num_components))
        self.mix_mus = nn.Buffer(2 * torch.randn(num_components, dim))
        self.mix_stds = nn.Buffer(torch.ones(num_components, dim))
        self.q_mu = nn.Buffer(torch.zeros(dim))
        self.q_std = nn.Buffer(torch.full((dim,), 3.0))

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        return importance_sampling(
            samples, self.mix_weights, self.mix_mus, self.mix_stds, self.q_mu, self.q_std
        )
