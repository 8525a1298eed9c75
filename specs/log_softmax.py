"""log_softmax, or softmax, over one dimension. With `widen`, 16-bit rows give float32."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self, logarithm: bool = True, widen: bool = False, dim: int = -1) -> None:
        super().__init__()
        self.logarithm, self.widen, self.dim = logarithm, widen, dim

    def forward(self, x: Tensor) -> Tensor:
        if self.widen:
            x = x.to(torch.promote_types(x.dtype, torch.float32))
        return x.log_softmax(self.dim) if self.logarithm else x.softmax(self.dim)


def masked(shape: torch.Size, device: str) -> Tensor:
    """Logits far from zero, with a random start of each row and a third of the rest at -inf."""
    rows, cols = shape
    start = torch.randint(cols, (rows, 1), device=device)
    column = torch.arange(cols, device=device)
    hidden = (column < start) | (torch.rand(shape, device=device) < 1 / 3) & (column != start)
    return (100 + 5 * torch.randn(shape, device=device)).masked_fill(hidden, -torch.inf)
