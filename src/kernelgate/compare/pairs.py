"""Matches the specs and benchmarks of two revisions across renames, and reports removed ones."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from kernelgate.build.command import Command
from kernelgate.compare.comparison import ComparisonBuilder, Regression
from kernelgate.compare.loosening import loosenings, lost_finds
from kernelgate.compare.specs import (
    Benchmarks,
    benchmarks_of,
    changed_keys,
    match,
    size_distance,
    work_key,
)
from kernelgate.finds import Find
from kernelgate.problem.fields import Section, Suite
from kernelgate.problem.symbol import Candidate, Symbol, parse, with_file
from kernelgate.record import benchmark_name
from kernelgate.spec.matrix import point_of
from kernelgate.spec.schema import Spec


@dataclass(frozen=True, eq=False)
class SpecFile:
    """A spec in one revision. All paths except `path` are relative to the repository's root."""

    path: Path
    file: Path
    spec: Spec
    candidate: Candidate | None
    setup: Symbol | None
    reference: Candidate
    build: Command | None
    wanted: bool  # false if it was read only to check whether a selected spec was renamed
    finds: tuple[Find, ...] = ()

    @property
    def name(self) -> str:
        return self.path.stem


# For each (base spec, head spec): base's name for each of head's cases that came from that spec.
_Cases = dict[tuple[SpecFile, SpecFile], dict[str, str]]


@dataclass(frozen=True)
class _CaseMatch:
    """A possible match between a case of base and a case of head."""

    old: tuple[SpecFile, str]
    new: tuple[SpecFile, str]
    renamed: bool
    edited: bool
    distance: float  # 0 only if both cases time the same work


@dataclass(frozen=True)
class Pair:
    """A spec of base and a spec of head, with the benchmarks on which they are compared."""

    base: SpecFile
    head: SpecFile
    benchmarks: Benchmarks  # head's benchmarks on which base's candidate is timed too
    cases: Mapping[str, str]  # base's name for each of head's cases that is not new

    def base_name(self, benchmark: str) -> str:
        case, direction = self.benchmarks[benchmark]
        was = self.cases.get(case)
        return benchmark_name(self.base.name, was, direction) if was else benchmark


def pair_specs(
    builder: ComparisonBuilder,
    base: Sequence[SpecFile],
    head: Sequence[SpecFile],
    renames: Mapping[Path, Path],
    suite: Suite | None,
    only: str | None,
) -> Iterator[Pair]:
    """Yields the pairs to compare, and reports new, removed and loosened checks to `builder`.

    If `only` is given, just the benchmark that has this name in either revision is considered.
    """
    # A spec that loses its candidate is no longer run.
    base = [_with_full_paths(one, renames) for one in base if one.candidate]
    head = [_with_full_paths(one, {}) for one in head if one.candidate]
    matched, sharing = _related(base, head, renames)
    found = _match_cases(matched, sharing)
    for new in head:
        sources = {old: cases for (old, to), cases in found.items() if to is new}
        fresh = set(new.spec.cases).difference(*sources.values())
        for old, cases in sources.items():
            if (cases or fresh) and (old.wanted or new.wanted):
                if (pair := _pair(builder, old, new, cases, fresh, suite, only)).benchmarks:
                    yield pair
                fresh = set()
        if new.wanted and not sources:
            own = benchmarks_of(new.name, new.spec, suite)
            builder.untimed((n for n in own if only in (None, n)), "new", "only head has it")
    for old in () if only else base:
        successors = {
            new: cases
            for (of, new), cases in found.items()
            if of is old and (cases or matched.get(new) is old)
        }
        if old.wanted or any(new.wanted for new in successors):
            _list_removals(builder, old, successors, suite)


def _related(
    base: Sequence[SpecFile], head: Sequence[SpecFile], renames: Mapping[Path, Path]
) -> tuple[dict[SpecFile, SpecFile], list[tuple[SpecFile, SpecFile]]]:
    """Returns base's spec for each of head's, and the other pairs that share a candidate."""

    def same_candidate(old: SpecFile, new: SpecFile) -> bool:
        return bool(old.candidate and _after_renames(old.candidate, renames) == new.candidate)

    def same_reference(old: SpecFile, new: SpecFile) -> bool:
        return _after_renames(old.reference, renames) == new.reference

    def swapped(old: SpecFile, new: SpecFile) -> bool:
        return (
            {old.name, new.name} <= kept and same_candidate(old, new) and same_reference(old, new)
        )

    kept = {one.name for one in base} & {one.name for one in head}
    matched = match(
        base,
        head,
        lambda old, new: (
            old.name == new.name and (same_candidate(old, new) or same_reference(old, new))
        ),
        swapped,
        lambda old, new: old.name == new.name,
        same_candidate,
        lambda old, new: _after_renames(old.file, renames) == new.file,
        same_reference,
    )
    sharing = [(old, new) for new in head for old in base if same_candidate(old, new)]
    return matched, [(old, new) for old, new in sharing if matched.get(new) is not old]


