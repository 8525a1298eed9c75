"""The reference for Liger-Kernel's rotary embedding, and its inputs as a model has them."""

import torch
from torch import Tensor


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Rotates the first `rotated` features of each head. Feature i pairs with i + rotated / 2."""
    half = cos.shape[-1] // 2
    cos, sin = cos[:, None, :, :half], sin[:, None, :, :half]

    def rotate(x: Tensor) -> Tensor:
        first, second, rest = x.tensor_split((half, 2 * half), -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1)

    return rotate(q), rotate(k)


def projected(shape: tuple[int, ...], device: str) -> Tensor:
    """Draws [batch, heads, tokens, dim] with each token's heads together in memory."""
    batch, heads, tokens, dim = shape
    return torch.randn(batch, tokens, heads, dim, device=device).transpose(1, 2)


def _angles(shape: tuple[int, ...], device: str) -> Tensor:
    tables, tokens, rotated = shape
    positions = 1 + torch.arange(tables * tokens, device=device).view(tables, tokens, 1)
    speeds = 10000 ** -(torch.arange(0, rotated, 2, device=device) / rotated)
    angles: Tensor = positions * speeds.repeat(2)
    return angles


def cosines(shape: tuple[int, ...], device: str) -> Tensor:
    return _angles(shape, device).cos()


def sines(shape: tuple[int, ...], device: str) -> Tensor:
    return _angles(shape, device).sin()
