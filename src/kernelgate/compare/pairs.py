"""Matches the specs and the benchmarks of two revisions, through renames, and lists what went."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgate.build.command import Command
from kernelgate.compare.loosening import loosenings
from kernelgate.compare.outcome import Regression, Tally
from kernelgate.compare.specs import Benchmarks, benchmarks_of, changed_keys, match, match_cases
from kernelgate.record import benchmark_name
from kernelgate.spec.schema import Spec, Suite
from kernelgate.spec.symbol import Candidate, with_file


@dataclass(frozen=True, eq=False)
class SpecFile:
    """All paths but `path` are relative to the top of the repository."""

    path: Path
    file: Path
    spec: Spec
    candidate: Candidate | None
    reference: Candidate
    build: Command | None
    wanted: bool  # false for one that was read only since a wanted one may be its renamed self

    @property
    def name(self) -> str:
        return self.path.stem


@dataclass(frozen=True)
class Pair:
    base: SpecFile
    head: SpecFile
    benchmarks: Benchmarks  # those of head that base has too
    cases: Mapping[str, str]  # base's name for each of head's cases

    def base_name(self, benchmark: str) -> str:
        case, direction = self.benchmarks[benchmark]
        return benchmark_name(self.base.name, self.cases[case], direction)


def pair_specs(
    tally: Tally,
    base: Sequence[SpecFile],
    head: Sequence[SpecFile],
    renames: Mapping[Path, Path],
    suite: Suite | None,
    only: str | None,
) -> Iterator[Pair]:
    """With `only`, no benchmark is looked at that has this name in neither revision."""

    def followed(named: Candidate) -> Candidate:
        return with_file(named, lambda file: renames.get(file, file))

    # A spec that loses its candidate is no longer run.
    base, head = ([one for one in files if one.candidate] for files in (base, head))
    matched = match(
        base,
        head,
        lambda old, new: old.name == new.name,
        lambda old, new: bool(old.candidate and followed(old.candidate) == new.candidate),
        lambda old, new: followed(old.file) == new.file,
        lambda old, new: followed(old.reference) == new.reference,
    )
    for new in head:
        if (old := matched.get(new)) and (old.wanted or new.wanted):
            if (pair := _pair(tally, old, new, suite, only)).benchmarks:
                yield pair
        elif new.wanted:
            own = benchmarks_of(new.name, new.spec, suite)
            tally.untimed((n for n in own if only in (None, n)), "new", "only head has it")
    for old in (one for one in base if one.wanted and one not in matched.values() and not only):
        tally.untimed(benchmarks_of(old.name, old.spec, suite), "removed", "only base has it")
        what = f"is no longer checked: {old.file} is gone, or names no candidate"
        tally.regressions.append(Regression(old.name, "removed", what))


def _pair(
    tally: Tally, old: SpecFile, new: SpecFile, suite: Suite | None, only: str | None
) -> Pair:
    cases, shared = match_cases(old.spec, new.spec), {}
    left = {place: name for name, place in benchmarks_of(old.name, old.spec, suite).items()}
    for name, (case, direction) in benchmarks_of(new.name, new.spec, suite).items():
        before = left.pop((cases[case], direction), None) if case in cases else None
        if only and only not in (name, before):
            continue
        if before is None:
            tally.untimed([name], "new", "only head has it")
            continue
        shared[name] = case, direction
        if before != name:
            tally.remark("changed_benchmark", f"{name}: it was named {before}")
        if keys := changed_keys(old.spec, cases[case], new.spec, case):
            said = f"{name}: its {' and '.join(keys)} changed. Both are timed on head's."
            tally.remark("changed_benchmark", said)
    if not only:
        tally.untimed(left.values(), "removed", "only base has it")
        for case in (case for case in old.spec.cases if case not in cases.values()):
            what = f"is no longer checked: {new.file} has no case {case}"
            tally.regressions.append(Regression(benchmark_name(new.name, case), "removed", what))
        tally.regressions += loosenings(new.name, old.spec, new.spec, cases)
    return Pair(old, new, shared, cases)
