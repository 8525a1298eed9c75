"""Lists a spec's benchmarks, and compares a case of one revision with a case of another."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar, get_args

from kernelgate.problem.fields import Suite
from kernelgate.record import Direction, benchmark_name
from kernelgate.spec.inherited import differentiable, sizes_of
from kernelgate.spec.schema import CaseSection, Spec

T = TypeVar("T")
Benchmarks = dict[str, tuple[str, Direction]]


def benchmarks_of(name: str, spec: Spec, suite: Suite | None) -> Benchmarks:
    """Returns each benchmark's case and direction by name. `suite=None` selects all suites."""
    found: Benchmarks = {}
    for label, case in spec.cases.items():
        if case.benchmark and (suite is None or suite in case.suites):
            for direction in get_args(Direction)[: None if differentiable(spec, case) else 1]:
                found[benchmark_name(name, label, direction)] = label, direction
    return found


def match(old: Iterable[T], new: Iterable[T], *rules: Callable[[T, T], bool]) -> dict[T, T]:
    """Maps new items to old ones, using each old item once. The rules are tried in order."""
    left, new, found = list(old), list(new), dict[T, T]()
    for rule in rules:
        for item in (item for item in new if item not in found):
            if (was := next((one for one in left if rule(one, item)), None)) is not None:
                left.remove(was)
                found[item] = was
    return found


def changed_keys(base: Spec, old_case: str, head: Spec, case: str) -> list[str]:
    """Returns the spec keys that differ between two cases and affect what is timed."""
    old, new = _definition(base, old_case), _definition(head, case)
    return [key for key in new if new[key] != old[key]]


def work_key(spec: Spec, label: str) -> str:
    """Returns text that is equal for two cases that time the same work."""
    parts = _definition(spec, label).values()
    return repr([sorted(one.items()) if isinstance(one, dict) else one for one in parts])


def size_distance(base: CaseSection, head: CaseSection) -> float:
    sizes = zip(*(sizes_of(case.sizes).values() for case in (base, head)), strict=False)
    return sum(abs(math.log((a + 1) / (b + 1))) for a, b in sizes)


def _definition(spec: Spec, label: str) -> dict[str, object]:
    case = spec.cases[label]
    return {
        "sizes": sizes_of(case.sizes),
        "dtype": case.dtype or spec.dtype or "float32",
        "device": spec.device,
        "init": spec.init | case.init,
        "state": spec.state | case.state,
        "inputs": spec.inputs | case.inputs,
        "in_place": spec.in_place,
        "differentiable": differentiable(spec, case),
    }
