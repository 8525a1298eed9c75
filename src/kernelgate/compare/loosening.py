"""Finds the edits that make head's spec less strict than base's.

Each case is reduced to its settings, after inheritance and defaults. Any change of a setting counts
as less strict, unless a rule in `_AS_STRICT` allows it. So a key that is added to the spec format
is protected even before it has a rule here.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from kernelgate.compare.comparison import Regression
from kernelgate.compare.specs import match
from kernelgate.problem.domain import USUAL_SCALES
from kernelgate.problem.fields import Section, torch_dtype
from kernelgate.spec import inherited
from kernelgate.spec.generators import Generator, Input
from kernelgate.spec.schema import CaseSection, Spec

# A setting's key in the spec, and what it applies to, such as an axis of an input.
Settings = dict[tuple[str, str], Any]
Rule = Callable[[Any, Any], bool]

_MOST_RESIZED = 4  # a size that changes by a larger factor probably tests other code paths
_MOST_SHOWN = 8
# Keys that are no requirement, that `_settings` resolves itself, or that are compared by running.
_NOT_COPIED = {
    *("version", "reference", "candidate", "build", "cases", "properties", "domain", "tolerance"),
    *("outputs", "rivals", "baselines", "sizes", "dtype", "init", "state", "inputs", "in_place"),
    *("jitter", "smallest", "scales", "views", "differentiable", "batch_invariant", "work"),
    "min_speedup",
}


def _covers(old: Generator, new: Generator) -> bool:
    """Whether the values that `new` generates cover the range of those of `old`."""
    if old.normal and new.normal:
        return new.normal.mean == old.normal.mean and new.normal.std >= old.normal.std
    for was, now in ((old.uniform, new.uniform), (old.randint, new.randint)):
        if was and now:
            return now.low <= was.low and now.high >= was.high
    return old == new


# For each key, a function of (old, new) that is true if the new value is at least as strict.
_AS_STRICT: dict[str, Rule] = {
    **dict.fromkeys(["trials", "jitter", "min_speedup", "work"], operator.le),
    **dict.fromkeys(["benchmark", "deterministic", "any_stream"], operator.le),
    **dict.fromkeys(["needs_gpu", "smallest"], operator.ge),
    **dict.fromkeys(["suites", "scales"], lambda old, new: set(old) <= set(new)),
    "size": lambda old, new: new * _MOST_RESIZED >= old,
    "generator": _covers,
    "device": lambda old, new: new in (old, None),
}


def loosenings(name: str, base: Spec, head: Spec, cases: Mapping[str, str]) -> Iterator[Regression]:
    """Yields what head's spec relaxes. `cases` maps head's name of each shared case to base's."""
    if looser := dict(_tolerances(base, head)):
        what = f"has a looser tolerance: {_listed(list(looser))}"
        yield Regression(name, "tolerance", what, max(looser.values()))
    changes = defaultdict[str, list[str]](list)
    for label, was in cases.items():
        for change in _changes(base, was, head, label):
            changes[change].append(label)
    if changes:
        said = [
            change if len(labels) == len(head.cases) else f"{change} in {', '.join(labels[:3])}"
            for change, labels in changes.items()
        ]
        yield Regression(name, "checks", f"checks less than it did: {_listed(said)}")


def _changes(base: Spec, old_label: str, head: Spec, label: str) -> Iterator[str]:
    # Inputs are matched by name, and renamed ones by position.
    before, after = list(base.inputs), list(head.inputs)
    renamed = match(before, after, operator.eq, lambda a, b: before.index(a) == after.index(b))
    old = _settings(base, base.cases[old_label], {was: now for now, was in renamed.items()})
    new = _settings(head, head.cases[label], {})
    for (key, of), was in old.items():
        what, now = f"{key} of {of}" if of else key, new.get((key, of))
        holds: Rule = _AS_STRICT.get(key, operator.eq)
        # A case that is renamed and also much larger is a new case, so the small one was removed.
        replaced = key == "size" and old_label != label
        if (key, of) not in new:
            yield f"{what} was dropped"
        elif not holds(was, now) or (replaced and not holds(now, was)):
            yield f"{what} went from {_shown(was)} to {_shown(now)}"


def _settings(spec: Spec, case: CaseSection, names: Mapping[str, str]) -> Settings:
    """Returns all settings of a case, with the inputs renamed as `names` says.

    A size is identified by where it is used, so renaming it changes nothing.
    """
    given = dict(spec) | dict(spec.properties) | dict(spec.domain) | dict(case)
    given["trials"] = case.trials or spec.trials
    found: Settings = {(key, ""): value for key, value in given.items() if key not in _NOT_COPIED}
    found["dtype", ""] = case.dtype or spec.dtype or "float32"
    extents: dict[str, str | int] = {}
    for own_name, tensor in (spec.inputs | case.inputs).items():
        name = names.get(own_name, own_name)
        if tensor is None:
            found["null", name] = True
        else:
            found |= {(key, name): value for key, value in _input(spec, case, own_name, tensor)}
            extents |= {f"axis {i} of {name}": extent for i, extent in enumerate(tensor.shape)}
    for name, value in (spec.init | case.init).items():
        if isinstance(value, str):
            extents[name] = value
        else:
            found["init", name] = inherited.with_sizes(value, case.sizes)
    extents |= {name: name for name in case.sizes if name not in extents.values()}
    for place, extent in extents.items():
        found |= {(key, place): value for key, value in _extent(spec, case, extent)}
    found |= {("generator", name): one for name, one in (spec.state | case.state).items() if one}
    for name in inherited.differentiable(spec, case):
        found["differentiable", names.get(name, name)] = True
    for baseline, floor in inherited.floors(spec, case).items():
        found["min_speedup", baseline] = floor
        found["rivals", baseline] = spec.rivals.get(baseline)
    # Count the work at fixed sizes, so that resizing a case does not look like a new formula.
    sized = case.model_copy(update={"sizes": dict.fromkeys(case.sizes, 16)})
    with suppress(ValueError):
        counts = vars(inherited.work_counts(spec, sized))
        found |= {("work", key): count for key, count in counts.items() if count}
    return found


