"""Checks that the keys of a spec agree with each other."""

from collections.abc import Iterable, Iterator, Mapping

from kernelgate.errors import unknown
from kernelgate.problem.expression import evaluate, names_in
from kernelgate.problem.fields import BUILT_IN_BASELINES, torch_dtype
from kernelgate.problem.tolerance import BoundsByDtype, Tolerance
from kernelgate.problem.work import count
from kernelgate.spec.document import Complaint, Place
from kernelgate.spec.generators import Input
from kernelgate.spec.inherited import (
    baselines,
    batch_sizes,
    differentiable,
    expressions,
    floors,
    input_bytes,
    input_dtype,
    place_in,
    sizes_of,
    tensors,
    work_formulas,
    work_values,
)
from kernelgate.spec.ranges import largest_sizes, size_fault
from kernelgate.spec.schema import CaseSection, Spec
from kernelgate.spec.sequences import KEYS, check_sequences, check_some_case_is_cut
from kernelgate.spec.values import hint_for_text, size_names

MAX_TENSOR_BYTES = 256 * 2**30
_MOST_SCALES = 16


def cross_check(spec: Spec) -> Iterator[Complaint]:
    cases = spec.cases.values()
    gradients = {name for case in cases for name in differentiable(spec, case)}
    drawn = {name for case in cases for name in tensors(spec, case)}
    everywhere = dict.fromkeys(size for case in cases for size in case.sizes)
    yield from _check_tolerance(spec, spec.tolerance, ("tolerance",), gradients)
    if len(set(spec.outputs)) < len(spec.outputs):
        yield ("outputs",), "two outputs have the same name"
    for name in spec.rivals.keys() & {"candidate", *BUILT_IN_BASELINES}:
        yield ("rivals", name), f"the name `{name}` is taken"
    yield from _check_baselines(spec, spec.baselines, ("baselines",))
    free = {name: 0 for case in cases for name, n in case.sizes.items() if not isinstance(n, str)}
    yield from _check_jitter(spec.jitter, ("jitter",), everywhere, free)
    yield from _check_domain(spec, everywhere, drawn)
    yield from _check_written(spec, drawn, bool(gradients))
    if spec.judge and spec.properties.stochastic:
        yield ("judge",), "it cannot be used with `stochastic`, which compares the values itself"
    valid = True
    for label, case in spec.cases.items():
        for complaint in _check_case(spec, case, label, everywhere, gradients):
            valid = False
            yield complaint
    yield from check_some_case_is_cut(spec) if valid else ()
    for key in ("work", "min_speedup"):
        if key in spec.model_fields_set and not any(case.benchmark for case in cases):
            yield (key,), "it has no effect, since no case is timed"


def _check_case(
    spec: Spec, case: CaseSection, label: str, everywhere: Mapping[str, None], gradients: set[str]
) -> Iterator[Complaint]:
    at: Place = ("cases", label)
    free = {name: 0 for name, size in case.sizes.items() if not isinstance(size, str)}
    yield from _check_jitter(case.jitter, (*at, "jitter"), case.sizes, free)
    yield from _check_baselines(spec, case.baselines or (), (*at, "baselines"))
    for name in case.inputs.keys() - spec.inputs.keys():
        yield (*at, "inputs", name), unknown("input", name, spec.inputs)
    if case.tolerance:
        own = gradients if case.differentiable is None else set(case.differentiable)
        yield from _check_tolerance(spec, case.tolerance, (*at, "tolerance"), own)
    checks = ("differentiable", "batch_invariant", *KEYS)
    for key in ("benchmark", "trials", "jitter", "tolerance", *checks):
        if case.raises and key in case.model_fields_set and getattr(case, key):
            yield (*at, key), "it has no effect, since the case only `raises`"
    if case.min_speedup and not case.benchmark:
        yield (*at, "min_speedup"), "it has no effect, since the case is not timed"
    if faults := list(_check_names(spec, case, label, everywhere)):
        yield from faults
    elif fault := size_fault(spec, label, {}):
        own_place = fault[0][0] == "cases" and len(spec.cases) == 1
        yield fault[0], fault[1] if own_place else f"{fault[1]} (in the case {label})"
    else:
        yield from _check_values(spec, case, label)
        yield from _check_batches(spec, case, label)
        yield from check_sequences(spec, case, label)
        yield from _check_work(spec, case, label) if case.benchmark else ()


