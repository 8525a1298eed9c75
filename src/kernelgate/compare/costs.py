"""Finds regressions other than time: memory, kernel launches, register spills and error."""

import math
from collections.abc import Iterator

from kernelgate.compare.comparison import ComparisonBuilder, Regression
from kernelgate.figures import Profile
from kernelgate.record import Benchmark, CaseCheck, Result, Status, benchmark_name

_MORE_MEMORY = 1.02
_LARGER_ERROR = 2
# A scalar output's error varies much more between trials than the mean error of a large tensor.
_LARGER_SCALAR_ERROR, _SCALAR_TRIALS = 4, 3
_LOOSER_ATOL = 1.5  # the applied atol scales with the output's values, so it varies between runs


def compare_costs(builder: ComparisonBuilder, base: Result, head: Result) -> None:
    """Compares two results of one spec, for the cases that have the same sizes in both."""
    spec, unprofiled = str(head.spec), []
    builder.regressions += _spills(spec, base, head)
    before = {(one.case, one.direction): one for one in base.benchmarks}
    for new in head.benchmarks:
        old = before.get((new.case, new.direction))
        if old and (old.sizes, old.moved_bytes) == (new.sizes, new.moved_bytes):
            name, a, b = (
                benchmark_name(spec, new.case, new.direction),
                _candidate_profile(old),
                _candidate_profile(new),
            )
            builder.regressions += _memory_and_launches(name, a, b)
            if not (a.memory and b.memory and a.launches and b.launches):
                unprofiled.append(name)
    if unprofiled and head.device == "cuda":
        builder.remark(
            "not_compared", f"{', '.join(unprofiled)}: no profile of memory and launches"
        )
    checks = {case.name: case for case in base.cases}
    for case in head.cases:
        if (was := checks.get(case.name)) and _sizes(was) == _sizes(case):
            _compare_outputs(builder, benchmark_name(spec, case.name), was, case)


def _spills(spec: str, base: Result, head: Result) -> Iterator[Regression]:
    """Reports kernels that spill more. A new kernel may spill as much as any removed one did."""
    old, new = (
        {kernel.name: kernel.spill_bytes for build in result.builds for kernel in build.kernels}
        for result in (base, head)
    )
    removed_bytes = max((old[name] for name in old.keys() - new.keys()), default=0)
    grown = [name for name in new if base.builds and new[name] > old.get(name, removed_bytes)]
    if grown:
        shown = (
            f"{name} {new[name]} bytes, from {old.get(name, removed_bytes)}" for name in grown[:3]
        )
        more = f", and {len(grown) - 3} more" if grown[3:] else ""
        ratio = max(_ratio(old.get(name, removed_bytes), new[name]) for name in grown)
        yield Regression(spec, "spills", f"spills more registers: {'; '.join(shown)}{more}", ratio)


def _memory_and_launches(name: str, base: Profile, head: Profile) -> Iterator[Regression]:
    if (old := base.memory) and (new := head.memory):
        whole = None not in (old.outside_bytes, new.outside_bytes)
        a, b = (one.peak_bytes if whole else one.allocator_bytes for one in (old, new))
        if b > a * _MORE_MEMORY:
            yield Regression(name, "memory", f"holds {b:,} bytes, up from {a:,}", _ratio(a, b))
    if base.launches and head.launches and (b := head.launches.count) > (a := base.launches.count):
        yield Regression(name, "launches", f"launches {b} kernels, up from {a}", _ratio(a, b))


def _compare_outputs(
    builder: ComparisonBuilder, name: str, base: CaseCheck, head: CaseCheck
) -> None:
    # Errors are compared only if base passed: a result that is all NaN has an error of 0.
    before, was_right = base.outputs_by_name(), base.status is Status.PASSED
    for output, new in head.outputs_by_name().items():
        if not (old := before.get(output)):
            continue
        worst, best = max(o.error.mean_abs for o in old), min(o.error.mean_abs for o in new)
        scalar = all(one.error.mean_abs == one.error.max_abs for one in new)
        enough = not scalar or min(len(old), len(new)) >= _SCALAR_TRIALS
        if (
            was_right
            and enough
            and best > worst * (_LARGER_SCALAR_ERROR if scalar else _LARGER_ERROR)
        ):
            what = f"has a mean error of at least {best:.2g} in {output}, up from {worst:.2g}"
            builder.regressions.append(Regression(name, "error", what, _ratio(worst, best)))
        by_chance = (_LARGER_SCALAR_ERROR if scalar else _LOOSER_ATOL) if enough else math.inf
        for key, factor in (("atol", by_chance), ("rtol", 1)):
            was, now = max(getattr(o, key) for o in old), min(getattr(o, key) for o in new)
            if now > was * factor:
                what = f"has a looser tolerance: {key} of {output} went from {was:g} to {now:g}"
                builder.regressions.append(Regression(name, "tolerance", what, _ratio(was, now)))


def _sizes(case: CaseCheck) -> dict[str, int] | None:
    return case.trials[0].sizes if case.trials else None


def _candidate_profile(benchmark: Benchmark) -> Profile:
    return benchmark.profiles[0] if benchmark.profiles else Profile(contender="candidate")


def _ratio(old: float, new: float) -> float:
    return new / old if old else math.inf
