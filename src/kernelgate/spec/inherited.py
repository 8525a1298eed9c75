"""Works out a case's settings, which it either sets itself or inherits from the spec."""

import math
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from kernelgate.problem.domain import USUAL_VIEWS, View
from kernelgate.problem.expression import extent, names_in
from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.tensors import main_dtype
from kernelgate.problem.work import WorkCounts, count
from kernelgate.spec.document import Place
from kernelgate.spec.generators import Input
from kernelgate.spec.schema import CaseSection, Spec
from kernelgate.spec.values import Scalar, expressions_in

# What `views` promises if it names no kinds. A kernel can pass the usual three and yet ignore the
# row stride, if it copies only inputs whose last stride is not 1.
_ALL_VIEWS: tuple[View, ...] = (*USUAL_VIEWS, "padded_rows")


def sizes_of(written: Mapping[str, int | str], changed: Mapping[str, int] = {}) -> dict[str, int]:
    """Returns a case's sizes, with the derived ones worked out. Raises `ValueError`."""
    given = {**written, **changed}
    sizes = {name: size for name, size in given.items() if not isinstance(size, str)}
    if needs := {n: names_in(size, given) for n, size in given.items() if isinstance(size, str)}:
        try:
            for name in filter(needs.__contains__, TopologicalSorter(needs).static_order()):
                sizes[name] = extent(given[name], sizes)
        except CycleError as error:
            raise ValueError(f"`{error.args[1][0]}` is computed from itself") from None
    return {name: sizes[name] for name in given}


def tensors(spec: Spec, case: CaseSection) -> dict[str, Input]:
    inputs = spec.inputs | case.inputs
    return {name: one for name, one in inputs.items() if isinstance(one, Input)}


def scalars(spec: Spec, case: CaseSection) -> dict[str, Any]:
    inputs = spec.inputs | case.inputs
    return {name: one.value for name, one in inputs.items() if isinstance(one, Scalar)}


def arguments_vary(spec: Spec) -> bool:
    """Whether the cases differ in their arguments that are no tensors."""
    arguments = (spec.init | case.init | scalars(spec, case) for case in spec.cases.values())
    first = next(arguments)
    return any(other != first for other in arguments)


def place_in(case: CaseSection, label: str, section: str, name: str) -> Place:
    """Returns where a case gets the entry `name` of `section` from."""
    return ("cases", label, section, name) if name in getattr(case, section) else (section, name)


def expressions(spec: Spec, case: CaseSection, label: str = "") -> Iterator[tuple[Place, str]]:
    """Yields each expression that the case uses, with its place. `work` is left out."""
    for name, size in case.sizes.items():
        yield from expressions_in(size, ("cases", label, "sizes", name))
    for name, value in (spec.init | case.init).items():
        yield from expressions_in(value, place_in(case, label, "init", name))
    for name, generator in (spec.state | case.state).items():
        yield from generator.expressions(place_in(case, label, "state", name)) if generator else ()
    for name, one in (spec.inputs | case.inputs).items():
        place = place_in(case, label, "inputs", name)
        if isinstance(one, Scalar):
            yield from expressions_in(one.value, (*place, "value"))
        else:
            yield from expressions_in(one.shape, (*place, "shape"))
            yield from one.expressions(place)
    for owner, tolerance in (((), spec.tolerance), (("cases", label), case.tolerance)):
        for keys, own in tolerance.sections() if tolerance else ():
            by_dtype = ((("dtypes", kind), one) for kind, one in own.dtypes.items())
            for more, bounds in (((), own), *by_dtype):
                texts = ((key, value) for key, value in bounds if isinstance(value, str))
                yield from (((*owner, "tolerance", *keys, *more, key), text) for key, text in texts)
    for key in ("smallest", "multiple_of"):
        for name in getattr(spec.domain, key).keys() & case.sizes.keys():
            yield from expressions_in(getattr(spec.domain, key)[name], ("domain", key, name))


def input_dtype(spec: Spec, case: CaseSection, tensor: Input) -> str:
    return tensor.dtype or ("int32" if tensor.offsets else case.dtype or spec.dtype or "float32")


def input_bytes(spec: Spec, case: CaseSection, tensor: Input, sizes: Mapping[str, int]) -> int:
    itemsize = torch_dtype(input_dtype(spec, case, tensor)).itemsize
    return math.prod(extent(one, sizes) for one in tensor.shape) * itemsize


def views(spec: Spec, case: CaseSection) -> dict[str, tuple[View, ...]]:
    own, chosen = tensors(spec, case), spec.domain.views
    if not isinstance(chosen, dict):
        chosen = dict.fromkeys(own if chosen is True else chosen or (), _ALL_VIEWS)
    return {name: kinds for name, kinds in chosen.items() if name in own}


def batch_sizes(spec: Spec, case: CaseSection) -> tuple[str | int, ...]:
    """Returns the sizes in which the case is batch-invariant. A number among them is invalid."""
    chosen = (
        spec.properties.batch_invariant if case.batch_invariant is None else case.batch_invariant
    )
    if chosen is True:
        first = next(iter(tensors(spec, case).values()), None)
        return first.shape[:1] if first and first.shape else (1,)
    return tuple(dict.fromkeys(chosen or ()))


def work_values(spec: Spec, case: CaseSection) -> dict[str, int]:
    inputs = tensors(spec, case).values()
    dtype = main_dtype([torch_dtype(input_dtype(spec, case, tensor)) for tensor in inputs])
    return {"itemsize": dtype.itemsize} | sizes_of(case.sizes)


def work_formulas(spec: Spec, case: CaseSection) -> dict[str, str]:
    return {key: text for work in (spec.work, case.work) for key, text in work if text}


def work_counts(spec: Spec, case: CaseSection) -> WorkCounts:
    formulas = work_formulas(spec, case)
    values = work_values(spec, case) if formulas else {}
    return WorkCounts(**{key: count(formula, values) for key, formula in formulas.items()})


def baselines(spec: Spec, case: CaseSection) -> tuple[str, ...]:
    usual = (*spec.baselines, *(() if "baselines" in spec.model_fields_set else spec.rivals))
    return tuple(dict.fromkeys(usual if case.baselines is None else case.baselines))


def differentiable(spec: Spec, case: CaseSection) -> tuple[str, ...]:
    own = spec.properties.differentiable if case.differentiable is None else case.differentiable
    # An optional tensor, such as a bias, has no gradient in the cases that pass None for it.
    return tuple(name for name in own if case.inputs.get(name, True) != _NONE)


def floors(spec: Spec, case: CaseSection) -> dict[str, float]:
    return spec.min_speedup if case.min_speedup is None else case.min_speedup


_NONE = Scalar(value=None)
