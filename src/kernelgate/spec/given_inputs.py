"""Varies inputs that a user's code made, where no spec says what they may be."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernelgate.problem.definition import TrialData
from kernelgate.problem.domain import FreeSize, Variation
from kernelgate.problem.strides import has_strides, laid_out_as
from kernelgate.problem.tensors import is_wide_float, map_tensors, tensors_in

_SHORTEST_SORTED = 8
_CHUNK = 1 << 24
_FIRST_VALUES = 16


def varied(name: str, value: Any, variation: Variation, dtype: torch.dtype | None) -> Any:
    """The input `name`, cut to the variation's sizes, with its change of values, and in `dtype`."""

    def vary(tensor: Tensor) -> Tensor:
        change, values = variation.values.get(name), tensor
        if change and change.pattern:  # its values depend on the dtype
            values = change.applied_to(
                tensor.to(dtype) if dtype and is_wide_float(tensor) else tensor
            )
        elif change and is_free(tensor) and not (change.factor < 0 and _is_sorted(tensor)):
            values = change.applied_to(tensor)
        return laid_out_as(tensor, values.to(dtype) if dtype and is_wide_float(tensor) else values)

    if name in variation.omitted or (name in variation.values and not tensors_in(value)):
        return variation.values[name].applied_to_argument(value)
    if isinstance(value, Tensor) and value.layout == torch.strided:
        ends = [variation.sizes.get(f"{name}.{axis}") for axis in range(value.dim())]
        if any(end is not None for end in ends):
            value = laid_out_as(value, value[tuple(map(slice, ends))].clone())
    return map_tensors(vary, value)


def extents_of(inputs: Mapping[str, Any]) -> dict[str, int]:
    """The extent of each axis, under a name such as `x.0`."""
    return {
        f"{name}.{axis}": extent
        for name, value in inputs.items()
        for axis, extent in enumerate(value.shape if isinstance(value, Tensor) else ())
    }


def guess_sizes(draw: TrialData) -> tuple[FreeSize, ...]:
    """Axes of equal extent are taken to be one size, which is fixed if a weight has it too."""
    fixed = {0, 1, *(extent for tensor in draw.state.values() for extent in tensor.shape)}
    extents = dict.fromkeys(extent for extent in draw.sizes.values() if extent not in fixed)
    groups = {e: tuple(name for name in draw.sizes if draw.sizes[name] == e) for e in extents}
    return tuple(FreeSize(names, 1, extent) for extent, names in groups.items())


def free_inputs(draw: TrialData) -> list[str]:
    return [name for name, value in draw.inputs.items() if any(map(is_free, tensors_in(value)))]


def unstructured_inputs(draw: TrialData) -> tuple[str, ...]:
    """The inputs in which single values may change: free ones, unless sorted or symmetric."""
    tensors = {name: one for name, one in draw.inputs.items() if isinstance(one, Tensor)}
    free = {name: one for name, one in tensors.items() if is_free(one)}
    return tuple(name for name, one in free.items() if not (_is_sorted(one) or _is_symmetric(one)))


def index_inputs(draw: TrialData) -> dict[str, tuple[int, ...]]:
    """The integer inputs that may be indices drawn one by one: no offsets, and no permutation."""
    return {
        name: ()
        for name, one in draw.inputs.items()
        if isinstance(one, Tensor) and one.dtype in (torch.int32, torch.int64) and has_strides(one)
        if one.dim() and (one[..., 1:] < one[..., :-1]).any() and not _is_permutation(one)
    }


def is_free(tensor: Tensor) -> bool:
    """Whether its values may be changed. Counts, labels, masks and probabilities may not."""
    if not is_wide_float(tensor) or tensor.layout != torch.strided or not tensor.numel():
        return False
    if _starts_free(tensor):
        return True
    sums = tensor.sum(-1, dtype=torch.float32)
    normalised = tensor.dim() and bool(((sums - 1).abs() < 1e-2).all() and tensor.min() >= 0)
    return not normalised and any(part.frac().any() for part in tensor.flatten().split(_CHUNK))


def _starts_free(tensor: Tensor) -> bool:
    """The first values nearly always decide `is_free`, which saves two passes over the tensor."""
    if not tensor.dim():
        return False
    first: list[float] = tensor[(0,) * (tensor.dim() - 1)][:_FIRST_VALUES].tolist()
    return any(value % 1 for value in first) and (min(first) < 0 or sum(first) > 1.1)


def _is_sorted(tensor: Tensor) -> bool:
    if tensor.shape[-1:] < (_SHORTEST_SORTED,):
        return False
    return bool((tensor[..., 1:] >= tensor[..., :-1]).all())


def _is_symmetric(tensor: Tensor) -> bool:
    """Judged by the first row and column. A matrix that is minus its transpose counts too."""
    if tensor.dim() < 2 or not 1 < tensor.size(-1) == tensor.size(-2):
        return False
    return bool(tensor[..., 0, :].abs().allclose(tensor[..., 0].abs()))


def _is_permutation(tensor: Tensor) -> bool:
    def is_complete(values: Tensor) -> bool:
        return bool((values.sort().values.diff() == 1).all())

    return is_complete(tensor) or is_complete(tensor.ravel())