def _input(spec: Spec, case: CaseSection, name: str, tensor: Input) -> Iterator[tuple[str, Any]]:
    generator = {key: value for key, value in tensor if key in Generator.model_fields}
    yield "generator", Generator.model_construct(**generator)
    yield from ((key, value) for key, value in tensor if key not in (*generator, "shape", "dtype"))
    yield "dtype", inherited.input_dtype(spec, case, tensor)
    centred = tensor.normal and not tensor.normal.mean and not spec.properties.stochastic
    yield "scales", spec.domain.scales.get(name, USUAL_SCALES if centred else ())
    if spec.domain.views is True or name in (spec.domain.views or ()):
        yield "views", True
    if name in spec.in_place:
        yield "in_place", True


def _extent(spec: Spec, case: CaseSection, extent: str | int) -> Iterator[tuple[str, Any]]:
    yield "size", case.sizes[extent] if isinstance(extent, str) else extent
    if jitter := (spec.jitter | case.jitter).get(str(extent)):
        yield "jitter", jitter
        yield "smallest", spec.domain.smallest.get(str(extent), 1)
    if extent in inherited.batch_sizes(spec, case):
        yield "batch_invariant", True


def _tolerances(base: Spec, head: Spec) -> Iterator[tuple[str, float]]:
    """Yields a description and the ratio new / old for each tolerance that was loosened."""
    old, new = base.tolerance, head.tolerance
    if new.allow_reference_error and not old.allow_reference_error:
        yield "allow_reference_error was turned on", math.inf
    has_gradients = any(inherited.differentiable(base, case) for case in base.cases.values())
    said = set()
    for kind in _dtypes(base, head):
        dtype = torch_dtype(kind)
        pairs = [
            (now, old.of_output(was, dtype), new.of_output(now, dtype))
            for was, now in _output_names(base, head)
        ]
        if has_gradients:
            pairs.append(("gradients", old.of_gradient(dtype), new.of_gradient(dtype)))
        for what, before, after in pairs:
            for key, was in vars(before).items():
                now = getattr(after, key)
                if not isinstance(was, bool) and now > was and (key, now) not in said:
                    said.add((key, now))
                    change = f"{key} of {what} in {kind} went from {was:g} to {now:g}"
                    yield change, now / was if was else math.inf


def _dtypes(base: Spec, head: Spec) -> Iterable[str]:
    """Returns the dtypes that an output may have. A 16-bit kernel may also return float32."""
    found = ["float32"]
    for case in base.cases.values():
        inputs = filter(None, (base.inputs | case.inputs).values())
        found += [
            case.dtype or base.dtype or "float32",
            *(one.dtype for one in inputs if one.dtype),
        ]
    found = [kind for kind in found if torch_dtype(kind).is_floating_point]
    for tolerance in (base.tolerance, head.tolerance):
        for layer in (tolerance, tolerance.gradients, *tolerance.outputs.values()):
            found += layer.dtypes
    return dict.fromkeys(found)


def _output_names(base: Spec, head: Spec) -> Iterator[tuple[str, str]]:
    """Yields base's and head's name for each output, including those that `outputs` omits."""
    count = max(len(base.outputs), len(head.outputs))
    unnamed = [f"output{index}" for index in range(count)] if count > 1 else ["output"]
    old, new = ([*spec.outputs] or unnamed for spec in (base, head))
    if {*old} < {*new}:  # an output was added, perhaps in front
        new = old
    yield from zip(old, new, strict=False)
    others = (*head.in_place, *base.tolerance.outputs, *head.tolerance.outputs)
    listed = {*base.outputs, *head.outputs, *(old if head.outputs else ())}
    yield from ((name, name) for name in others if name not in listed)


def _shown(value: object) -> str:
    if isinstance(value, Section):
        return _shown(value.model_dump(exclude_none=True))
    plain = str(list(value) if isinstance(value, tuple) else value).replace("'", "")
    return {"True": "true", "False": "false", "None": "none"}.get(plain, plain[:100])


def _listed(changes: list[str]) -> str:
    more = f"; and {len(changes) - _MOST_SHOWN} more" if changes[_MOST_SHOWN:] else ""
    return "; ".join(changes[:_MOST_SHOWN]) + more
