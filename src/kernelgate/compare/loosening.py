"""Finds the edits that make head's spec less strict than base's.

Each case is reduced to its settings, after inheritance and defaults. Any change of a setting counts
as less strict, unless a rule in `_AS_STRICT` allows it. So a key that is added to the spec format
is protected even before it has a rule here.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, get_args

from kernelgate.compare.comparison import Regression
from kernelgate.compare.specs import match
from kernelgate.compare.tolerances import looser_tolerances
from kernelgate.finds import Find
from kernelgate.problem.domain import USUAL_SCALES, InputKind, Kind
from kernelgate.problem.expression import extent as extent_of
from kernelgate.problem.expression import names_in, respelt
from kernelgate.problem.fields import Section, torch_dtype
from kernelgate.problem.requirement import admits_all
from kernelgate.spec import inherited, sequences
from kernelgate.spec.generators import Generator, Input
from kernelgate.spec.ranges import steps
from kernelgate.spec.schema import CaseSection, PaddingSection, Spec
from kernelgate.spec.values import Scalar, size_names, with_sizes

# A setting's key in the spec, and what it applies to, such as an axis of an input.
Settings = dict[tuple[str, str], Any]
Rule = Callable[[Any, Any], bool]

_MOST_RESIZED = 4  # a size that changes by a larger factor probably tests other code paths
_MOST_SHOWN = 8
_UNFILLED = "real values"  # the padding of an input that `fill` does not name
# Keys that are no requirement, that `_settings` resolves itself, or that are compared by running.
_NOT_COPIED = {
    *("version", "reference", "candidate", "build", "cases", "properties", "domain", "tolerance"),
    *("outputs", "rivals", "baselines", "sizes", "dtype", "init", "state", "inputs", "in_place"),
    *("jitter", "smallest", "scales", "views", "differentiable", "batch_invariant", "work"),
    *("min_speedup", "matrix", "point", "multiple_of", "may_overwrite", *sequences.KEYS),
}


def _covers(old: Generator, new: Generator) -> bool:
    """Whether the values that `new` generates cover the range of those of `old`."""
    if old.normal and new.normal:
        return new.normal.mean == old.normal.mean and _at_most(old.normal.std, new.normal.std)
    if old.offsets and new.offsets:
        shorter = _at_most(new.offsets.shortest, old.offsets.shortest)
        return shorter and new.offsets.total == old.offsets.total
    if old.randint and new.randint and new.randint.distinct > old.randint.distinct:
        return False
    for was, now in ((old.uniform, new.uniform), (old.randint, new.randint)):
        if was and now:
            return _at_most(now.low, was.low) and _at_most(was.high, now.high)
    return old == new


def _promises_as_much(
    old: bool | tuple[str, ...] | None, new: bool | tuple[str, ...] | None
) -> bool:
    """Compares the values of a kind of probe. A list leaves out the other inputs."""
    if isinstance(old, tuple) and isinstance(new, tuple):
        return set(old) <= set(new)
    return (not old and old is not None) or new in (old, True)


def _at_most(a: float | str, b: float | str) -> bool:
    return a == b if isinstance(a, str) or isinstance(b, str) else a <= b


# For each key, a function of (old, new) that is true if the new value is at least as strict.
_AS_STRICT: dict[str, Rule] = {
    **dict.fromkeys(["trials", "jitter", "min_speedup", "work"], operator.le),
    **dict.fromkeys(["benchmark", "deterministic", "any_stream"], operator.le),
    **dict.fromkeys(["cuda_graph", "compiles", "same_strides"], operator.le),
    **dict.fromkeys(["needs_gpu", "smallest", "may_overwrite"], operator.ge),
    **dict.fromkeys(["suites", "scales", "views"], lambda old, new: set(old) <= set(new)),
    "padding": lambda old, new: new in (old, _UNFILLED),
    "padding_invariant": lambda old, new: set(old) <= set(new),
    "size": lambda old, new: new * _MOST_RESIZED >= old,
    "generator": _covers,
    **dict.fromkeys(["device", "setup"], lambda old, new: new in (old, None)),
    **dict.fromkeys(["requires", "requires of the spec"], lambda old, new: admits_all(new, old)),
    "raises": lambda old, new: set(new) <= set(old) and bool(new) == bool(old),
    **dict.fromkeys(["multiple_of", "step"], lambda old, new: old % new == 0),
    **dict.fromkeys(get_args(Kind), _promises_as_much),
}


def loosenings(name: str, base: Spec, head: Spec, cases: Mapping[str, str]) -> Iterator[Regression]:
    """Yields what head's spec relaxes. `cases` maps head's name of each shared case to base's."""
    if looser := dict(looser_tolerances(base, head, cases)):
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


