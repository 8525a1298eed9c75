"""Buffers that change with each call."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.convolution = nn.Conv2d(3, dim, 3)
        self.norm = nn.BatchNorm2d(dim)

    def forward(self, x):
        return self.norm(self.convolution(x))


def get_inputs():
    return [torch.rand(8, 3, 12, 12)]


def get_init_inputs():
    return [8]
