"""So wide that every output is below the tolerance."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.softmax(-1)


def get_inputs():
    return [torch.rand(4, 40000)]


def get_init_inputs():
    return []