def _check_names(
    spec: Spec, case: CaseSection, label: str, everywhere: Mapping[str, None]
) -> Iterator[Complaint]:
    for place, text in expressions(spec, case, label):
        is_argument = "value" in place[2:] or "init" in (place[0], *place[2:3])
        try:
            names = names_in(text, everywhere)
        except ValueError as error:
            yield place, f"{error}{hint_for_text(text) if is_argument else ''}"
            continue
        for name in names:
            if name not in everywhere:
                hint = hint_for_text(name) if is_argument and name == text else ""
                yield place, unknown("size", name, everywhere) + hint
            elif name not in case.sizes:
                yield ("cases", label, "sizes"), f"the size `{name}` is missing"


def _check_values(spec: Spec, case: CaseSection, label: str) -> Iterator[Complaint]:
    sizes = sizes_of(case.sizes)
    for place, text in expressions(spec, case, label):
        try:
            if evaluate(text, sizes) < 0 and "tolerance" in (place[0], *place[2:3]):
                yield place, f"`{text}` is negative in the case {label}"
        except ValueError as error:
            yield place, str(error)
    if (largest := largest_sizes(spec, case)) and not size_fault(spec, label, largest):
        sizes = sizes_of(case.sizes, largest)
    for name, tensor in tensors(spec, case).items():
        place, dtype = place_in(case, label, "inputs", name), input_dtype(spec, case, tensor)
        floating = torch_dtype(dtype).is_floating_point
        if (tensor.normal or tensor.uniform) and not floating:
            yield place, f"normal and uniform cannot draw {dtype}; use randint"
        if tensor.offsets and (floating or dtype == "bool"):
            yield place, f"offsets are integers, and cannot be {dtype}"
        if (size := input_bytes(spec, case, tensor, sizes)) > MAX_TENSOR_BYTES:
            cause = f"`{name}` cannot fit: it needs {size >> 30:,} GiB, and the limit is"
            yield ("cases", label, "sizes"), f"{cause} {MAX_TENSOR_BYTES >> 30} GiB"


def _check_tolerance(
    spec: Spec, tolerance: Tolerance, at: Place, gradients: set[str]
) -> Iterator[Complaint]:
    known = (*spec.outputs, *spec.in_place, *(f"grad_{name}" for name in sorted(gradients)))
    for name in tolerance.outputs if spec.outputs else ():  # else the reference names them
        if name not in known:
            cause = unknown("output", name, known) + " (`outputs` names them)"
            yield (*at, "outputs", name), cause
    if tolerance.gradients != BoundsByDtype() and not gradients:
        yield (*at, "gradients"), "it has no effect, since nothing is `differentiable`"


def _check_tensor_name(spec: Spec, name: str, drawn: set[str], at: Place) -> Iterator[Complaint]:
    if name not in spec.inputs:
        yield at, unknown("input", name, spec.inputs)
    elif name not in drawn and not isinstance(spec.inputs[name], Input):
        yield at, f"`{name}` is not a tensor"


def _check_written(spec: Spec, drawn: set[str], has_gradients: bool) -> Iterator[Complaint]:
    written = (*spec.in_place, *spec.may_overwrite)
    for key in ("in_place", "may_overwrite"):
        for name in getattr(spec, key):
            yield from _check_tensor_name(spec, name, drawn, (key,))
            if written.count(name) > 1:
                yield (key,), f"`{name}` is named twice under `in_place` and `may_overwrite`"
    for name in (name for name in spec.in_place if name in spec.outputs):
        yield ("outputs",), f"`{name}` is under `in_place`; name only what else is returned"
    if spec.in_place and spec.properties.stochastic:
        yield ("in_place",), "it cannot be used with `stochastic`: random outputs must be returned"
    if spec.in_place and has_gradients:
        cause = "it cannot be used with `differentiable`. If the call returns the input that it"
        yield ("in_place",), f"{cause} changes, list that under `may_overwrite`"


