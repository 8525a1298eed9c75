"""RMS normalisation, from the C++ source in this folder."""

import torch
from torch import Tensor, nn

from kernelgate import load_kernels

native = load_kernels(__file__)


class ModelNew(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = native.forward(x, self.weight)
        return out
