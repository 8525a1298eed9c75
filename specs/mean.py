"""The mean over one dimension or several."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(
        self,
        dim: int | tuple[int, ...] | None = None,
        keepdim: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.dim, self.keepdim, self.dtype = dim, keepdim, dtype

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(self.dim, self.keepdim, dtype=self.dtype)
