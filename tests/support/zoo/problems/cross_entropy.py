"""A reference that refuses inputs outside 0 to 1, and a scalar result."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, p, label):
        return nn.functional.binary_cross_entropy(p, label)


def get_inputs():
    return [torch.rand(64, 32), torch.randint(2, (64, 32)).float()]


def get_init_inputs():
    return []
