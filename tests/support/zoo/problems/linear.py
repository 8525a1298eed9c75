"""Weights that the constructor draws."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.layer = nn.Linear(dim, dim)

    def forward(self, x):
        return self.layer(x)


def get_inputs():
    return [torch.rand(48, 128)]


def get_init_inputs():
    return [128]
