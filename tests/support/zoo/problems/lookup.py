"""Indices, which must stay integers."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.table = nn.Embedding(50, dim)

    def forward(self, x):
        return self.table(x).sum(1)


def get_inputs():
    return [torch.randint(50, (16, 8))]


def get_init_inputs():
    return [32]
