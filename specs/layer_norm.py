"""A layer norm over the last dimension or, if it is not `centred`, an RMS norm."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self, width: int, centred: bool = True, eps: float = 1e-5) -> None:
        super().__init__()
        self.centred, self.eps = centred, eps
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width)) if centred else None

    def forward(self, x: Tensor) -> Tensor:
        if self.centred:
            return nn.functional.layer_norm(x, x.shape[-1:], self.weight, self.bias, self.eps)
        return nn.functional.rms_norm(x, x.shape[-1:], self.weight, self.eps)
