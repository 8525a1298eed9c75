"""Copies tensors while keeping their memory layout: axis order, gaps, broadcasts and alignment."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Addresses that differ by a multiple of this many elements are equally aligned for any kernel.
_ALIGNMENT = 256
# The lengths of a first axis that a stride of under 2^31 can spread over more than 2^31 elements,
# and that touch few pages.
WIDE_ROWS = range(3, 257)


def memory_order(tensor: Tensor) -> list[int]:
    """Returns the axes from outermost to innermost. `Tensor.dim_order` is slow on first use."""
    strides, shape = tensor.stride(), tensor.shape
    return sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1))


def has_strides(tensor: Tensor) -> bool:
    """Returns False for a sparse, nested, quantized or empty tensor."""
    ordinary = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return ordinary and tensor.numel() > 0


def offset_of(tensor: Tensor) -> int:
    """Returns how many elements the tensor starts past an aligned address."""
    return int(tensor.storage_offset()) % _ALIGNMENT


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Returns the number of elements from a tensor's first to its last, including the gaps."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def overlaps(tensor: Tensor, axis: int) -> bool:
    """Returns whether slices along `axis` may share memory, as after `expand` or `unfold`."""
    step, axes = tensor.stride(axis), zip(tensor.shape, tensor.stride(), strict=True)
    others = [pair for index, pair in enumerate(axes) if index != axis]
    inside = 1 + sum((size - 1) * stride for size, stride in others if stride <= step)
    beside = any(step < stride < step * tensor.size(axis) for size, stride in others if size > 1)
    return tensor.size(axis) > 1 and (step < inside or beside)


def laid_out_as(like: Tensor, values: Tensor) -> Tensor:
    """Returns `values` in the layout of `like`, copying if needed. Sizes and dtypes may differ."""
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
    """Returns the same values, stored with the last two axes swapped.

    A tensor that is already stored so, with padding between its columns, keeps that padding.
    """
    padded = values.stride(-2) == 1 and 1 < values.size(-2) < values.stride(-1)
    return values if padded else values.mT.contiguous().mT


def copy_into(target: Tensor, values: Tensor) -> Tensor:
    """Copies like `copy_`, but also accepts a target that is broadcast along an axis."""
    first = tuple(slice(None if step else 1) for step in target.stride())
    with torch.no_grad():
        target[first].copy_(values[first])
    return target


def _strides_for(like: Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    """Returns strides for `shape` with the axis order and the padding of `like`."""
    if tuple(shape) == like.shape:
        return like.stride()
    strides, old_extent, new_extent = [0] * like.dim(), 1, 1
    for axis in filter(like.stride, reversed(memory_order(like))):
        strides[axis] = new_extent + max(like.stride(axis) - old_extent, 0)
        old_extent, new_extent = like.stride(axis) * like.size(axis), strides[axis] * shape[axis]
    return tuple(strides)
