"""Works out a case's settings, which it either sets itself or inherits from the spec."""

import math
from collections.abc import Iterator
from typing import Any

from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.tensors import main_dtype
from kernelgate.problem.work import WorkCounts, count
from kernelgate.spec.document import Place
from kernelgate.spec.generators import Input
from kernelgate.spec.schema import CaseSection, Spec


def input_dtype(spec: Spec, case: CaseSection, tensor: Input) -> str:
    return tensor.dtype or case.dtype or spec.dtype or "float32"


def largest_bytes(spec: Spec, case: CaseSection, tensor: Input) -> int:
    jitter = spec.jitter | case.jitter
    sizes = {name: size + int(size * jitter.get(name, 0)) for name, size in case.sizes.items()}
    shape = [sizes.get(extent, 0) if isinstance(extent, str) else extent for extent in tensor.shape]
    return math.prod(shape) * torch_dtype(input_dtype(spec, case, tensor)).itemsize


def batch_sizes(spec: Spec, case: CaseSection) -> tuple[str | int, ...]:
    """Returns the sizes in which the case is batch-invariant. A number among them is invalid."""
    chosen = (
        spec.properties.batch_invariant if case.batch_invariant is None else case.batch_invariant
    )
    if chosen is True:
        first = next(filter(None, (spec.inputs | case.inputs).values()), None)
        return first.shape[:1] if first and first.shape else (1,)
    return tuple(dict.fromkeys(chosen or ()))


def work_values(spec: Spec, case: CaseSection) -> dict[str, int]:
    inputs = filter(None, (spec.inputs | case.inputs).values())
    dtype = main_dtype([torch_dtype(input_dtype(spec, case, tensor)) for tensor in inputs])
    return {"itemsize": dtype.itemsize} | case.sizes


def work_formulas(spec: Spec, case: CaseSection) -> dict[str, str]:
    return spec.work.model_dump(exclude_none=True) | case.work.model_dump(exclude_none=True)


def work_counts(spec: Spec, case: CaseSection) -> WorkCounts:
    values = work_values(spec, case)
    counts = {key: count(formula, values) for key, formula in work_formulas(spec, case).items()}
    return WorkCounts(**counts)


def baselines(spec: Spec, case: CaseSection) -> tuple[str, ...]:
    usual = (*spec.baselines, *(() if "baselines" in spec.model_fields_set else spec.rivals))
    return tuple(dict.fromkeys(usual if case.baselines is None else case.baselines))


def differentiable(spec: Spec, case: CaseSection) -> tuple[str, ...]:
    return spec.properties.differentiable if case.differentiable is None else case.differentiable


def floors(spec: Spec, case: CaseSection) -> dict[str, float]:
    return spec.min_speedup if case.min_speedup is None else case.min_speedup


def size_names(value: Any, place: Place) -> Iterator[tuple[Place, str]]:
    """Yields the size names in a shape or a constructor argument, each with its place."""
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from size_names(item, (*place, index))


def with_sizes(value: Any, sizes: dict[str, int]) -> Any:
    """Returns a shape or a constructor argument with each size name replaced by its value."""
    if isinstance(value, list | tuple):
        return tuple(with_sizes(item, sizes) for item in value)
    if isinstance(value, dict):
        return value.get("literal", value)
    return sizes[value] if isinstance(value, str) else value
