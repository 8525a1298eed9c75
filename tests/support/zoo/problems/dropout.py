"""Noise in the reference."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x.tanh(), 0.25)


def get_inputs():
    return [torch.rand(32, 64)]


def get_init_inputs():
    return []
