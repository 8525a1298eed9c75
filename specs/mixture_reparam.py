"""A reparameterised draw from each row's Gaussian mixture, and the mixture's density there."""

import math

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self, latent_dim: int, num_components: int = 1) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(num_components)) if num_components > 1 else None

    def forward(self, mu: Tensor, log_var: Tensor) -> tuple[Tensor, Tensor]:
        mu, log_var, log_weights = self.mixture(mu, log_var)
        chosen = draw_index(log_weights.expand(len(mu), -1))
        centre, std = component(mu, log_var, chosen)
        z = centre + std * torch.randn_like(centre)
        return z, log_joint(z, mu, log_var, log_weights).logsumexp(-1)

    def mixture(self, mu: Tensor, log_var: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if mu.dim() == 2:
            return mu[:, None], log_var[:, None], mu.new_zeros(1)
        return mu, log_var, mu.new_zeros(1) if self.logits is None else self.logits.log_softmax(0)


def draw_index(logits: Tensor) -> Tensor:
    return (logits - (-torch.rand_like(logits).log()).log()).argmax(-1)


def component(mu: Tensor, log_var: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    index = chosen[:, None, None].expand(-1, 1, mu.shape[-1])
    return mu.gather(1, index)[:, 0], (0.5 * log_var.gather(1, index)[:, 0]).exp()


def log_joint(z: Tensor, mu: Tensor, log_var: Tensor, log_weights: Tensor) -> Tensor:
    squares = (z[:, None] - mu).square() * (-log_var).exp()
    return log_weights - 0.5 * (squares + log_var + math.log(2 * math.pi)).sum(-1)


def replay(
    model: Model, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    """The outputs for the noise that explains z.

    The values are exact for any choice of component. The gradients are those of the likeliest,
    so they can be checked only where the components lie far apart.
    """
    mu, log_var, log_weights = model.mixture(*inputs)
    centre, std = component(mu, log_var, log_joint(outputs[0], mu, log_var, log_weights).argmax(-1))
    z = centre + std * ((outputs[0] - centre) / std).detach()
    return z, log_joint(z, mu, log_var, log_weights).logsumexp(-1)


def uniforms(model: Model, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> Tensor:
    """Columns 0 to D - 1 stand for the noise, and column D for the component.

    A component drawn from its posterior given z has, with z, the joint distribution of the true
    one. So it follows the weights, and z's offset from it is standard normal and independent of it.
    """
    mu, log_var, log_weights = model.mixture(*inputs)
    chosen = draw_index(log_joint(outputs[0], mu, log_var, log_weights))
    centre, std = component(mu, log_var, chosen)
    weights = log_weights.exp()
    place = weights.cumsum(0)[chosen] - weights[chosen] * torch.rand(len(mu), device=mu.device)
    noise = torch.special.ndtr((outputs[0] - centre) / std)
    return torch.cat([noise, place.clamp(0, 1)[:, None]], dim=1)
