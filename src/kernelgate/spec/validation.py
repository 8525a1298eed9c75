"""Validates a document as a `Spec`, with errors that give the line and the cause."""

import difflib
from collections.abc import Iterable, Iterator, Mapping

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kernelgate.errors import InputError, unknown
from kernelgate.problem.fields import BUILT_IN_BASELINES, Section, torch_dtype
from kernelgate.problem.tolerance import BoundsByDtype
from kernelgate.problem.work import count, names_in
from kernelgate.spec.document import Complaint, Document, Place
from kernelgate.spec.inherited import (
    baselines,
    batch_sizes,
    differentiable,
    floors,
    input_dtype,
    largest_bytes,
    size_names,
    work_formulas,
    work_values,
)
from kernelgate.spec.schema import CaseSection, Spec

MAX_TENSOR_BYTES = 256 * 2**30
_SHOWN = 10
_MOST_SCALES = 16


def validate(document: Document) -> Spec:
    try:
        spec = Spec.model_validate(document.value)
    except ValidationError as error:
        complaints = _explain_all(error.errors())
    else:
        complaints = list(dict.fromkeys(_cross_check(spec)))
    if complaints:
        complaints.sort(key=lambda complaint: document.line(complaint[0]))
        lines = [f"{document.where(place)} {cause}" for place, cause in complaints[:_SHOWN]]
        raise InputError("\n".join(lines))
    return spec


def _explain_all(errors: list[ErrorDetails]) -> list[Complaint]:
    # A wrong version explains all other errors, so only it is shown. A list is also reported as
    # too short when its items are invalid, so that error is shown only if there is no other.
    version = [e for e in errors if e["loc"] == ("version",) and e["type"] != "missing"]
    causes = [error for error in errors if error["type"] != "too_short"]
    return [_explain(error) for error in (version or causes or errors)[: 5 * _SHOWN]]


def _explain(error: ErrorDetails) -> Complaint:
    place, kind = tuple(part for part in error["loc"] if part != "[key]"), error["type"]
    given = repr(error["input"])[:60] if error["input"] is not None else "empty"
    if kind == "missing":
        return place[:-1], f"the key `{place[-1]}` is missing"
    if place == ("version",):
        return place, f"this kernelgate reads version 1, not {given}"
    if kind == "extra_forbidden" and place[-2:-1] == ("work",):
        return place, f"unknown key `{place[-1]}`; use `bytes` or `operations`"
    if kind == "extra_forbidden":
        close = difflib.get_close_matches(str(place[-1]).lower(), _keys(Section), n=1)
        hint = f"; did you mean `{close[0]}`?" if close and close[0] != place[-1] else ""
        return place, f"unknown key `{place[-1]}`{hint}"
    if kind in ("model_type", "dict_type"):
        return place, f"must be a mapping of keys to values, not {given}"
    if kind == "tuple_type":
        return place, f"must be a list such as [a, b], not {given}"
    if kind == "too_short":
        return place, "must not be empty"
    if kind == "value_error":
        return place, error["msg"].removeprefix("Value error, ")
    return place, f"{error['msg'].replace('Input should', 'must')} (it is {given})"


def _keys(section: type[Section]) -> list[str]:
    return [*section.model_fields, *(k for sub in section.__subclasses__() for k in _keys(sub))]


def _cross_check(spec: Spec) -> Iterator[Complaint]:
    for name in spec.tolerance.outputs if spec.outputs else ():  # else the reference names them
        if name not in (known := (*spec.outputs, *spec.in_place)):
            cause = unknown("output", name, known) + " (`outputs` names them)"
            yield ("tolerance", "outputs", name), cause
    if spec.tolerance.gradients != BoundsByDtype() and not _has_gradients(spec):
        yield ("tolerance", "gradients"), "it has no effect, since nothing is `differentiable`"
    if len(set(spec.outputs)) < len(spec.outputs):
        yield ("outputs",), "two outputs have the same name"
    for name in spec.rivals.keys() & {"candidate", *BUILT_IN_BASELINES}:
        yield ("rivals", name), f"the name `{name}` is taken"
    yield from _check_baselines(spec, spec.baselines, ("baselines",))
    everywhere = dict.fromkeys(size for case in spec.cases.values() for size in case.sizes)
    yield from _check_jitter(spec.jitter, ("jitter",), everywhere)
    yield from _check_domain(spec)
    yield from _check_in_place(spec)
    for name, case in spec.cases.items():
        yield from _check_case(spec, case, ("cases", name), everywhere)
        yield from _check_baselines(spec, case.baselines or (), ("cases", name, "baselines"))
        yield from _check_batches(spec, case, name)
        if case.benchmark:
            yield from _check_work(spec, case, name)
        elif case.min_speedup:
            yield ("cases", name, "min_speedup"), "it has no effect, since the case is not timed"
    for key in ("work", "min_speedup"):
        if key in spec.model_fields_set and not any(c.benchmark for c in spec.cases.values()):
            yield (key,), "it has no effect, since no case is timed"


def _has_gradients(spec: Spec) -> bool:
    return any(differentiable(spec, case) for case in spec.cases.values())