def _check_domain(spec: Spec, sizes: Mapping[str, None], drawn: set[str]) -> Iterator[Complaint]:
    domain, cases = spec.domain, spec.cases.values()
    jittered = [*spec.jitter, *dict.fromkeys(name for case in cases for name in case.jitter)]
    for name in domain.smallest.keys() - jittered:
        yield ("domain", "smallest", name), unknown("jittered size", name, jittered)
    for name, step in domain.multiple_of.items():
        if name not in sizes or step == 0:
            cause = "must be at least 1" if name in sizes else unknown("size", name, sizes)
            yield ("domain", "multiple_of", name), cause
    for name in () if isinstance(domain.views, bool) else domain.views:
        yield from _check_tensor_name(spec, name, drawn, ("domain", "views"))
    for kind, names in domain.kinds.items():
        for name in () if isinstance(names, bool) else names:
            yield from _check_tensor_name(spec, name, drawn, ("domain", kind))
    for name, factors in domain.scales.items():
        yield from _check_tensor_name(spec, name, drawn, at := ("domain", "scales", name))
        own = spec.inputs.get(name)
        if len(factors) > _MOST_SCALES:
            yield at, f"at most {_MOST_SCALES} factors are tried"
        elif isinstance(own, Input) and own.randint and any(factor % 1 for factor in factors):
            yield at, "`randint` draws whole numbers, so their factors must be whole too"


def _check_baselines(spec: Spec, names: Iterable[str], at: Place) -> Iterator[Complaint]:
    known = [*BUILT_IN_BASELINES, *spec.rivals]
    for index, name in enumerate(names):
        if name not in known:
            yield (*at, index), unknown("baseline", name, known) + " (`rivals` adds others)"


def _check_work(spec: Spec, case: CaseSection, name: str) -> Iterator[Complaint]:
    for key, formula in work_formulas(spec, case).items():
        at: Place = ("cases", name, "work", key) if getattr(case.work, key) else ("work", key)
        try:
            count(formula, work_values(spec, case))
        except ValueError as error:
            yield at, f"in the case {name}: {error}"
    at = ("min_speedup",) if case.min_speedup is None else ("cases", name, "min_speedup")
    for baseline in floors(spec, case).keys() - baselines(spec, case):
        yield at, f"`{baseline}` is not among the `baselines` of the case {name}"


def _check_batches(spec: Spec, case: CaseSection, name: str) -> Iterator[Complaint]:
    own = case.batch_invariant is not None
    at = ("cases", name, "batch_invariant") if own else ("properties", "batch_invariant")
    for size in () if case.raises else batch_sizes(spec, case):
        shapes = [tensor.shape for tensor in tensors(spec, case).values()]
        named = dict.fromkeys(one for shape in shapes for one in shape if one in case.sizes)
        others = [
            text
            for place, text in expressions(spec, case)
            if {"tolerance", "domain"}.isdisjoint(place) and not (text == size and "shape" in place)
        ]
        if spec.properties.stochastic:
            yield at, "random outputs cannot be compared across batches"
        elif isinstance(size, int) or (size not in named and any(size in s for s in shapes)):
            yield at, "`true` needs a size's name as the first axis of the first input"
        elif size not in named:
            yield at, f"in the inputs of the case {name}: {unknown('size', size, map(str, named))}"
        elif size in size_names(list((spec.init | case.init).values()), case.sizes):
            yield at, f"`{size}` is an argument of the constructor, so it cannot be a batch size"
        elif size in size_names(others, case.sizes):
            yield at, f"`{size}` is used in an expression, so it cannot be a batch size"
        elif any(shape.count(size) > 1 for shape in shapes):
            yield at, f"an input has `{size}` on two axes, so it cannot be a batch size"


def _check_jitter(
    jitter: Mapping[str, float], at: Place, sizes: Mapping[str, object], free: Mapping[str, object]
) -> Iterator[Complaint]:
    for name in jitter:
        if name not in sizes:
            yield (*at, name), unknown("size", name, sizes)
        elif name not in free and jitter[name]:
            yield (*at, name), f"`{name}` is computed from other sizes; jitter those"
