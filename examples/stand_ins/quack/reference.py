"""The references, generators and judge of the specs for quack's operators."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def _wide(x: Tensor) -> Tensor:
    """Like `x.float()`, but leaves float64 as it is."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rmsnorm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    scale = None if weight is None else _wide(weight)
    return nn.functional.rms_norm(_wide(x), x.shape[-1:], scale, eps).to(x.dtype)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def some_ignored(rows: int, classes: int, device: str) -> Tensor:
    target = torch.randint(classes, (rows,), device=device)
    return target.where(torch.rand(rows, device=device) > 0.3, -100)


def cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: str, inplace_backward: bool
) -> Tensor:
    return nn.functional.cross_entropy(_wide(x), target, weight, reduction=reduction)


def topk(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, indices = x.topk(k)
    return values, indices.int()


def any_tied_index(
    x: Tensor, got: tuple[Tensor, Tensor], truth: tuple[Tensor, Tensor], close: Callable[..., bool]
) -> None:
    values, indices = got
    close(values, truth[0])
    close(x.gather(-1, indices.long()), truth[0])
    assert indices.sort().values.diff().all(), "an index is repeated"


def varlen_gemm(
    A: Tensor,
    B: Tensor,
    bias: Tensor | None,
    alpha: float,
    cu_seqlens_m: Tensor,
    A_idx: Tensor | None,
    tuned: bool,
) -> Tensor:
    groups = (A if A_idx is None else A.index_select(0, A_idx)).split(cu_seqlens_m.diff().tolist())
    products = [alpha * (rows @ matrix) for rows, matrix in zip(groups, B, strict=True)]
    if bias is not None:
        products = [one + row for one, row in zip(products, bias, strict=True)]
    return torch.cat(products).to(A.dtype)


def rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
    inplace: bool,
    seqlen_offsets: Tensor | None,
) -> Tensor:
    """Multiplies each pair of values, as a complex number, by cos + i sin."""
    batch, length, half = *x.shape[:2], cos.shape[1]
    starts = [0] * batch if seqlen_offsets is None else seqlen_offsets.tolist()
    table = torch.complex(_wide(cos), _wide(sin))
    turns = torch.stack([table[start : start + length, None] for start in starts])
    axis, shape = (-1, (half, 2)) if interleaved else (-2, (2, half))
    z = torch.complex(*_wide(x)[..., : 2 * half].unflatten(-1, shape).unbind(axis)) * turns
    turned = torch.stack([z.real, z.imag], axis).flatten(-2).to(x.dtype)
    return torch.cat([turned, x[..., 2 * half :]], -1)