def lost_finds(
    name: str, base: Iterable[Find], head: Sequence[Find], cases: Mapping[str, str]
) -> Iterator[Regression]:
    """Reports base's finds that head lacks or has changed. A removed case is reported elsewhere."""

    def is_kept(old: Find) -> bool:
        return any(cases.get(new.case) == old.case and new.is_same_draw(old) for new in head)

    lost = [one for one in base if one.case in cases.values() and not is_kept(one)]
    if lost:
        said = [f"the find {one.file_name} ({one}) is gone or changed" for one in lost]
        yield Regression(name, "checks", f"checks less than it did: {_listed(said)}")


def _changes(base: Spec, old_label: str, head: Spec, label: str) -> Iterator[str]:
    before, after = base.cases[old_label], head.cases[label]
    inputs, sizes = _renamed(base.inputs, head.inputs), _renamed(before.sizes, after.sizes)
    old = _settings(base, before, inputs, sizes)
    new = _settings(head, after, {}, {name: name for name in after.sizes})
    for (key, of), was in old.items():
        what, now = f"{key} of {of}" if of else key, new.get((key, of))
        if was is None and isinstance(now, tuple) and key in get_args(InputKind):
            was = _usually_probed(head, after, key)
        holds: Rule = _AS_STRICT.get(key, operator.eq)
        # A case that is renamed and also much larger is a new case, so the small one was removed.
        replaced = key == "size" and old_label != label
        if (key, of) not in new:
            yield f"{what} was dropped"
        elif not holds(was, now) or (replaced and not holds(now, was)):
            yield f"{what} went from {_shown(was)} to {_shown(now)}"


def _usually_probed(spec: Spec, case: CaseSection, kind: str) -> tuple[str, ...]:
    """Returns the inputs that this kind of probe may vary if `domain` does not name it."""
    inputs = inherited.tensors(spec, case)
    dtypes = {name: torch_dtype(inherited.input_dtype(spec, case, inputs[name])) for name in inputs}
    if kind in ("repeated_indices", "sentinels"):
        return tuple(
            n for n, one in inputs.items() if one.randint or not dtypes[n].is_floating_point
        )
    free = [name for name, one in inputs.items() if one.normal or one.uniform]
    masks = [name for name in inputs if kind == "zero_rows" and str(dtypes[name]) == "torch.bool"]
    return (*([name for name in free if len(inputs[name].shape) > 1] or free), *masks)


def _renamed(old: Iterable[str], new: Iterable[str]) -> dict[str, str]:
    """Returns head's name for each of base's. A name that is gone is matched by its position."""
    before, after = list(old), list(new)
    found = match(before, after, operator.eq, lambda a, b: before.index(a) == after.index(b))
    return {name: name for name in before} | {was: now for now, was in found.items()}


def _settings(
    spec: Spec, case: CaseSection, names: Mapping[str, str], of_sizes: Mapping[str, str]
) -> Settings:
    """Returns all settings of a case, with inputs renamed by `names` and sizes by `of_sizes`.

    A size is identified by where it is used, so renaming it changes nothing.
    """
    given = dict(spec) | dict(spec.properties) | dict(spec.domain) | dict(case)
    given |= {"trials": case.trials or spec.trials, "requires of the spec": spec.requires}
    sizes = inherited.sizes_of(case.sizes)
    found: Settings = {(key, ""): value for key, value in given.items() if key not in _NOT_COPIED}
    found["dtype", ""] = case.dtype or spec.dtype or "float32"
    extents: dict[str, str | int] = {}
    for own_name, tensor in (spec.inputs | case.inputs).items():
        name = names.get(own_name, own_name)
        if isinstance(tensor, Scalar) and isinstance(tensor.value, str) and tensor.value in sizes:
            extents[name] = tensor.value
        elif isinstance(tensor, Scalar):
            found["value", name] = _argument(tensor.value, of_sizes)
        else:
            found |= {(key, name): value for key, value in _input(spec, case, own_name, tensor)}
            extents |= {f"axis {i} of {name}": extent for i, extent in enumerate(tensor.shape)}
    for name, value in (spec.init | case.init).items():
        if isinstance(value, str) and value in sizes:
            extents[name] = value
        else:
            found["init", name] = _argument(value, of_sizes)
    extents |= {of_sizes[name]: name for name in case.sizes if name not in extents.values()}
    for place, extent in extents.items():
        found |= {(key, place): value for key, value in _extent(spec, case, extent, sizes)}
    found |= {("generator", name): one for name, one in (spec.state | case.state).items() if one}
    for name in inherited.differentiable(spec, case):
        found["differentiable", names.get(name, name)] = True
    for baseline, floor in inherited.floors(spec, case).items():
        found["min_speedup", baseline] = floor
        found["rivals", baseline] = spec.rivals.get(baseline)
    # Count the work at fixed sizes, so that resizing a case does not look like a new formula.
    sized = case.model_copy(update={"sizes": dict.fromkeys(sizes, 16)})
    with suppress(ValueError):
        counts = vars(inherited.work_counts(spec, sized))
        found |= {("work", key): count for key, count in counts.items() if count}
    return {
        (key, of): _respelt(value, of_sizes) if key in ("generator", "expression") else value
        for (key, of), value in found.items()
    }