def _check_in_place(spec: Spec) -> Iterator[Complaint]:
    at: Place = ("in_place",)
    for name in spec.in_place:
        if name not in spec.inputs:
            yield at, unknown("input", name, spec.inputs)
        elif spec.in_place.count(name) > 1:
            yield at, f"`{name}` is named twice"
        elif name in spec.outputs:
            yield ("outputs",), f"`{name}` is under `in_place`; name only what else is returned"
    if spec.in_place and spec.properties.stochastic:
        yield at, "it cannot be used with `stochastic`: random outputs must be returned"
    if spec.in_place and _has_gradients(spec):
        yield at, "it cannot be used with `differentiable`: it overwrites what autograd needs"


def _check_domain(spec: Spec) -> Iterator[Complaint]:
    domain, cases = spec.domain, spec.cases.values()
    jittered = [*spec.jitter, *(name for case in cases for name in case.jitter)]
    for name in domain.smallest.keys() - jittered:
        yield ("domain", "smallest", name), unknown("jittered size", name, jittered)
    for name in domain.views if isinstance(domain.views, tuple) else ():
        if name not in spec.inputs:
            yield ("domain", "views"), unknown("input", name, spec.inputs)
    for name, factors in domain.scales.items():
        at: Place = ("domain", "scales", name)
        if name not in spec.inputs:
            yield at, unknown("input", name, spec.inputs)
        elif len(factors) > _MOST_SCALES:
            yield at, f"at most {_MOST_SCALES} factors are tried"
        elif spec.inputs[name].randint and any(factor % 1 for factor in factors):
            yield at, "`randint` draws whole numbers, so their factors must be whole too"


def _check_baselines(spec: Spec, names: Iterable[str], at: Place) -> Iterator[Complaint]:
    known = [*BUILT_IN_BASELINES, *spec.rivals]
    for index, name in enumerate(names):
        if name not in known:
            yield (*at, index), unknown("baseline", name, known) + " (`rivals` adds others)"


def _check_work(spec: Spec, case: CaseSection, name: str) -> Iterator[Complaint]:
    values = work_values(spec, case)
    for key, formula in work_formulas(spec, case).items():
        at: Place = ("cases", name, "work", key) if getattr(case.work, key) else ("work", key)
        try:
            for size in set(names_in(formula)) - values.keys():
                raise ValueError(unknown("size", size, values))
            count(formula, values)
        except ValueError as error:
            yield at, f"in the case {name}: {error}"
    at = ("min_speedup",) if case.min_speedup is None else ("cases", name, "min_speedup")
    for baseline in floors(spec, case).keys() - baselines(spec, case):
        yield at, f"`{baseline}` is not among the `baselines` of the case {name}"


def _check_batches(spec: Spec, case: CaseSection, name: str) -> Iterator[Complaint]:
    own = case.batch_invariant is not None
    at = ("cases", name, "batch_invariant") if own else ("properties", "batch_invariant")
    shapes = [tensor.shape for tensor in (spec.inputs | case.inputs).values() if tensor]
    named = dict.fromkeys(size for shape in shapes for _, size in size_names(shape, ()))
    built_from = {size for _, size in size_names(list((spec.init | case.init).values()), ())}
    for size in batch_sizes(spec, case):
        if spec.properties.stochastic:
            yield at, "random outputs cannot be compared across batches"
        elif isinstance(size, int):
            yield at, "`true` needs a size's name as the first axis of the first input"
        elif size not in named:
            yield at, f"in the inputs of the case {name}: {unknown('size', size, named)}"
        elif size in built_from:
            yield at, f"`{size}` is an argument of the constructor, so it cannot be a batch size"
        elif any(shape.count(size) > 1 for shape in shapes):
            yield at, f"an input has `{size}` on two axes, so it cannot be a batch size"


def _check_jitter(
    jitter: Mapping[str, float], at: Place, sizes: Mapping[str, object]
) -> Iterator[Complaint]:
    return (((*at, name), unknown("size", name, sizes)) for name in jitter if name not in sizes)


def _check_case(
    spec: Spec, case: CaseSection, at: Place, everywhere: Mapping[str, None]
) -> Iterator[Complaint]:
    yield from _check_jitter(case.jitter, (*at, "jitter"), case.sizes)
    used: list[tuple[Place, str]] = []
    for name, value in (spec.init | case.init).items():
        place: Place = (*at, "init", name) if name in case.init else ("init", name)
        used += size_names(value, place)
        if isinstance(value, dict) and list(value) != ["literal"]:
            yield place, "a mapping is passed as {literal: {...}}"
    arguments = list(used)
    for name, tensor in (spec.inputs | case.inputs).items():
        place = (*at, "inputs", name) if name in case.inputs else ("inputs", name)
        if name not in spec.inputs:
            yield place, unknown("input", name, spec.inputs)
        if tensor is None:
            continue
        used += size_names(tensor.shape, (*place, "shape"))
        dtype = input_dtype(spec, case, tensor)
        if (tensor.normal or tensor.uniform) and not torch_dtype(dtype).is_floating_point:
            yield place, f"normal and uniform cannot draw {dtype}; use randint"
        if (size := largest_bytes(spec, case, tensor)) > MAX_TENSOR_BYTES:
            cause = f"`{name}` cannot fit: it needs {size >> 30:,} GiB, and the limit is"
            yield (*at, "sizes"), f"{cause} {MAX_TENSOR_BYTES >> 30} GiB"
    for place, name in used:
        if name not in everywhere:
            hint = " (text is passed as {literal: text})" if (place, name) in arguments else ""
            yield place, unknown("size", name, everywhere) + hint
        elif name not in case.sizes:
            yield (*at, "sizes"), f"the size `{name}` is missing"
