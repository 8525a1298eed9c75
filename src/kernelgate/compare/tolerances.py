"""Finds the tolerances that are looser in head's spec than in base's."""

import math
from collections.abc import Iterable, Iterator, Mapping

from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.tolerance import Allowance, Tolerance, TrialTolerance
from kernelgate.spec import inherited
from kernelgate.spec.schema import CaseSection, Spec

_Side = tuple[Spec, CaseSection]


def looser_tolerances(
    base: Spec, head: Spec, cases: Mapping[str, str]
) -> Iterator[tuple[str, float]]:
    """Yields a description and the ratio new / old for each tolerance that was loosened."""
    kinds, said, seen = list(_dtypes(base, head)), set(), set()
    for label, was in cases.items():
        old, new = (base, base.cases[was]), (head, head.cases[label])
        # The cases of a matrix share their tolerances, unless those depend on sizes.
        varies = any(
            "tolerance" in at for side in (old, new) for at, _ in inherited.expressions(*side)
        )
        key = id(old[1].tolerance), id(new[1].tolerance), old[1].differentiable, varies and label
        where = f" in {label}" if old[1].tolerance or new[1].tolerance else ""
        for what, change, ratio in () if key in seen else _changes(old, new, kinds):
            if what not in said:
                said.add(what)
                yield change + where, ratio
        seen.add(key)


def _changes(base: _Side, head: _Side, kinds: list[str]) -> Iterator[tuple[object, str, float]]:
    """Yields each loosening in one case, after a key that is equal for repeats of it."""
    # Both are taken at head's sizes, so that a tolerance may grow with a size by its formula.
    sizes = inherited.sizes_of(base[1].sizes) | inherited.sizes_of(head[1].sizes)
    old, new = (TrialTolerance(_written(*side), sizes) for side in (base, head))
    if new.allow_reference_error and not old.allow_reference_error:
        yield "allow_reference_error", "allow_reference_error was turned on", math.inf
    names = list(_output_names(base[0], head[0], [*old.written, *new.written]))
    for kind in kinds:
        dtype = torch_dtype(kind)
        pairs = {now: (old.of_output(was, dtype), new.of_output(now, dtype)) for was, now in names}
        for name in inherited.differentiable(*base) if dtype.is_floating_point else ():
            pairs[f"grad_{name}"] = old.of_gradient(name, dtype), new.of_gradient(name, dtype)
        for what, pair in pairs.items():
            for bound, a, b in _looser(*pair, whole=not dtype.is_floating_point):
                now = f"{b:g}" if b < math.inf else "no bound"
                change = f"{bound} of {what} in {kind} went from {a:g} to {now}"
                yield (bound, a, b), change, b / a if a else math.inf


def _written(spec: Spec, case: CaseSection) -> list[Tolerance]:
    return [*filter(None, [case.tolerance]), spec.tolerance]


def _looser(old: Allowance, new: Allowance, whole: bool) -> Iterator[tuple[str, float, float]]:
    """Yields each bound that has grown, with its values. One that does not apply is infinite.

    For `whole` numbers, an `atol` allows only its whole part.
    """

    def bounds(one: Allowance) -> dict[str, float]:
        each = {
            "atol": one.atol // 1 if whole else one.atol,
            "rtol": one.rtol,
            "steps": one.steps or 0,
        }
        norm = math.inf if one.relative_rms is None else one.relative_rms
        return (each if one.elementwise else dict.fromkeys(each, math.inf)) | {"relative_rms": norm}

    before, after = bounds(old), bounds(new)
    for key in (key for key in before if after[key] > before[key]):
        if key != "steps" or new.elementwise:
            yield key, before[key], after[key]


def _dtypes(base: Spec, head: Spec) -> Iterable[str]:
    """Returns the dtypes that an output may have. Any kernel may return float32 or integers."""
    found = ["float32"]
    for case in base.cases.values():
        inputs = inherited.tensors(base, case).values()
        values = (base.init | case.init | inherited.scalars(base, case)).values()
        found += [
            case.dtype or base.dtype or "float32",
            *(one.dtype for one in inputs if one.dtype),
            *(one["dtype"] for one in values if isinstance(one, dict) and "dtype" in one),
        ]
    found = [kind for kind in dict.fromkeys(found) if torch_dtype(kind).is_floating_point]
    for spec in (base, head):
        written = {id(one): one for case in spec.cases.values() for one in _written(spec, case)}
        for _, layer in (part for one in written.values() for part in one.sections()):
            found += layer.dtypes
    return dict.fromkeys([*found, "int32"])


def _output_names(
    base: Spec, head: Spec, written: Iterable[Tolerance]
) -> Iterator[tuple[str, str]]:
    """Yields base's and head's name for each output, including those that `outputs` omits."""
    count = max(len(base.outputs), len(head.outputs))
    unnamed = [f"output{index}" for index in range(count)] if count > 1 else ["output"]
    old, new = ([*spec.outputs] or unnamed for spec in (base, head))
    if {*old} < {*new}:  # an output was added, perhaps in front
        new = old
    yield from zip(old, new, strict=False)
    others = (
        *head.in_place,
        *(name for one in written for name in one.outputs if name[:5] != "grad_"),
    )
    listed = {*base.outputs, *head.outputs, *(old if head.outputs else ())}
    yield from ((name, name) for name in others if name not in listed)
