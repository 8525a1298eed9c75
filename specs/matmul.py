"""A matrix product, or a batch of them, plus an optional bias."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def forward(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        return a @ b if bias is None else a @ b + bias


def weights(shape: torch.Size, device: str) -> Tensor:
    """Scaled as a layer's are, so that the results are near 1 and one tolerance suits every K."""
    values: Tensor = torch.randn(shape, device=device) / max(shape[-2], 1) ** 0.5
    return values