def _argument(value: Any, of_sizes: Mapping[str, str]) -> Any:
    """An expression counts by its text, so that resizing a case does not change it."""
    if isinstance(value, list | tuple):
        return tuple(_argument(item, of_sizes) for item in value)
    if isinstance(value, str) and names_in(value, of_sizes):
        return respelt(value, of_sizes)
    return with_sizes(value, {})


def _respelt(value: Any, of_sizes: Mapping[str, str]) -> Any:
    if isinstance(value, Section):
        own = {key: _respelt(one, of_sizes) for key, one in value if key != "python"}
        return value.model_copy(update=own)
    return respelt(value, of_sizes) if isinstance(value, str) else value


def _input(spec: Spec, case: CaseSection, name: str, tensor: Input) -> Iterator[tuple[str, Any]]:
    generator = {key: value for key, value in tensor if key in Generator.model_fields}
    yield "generator", Generator.model_construct(**generator)
    yield from ((key, value) for key, value in tensor if key not in (*generator, "shape", "dtype"))
    yield "dtype", inherited.input_dtype(spec, case, tensor)
    centred = tensor.normal and not tensor.normal.mean and not spec.properties.stochastic
    yield "scales", spec.domain.scales.get(name, USUAL_SCALES if centred else ())
    if kinds := inherited.views(spec, case).get(name):
        yield "views", kinds
    yield "may_overwrite", name in spec.may_overwrite
    if name in spec.in_place:
        yield "in_place", True
    for section in sequences.declared(spec, case).values():
        if not isinstance(section, PaddingSection):
            yield from [("carry", True)] if name in section.carry else ()
        elif set(tensor.shape) & set(section.sizes):
            yield "padding", str(section.fill.get(name, _UNFILLED))  # as text, NaN equals itself


def _extent(
    spec: Spec, case: CaseSection, extent: str | int, sizes: Mapping[str, int]
) -> Iterator[tuple[str, Any]]:
    yield "size", extent_of(extent, sizes)
    jitter = spec.jitter | case.jitter
    moving = size_names(extent, case.sizes) & {name for name in jitter if jitter[name]}
    if moving and extent not in jitter:  # it follows them by an expression, which must stay
        yield "expression", case.sizes.get(str(extent), extent)
    elif moving:
        yield "jitter", jitter[str(extent)]
        yield "smallest", extent_of(spec.domain.smallest.get(str(extent), 1), sizes)
        yield "multiple_of", steps(spec, case, sizes).get(str(extent), 1)
    if extent in inherited.batch_sizes(spec, case):
        yield "batch_invariant", True
    for key, section in sequences.declared(spec, case).items():
        if extent in section.sizes:
            role = "cut" if extent == section.sizes[0] else "history"
            yield key, section.sides if isinstance(section, PaddingSection) else role
            yield "step", sequences.step_of(spec, case, section)


def _shown(value: object) -> str:
    if isinstance(value, Section):
        return _shown(value.model_dump(exclude_none=True, warnings=False))
    plain = str(list(value) if isinstance(value, tuple) else value).replace("'", "")
    return {"True": "true", "False": "false", "None": "none"}.get(plain, plain[:100])


def _listed(changes: list[str]) -> str:
    more = f"; and {len(changes) - _MOST_SHOWN} more" if changes[_MOST_SHOWN:] else ""
    return "; ".join(changes[:_MOST_SHOWN]) + more
