"""Copies a trial's inputs into guarded buffers, with the layout that the check asks for."""

from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from kernelgate.errors import InputError
from kernelgate.problem.domain import ProbeView
from kernelgate.problem.strides import copy_into, has_strides, memory_order, offset_of
from kernelgate.problem.tensors import map_tensors
from kernelgate.worker.child.guarded_buffer import INPUT_BAND_FILLS, GuardedBuffer
from kernelgate.worker.child.wide_view import wide_view
from kernelgate.worker.protocol import Conditions

# The gap of a padded view, in elements. It keeps each row as aligned as it was.
_PADDING = 64
# The gaps of a sliced view are multiples of this. A large tensor gets none after short slices.
_SLICE_GAP, _MOST_ELEMENTS_WITH_WIDE_GAPS = 16, 1 << 20


class Placement:
    """Owns the buffers of the inputs, and refills them for the next trial where they fit.

    Because tensors are reused, a kernel that caches its results by address gives wrong answers.
    """

    def __init__(self) -> None:
        self._buffers: dict[tuple[object, ...], GuardedBuffer] = {}

    @property
    def buffers(self) -> list[GuardedBuffer]:
        return list(self._buffers.values())

    def place(self, inputs: Mapping[str, Any], conditions: Conditions) -> dict[str, Any]:
        used, self._buffers = self._buffers, {}
        fill, places = INPUT_BAND_FILLS[conditions.bands], count()
        slack, widened = conditions.slack_bytes, list[str]()

        def put(name: str, tensor: Tensor) -> Tensor:
            if not has_strides(tensor):
                return tensor
            view = conditions.view if name in conditions.viewed else None
            if view == "wide" and (wide := wide_view(tensor)) is not None:
                widened.append(name)
                return copy_into(wide, tensor)
            strides, offset = _layout(tensor, view)
            if view == "sliced" and all(strides):
                strides = _sliced(tensor, _SLICE_GAP * (1 + list(inputs).index(name) % 4))
            key = (next(places), tensor.shape, tensor.dtype, strides, offset, slack)
            # The old buffers live until all new ones exist, which therefore have other addresses.
            buffer = None if conditions.moved else used.pop(key, None)
            watched = not view or view.startswith(("padded", "sliced"))
            if buffer is None or buffer.tensor.stride() != strides:
                buffer = GuardedBuffer(name, tensor, strides, fill, offset, watched, slack)
            buffer.refill(fill)
            self._buffers[key] = buffer
            return copy_into(buffer.tensor, tensor)

        placed = {name: map_tensors(partial(put, name), value) for name, value in inputs.items()}
        if conditions.view == "wide" and not widened:
            raise InputError("no input suits so wide a stride, or its memory cannot be reserved")
        return placed


def _sliced(tensor: Tensor, gap: int) -> tuple[int, ...]:
    """Returns strides as for a slice of a tensor that is longer on every axis, or for a column."""
    if tensor.dim() == 1:
        return (2,)
    strides, length = [0] * tensor.dim(), 1
    for number, axis in enumerate(reversed(memory_order(tensor))):
        is_cheap = length >= gap or tensor.numel() <= _MOST_ELEMENTS_WITH_WIDE_GAPS
        strides[axis] = length + gap * bool(number and is_cheap)
        length = strides[axis] * tensor.size(axis)
    return tuple(strides)


def _layout(tensor: Tensor, view: ProbeView | None) -> tuple[tuple[int, ...], int]:
    """Returns the strides and the offset, in elements, for this kind of view of the tensor."""
    if view == "strided":
        return tuple(2 * step for step in tensor.stride()), 0
    if view == "transposed":
        order = memory_order(tensor)[::-1]
        return torch.empty_permuted(tensor.shape, order, device="meta").stride(), 0
    if view in ("padded_rows", "padded_outer") and tensor.dim() > 1:
        padded, strides, length = tensor.dim() - 2 if view == "padded_rows" else 0, [], 1
        for axis in reversed(range(tensor.dim())):
            strides.append(length + _PADDING * (axis == padded))
            length = strides[-1] * tensor.size(axis)
        return tuple(reversed(strides)), 0
    return tensor.stride(), 1 if view == "misaligned" else offset_of(tensor)
