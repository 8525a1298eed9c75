"""The largest of each row."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.amax(-1)


def get_inputs():
    return [torch.rand(64, 96)]


def get_init_inputs():
    return []