def _match_cases(
    matched: Mapping[SpecFile, SpecFile], sharing: Sequence[tuple[SpecFile, SpecFile]]
) -> _Cases:
    """Matches each case at most once, best matches first. A case may have moved to another spec."""
    found: _Cases = {pair: {} for pair in (*((old, new) for new, old in matched.items()), *sharing)}
    options = [
        one for old, new in found for one in _case_matches(old, new, matched.get(new) is not old)
    ]
    # Equal names match first, unless all of a spec's cases still exist unchanged under any names.
    unchanged = {one.old for one in options if not one.edited}
    edited = {old for old, _ in found for was in old.spec.cases if (old, was) not in unchanged}
    options.sort(
        key=lambda one: (one.edited and one.old[0] not in edited, one.renamed, one.distance)
    )
    taken = set[tuple[SpecFile, str]]()
    for one in options:
        if taken.isdisjoint({one.old, one.new}):
            taken |= {one.old, one.new}
            found[one.old[0], one.new[0]][one.new[1]] = one.old[1]
    return found


def _case_matches(old: SpecFile, new: SpecFile, moved: bool) -> Iterator[_CaseMatch]:
    for was, label in _comparable(old.spec, new.spec):
        before, after = old.spec.cases[was], new.spec.cases[label]
        keys = changed_keys(old.spec, was, new.spec, label)
        renamed, distance = moved or was != label, size_distance(before, after) + len(keys)
        if not (renamed and distance) or (
            "dtype" not in keys and before.benchmark == after.benchmark
        ):
            yield _CaseMatch(
                (old, was), (new, label), renamed, bool(distance) or before != after, distance
            )


def _comparable(old: Spec, new: Spec) -> Iterator[tuple[str, str]]:
    """Yields the pairs of cases that may be the same case.

    A matrix's case is named after its values, so it matches only its name or the very same work.
    """
    before, after = (
        [n for n, case in one.cases.items() if not point_of(case)] for one in (old, new)
    )
    pairs = dict.fromkeys([*product(before, after), *((n, n) for n in new.cases if n in old.cases)])
    by_work = defaultdict[str, list[str]](list)
    for was in (was for was in old.cases if (was, was) not in pairs):
        by_work[work_key(old, was)].append(was)
    for label in (label for label in new.cases if label not in old.cases):
        pairs |= {(was, label): None for was in by_work.get(work_key(new, label), ())}
    return iter(pairs)


def _pair(
    builder: ComparisonBuilder,
    old: SpecFile,
    new: SpecFile,
    cases: Mapping[str, str],
    fresh: set[str],
    suite: Suite | None,
    only: str | None,
) -> Pair:
    """Builds one pair. It includes the `fresh` (new) cases, which base's candidate may run too."""
    shared = {}
    timed = {place: name for name, place in benchmarks_of(old.name, old.spec, suite).items()}
    for name, (case, direction) in benchmarks_of(new.name, new.spec, suite).items():
        before = timed.pop((cases[case], direction), None) if case in cases else None
        if (only and only not in (name, before)) or not (case in cases or case in fresh):
            continue
        if case in cases and before is None:
            builder.untimed([name], "new", "only head has it")
            continue
        shared[name] = case, direction
        if before and before != name:
            builder.remark("changed_benchmark", f"{name}: it was named {before}")
        if before and (keys := changed_keys(old.spec, cases[case], new.spec, case)):
            said = f"{name}: its {' and '.join(keys)} changed. Both are timed on head's."
            builder.remark("changed_benchmark", said)
    if not only:
        kept = set(cases.values())
        dropped = (name for (was, _), name in timed.items() if was in kept)
        builder.untimed(dropped, "removed", "only base has it")
        builder.regressions += loosenings(new.name, old.spec, new.spec, cases) if cases else ()
        builder.regressions += lost_finds(new.name, old.finds, new.finds, cases)
    return Pair(old, new, shared, cases)


def _list_removals(
    builder: ComparisonBuilder,
    old: SpecFile,
    successors: Mapping[SpecFile, Mapping[str, str]],
    suite: Suite | None,
) -> None:
    kept = {was for cases in successors.values() for was in cases.values()}
    own = benchmarks_of(old.name, old.spec, suite)
    builder.untimed(
        (name for name in own if own[name][0] not in kept), "removed", "only base has it"
    )
    if not (new := next(iter(successors), None)):
        what = f"is no longer checked: {old.file} is gone, or names no candidate"
        builder.regressions.append(Regression(old.name, "removed", what))
        return
    gone = defaultdict[str, list[str]](list)  # a matrix's cases are reported together
    for label in (label for label in old.spec.cases if label not in kept):
        gone[point.name if (point := point_of(old.spec.cases[label])) else label].append(label)
    for case, labels in gone.items():
        more = f" and {len(labels) - 3} more" if labels[3:] else ""
        what = f"is no longer checked: {new.file} has no case {', '.join(labels[:3])}{more}"
        builder.regressions.append(Regression(benchmark_name(new.name, case), "removed", what))


def _after_renames(named: Candidate, renames: Mapping[Path, Path]) -> Candidate:
    return with_file(named, lambda file: renames.get(file, file))


def _with_full_paths(file: SpecFile, renames: Mapping[Path, Path]) -> SpecFile:
    """Makes each `file.py:function` relative to the repository's root, so a moved spec is equal."""

    def full(text: str) -> str:
        named = with_file(parse(text, file.file.parent), lambda path: Path(os.path.normpath(path)))
        return str(_after_renames(named, renames))

    return replace(file, spec=_rewritten(file.spec, full))


def _rewritten(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Section):
        # An updated key counts as written, and would then override the value that it inherits.
        written = {key: getattr(value, key) for key in value.model_fields_set}
        return value.model_copy(update=_rewritten(written, change))
    if isinstance(value, dict):
        return {key: _rewritten(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, str) and ".py:" in value else value
