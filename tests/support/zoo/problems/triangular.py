"""Inputs with a structure that a kernel may count on."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, a, b):
        return a @ b


def get_inputs():
    return [torch.rand(48, 48).triu(), torch.rand(48, 48).triu()]


def get_init_inputs():
    return []
