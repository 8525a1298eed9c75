"""Copies of a tensor that keep its layout in memory: axis order, gaps, broadcasts and alignment."""

from collections.abc import Sequence

import torch
from torch import Tensor

# No kernel tells apart addresses that differ by a multiple of this many elements.
_ALIGNMENT = 256


def memory_order(tensor: Tensor) -> list[int]:
    """Its axes from the outermost in. `Tensor.dim_order` takes a second to import its helpers."""
    strides, shape = tensor.stride(), tensor.shape
    return sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1))


def has_strides(tensor: Tensor) -> bool:
    """False for a sparse, nested, quantized or empty tensor."""
    ordinary = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return ordinary and tensor.numel() > 0


def offset_of(tensor: Tensor) -> int:
    """In elements past an aligned address."""
    return int(tensor.storage_offset()) % _ALIGNMENT


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from a tensor's first to its last, with the gaps between them."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def overlaps(tensor: Tensor, axis: int) -> bool:
    """Whether its slices along `axis` may share memory, as after `expand` or `unfold`."""
    step, axes = tensor.stride(axis), zip(tensor.shape, tensor.stride(), strict=True)
    others = [pair for index, pair in enumerate(axes) if index != axis]
    inside = 1 + sum((size - 1) * stride for size, stride in others if stride <= step)
    beside = any(step < stride < step * tensor.size(axis) for size, stride in others if size > 1)
    return tensor.size(axis) > 1 and (step < inside or beside)


def laid_out_as(like: Tensor, values: Tensor) -> Tensor:
    """`values` in the layout of `like`, copied if need be. Their sizes and dtypes may differ."""
    if values is like or not (has_strides(like) and has_strides(values)):
        return values
    strides, offset = _strides_for(like, values.shape), offset_of(like)
    if (values.stride(), offset_of(values)) == (strides, offset):
        return values
    room = values.new_zeros(offset + span(values.shape, strides))
    return copy_into(
        room.new_empty(0).set_(room.untyped_storage(), offset, values.shape, strides), values
    )


def transposed(values: Tensor) -> Tensor:
    """Stored with the last two axes swapped. Columns that have gaps between them keep those."""
    padded = values.stride(-2) == 1 and 1 < values.size(-2) < values.stride(-1)
    return values if padded else values.mT.contiguous().mT


def copy_into(target: Tensor, values: Tensor) -> Tensor:
    """As `copy_`, which refuses a target that is broadcast along an axis."""
    first = tuple(slice(None if step else 1) for step in target.stride())
    with torch.no_grad():
        target[first].copy_(values[first])
    return target


def _strides_for(like: Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    """Each axis keeps the gap that it has after the axes inside it."""
    if tuple(shape) == like.shape:
        return like.stride()
    strides, old_extent, new_extent = [0] * like.dim(), 1, 1
    for axis in filter(like.stride, reversed(memory_order(like))):
        strides[axis] = new_extent + max(like.stride(axis) - old_extent, 0)
        old_extent, new_extent = like.stride(axis) * like.size(axis), strides[axis] * shape[axis]
    return tuple(strides)
