"""A product for each group of rows, with the group's own matrix, as in a mixture of experts."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def forward(self, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
        *groups, rest = a.tensor_split(ends.tolist())
        products = [rows @ matrix for rows, matrix in zip(groups, b, strict=True)]
        return torch.cat([*products, rest.new_zeros(len(rest), b.shape[-1])])


def group_ends(shape: torch.Size, m: int, device: str) -> Tensor:
    """Some groups may be empty, and some rows may follow the last."""
    return torch.randint(m + 1, shape, dtype=torch.int32, device=device).sort().values
