"""The mean over one dimension or several. Without `divide`, it is the sum."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(
        self,
        dim: int | tuple[int, ...] | None = None,
        keepdim: bool = False,
        dtype: torch.dtype | None = None,
        divide: bool = True,
    ) -> None:
        super().__init__()
        self.dim, self.keepdim, self.dtype, self.divide = dim, keepdim, dtype, divide

    def forward(self, x: Tensor) -> Tensor:
        reduce = x.mean if self.divide else x.sum
        return reduce(self.dim, self.keepdim, dtype=self.dtype)
