"""Parameters that start at 1 and 0, and inputs that are never negative."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))
        self.bias = nn.Parameter(torch.zeros(dim))

    def forward(self, x):
        return (x * self.weight + self.bias).relu()


def get_inputs():
    return [torch.rand(32, 64)]


def get_init_inputs():
    return [64]
