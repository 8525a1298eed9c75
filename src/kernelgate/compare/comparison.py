"""Collects the results of a comparison, and defines its versioned JSON."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kernelgate.compare.accepted import Acceptance, Figure, how_to_accept
from kernelgate.compare.interval import CONFIDENCE, Estimate, Speed
from kernelgate.errors import InputError
from kernelgate.git import Commit
from kernelgate.record import NEEDS_GPU, Finding, Status, Verdict, has_finding, overall, warn
from kernelgate.text import time_text
from kernelgate.value import Value

Untimed = Literal["skipped", "new", "removed", "changed", "not_run"]

BROKEN_BASE = "broken_base"

_CODES: dict[Figure, str] = {
    "time": "slower",
    "memory": "more_memory",
    "launches": "more_launches",
    "spills": "new_spills",
    "error": "larger_error",
    "removed": "removed_benchmark",
    "tolerance": "loosened_tolerance",
    "checks": "loosened_checks",
    "untimed": "not_compared",
}
_LISTED = {
    "new": "new_benchmark",
    "changed": "changed_benchmark",
    "not_run": "not_compared",
}


class NothingInCommonError(InputError):
    code = "nothing_in_common"


class Compared(Value):
    """The result for one benchmark.

    `ratio` is head's time over base's. If the benchmark was not timed, `note` says why.
    """

    name: str
    verdict: Speed | Untimed
    base_us: float | None = None
    head_us: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    rounds: int | None = None
    note: str | None = None
    fails: bool = False  # it is slower, or unclear but too far above the threshold to pass
    base_name: str | None = None  # set if the benchmark was renamed

    @classmethod
    def timed(
        cls, name: str, base_us: float, found: Estimate, threshold: float, limit: float
    ) -> "Compared":
        """Judges an estimate. A ratio above `limit` fails even if the verdict is unclear."""
        verdict = found.speed(threshold)
        return cls(
            name=name,
            verdict=verdict,
            base_us=base_us,
            head_us=base_us * found.ratio,
            fails=verdict == "slower" or found.ratio > limit,
            **vars(found),
        )

    def or_mean(self, by_mean: "Compared") -> "Compared":
        """Returns `by_mean`, the mean time's result, if it shows a worse slowdown, else `self`."""
        if not (by_mean.fails and by_mean.ratio and self.ratio):
            return self
        if self.verdict == "slower" and by_mean.low and by_mean.low <= (self.high or 0):
            return self
        note = f"this is the mean of all calls; a typical call is {self.ratio - 1:+.1%}"
        return by_mean.model_copy(update={"note": note})

    @property
    def interval(self) -> str:
        return f"{self.low - 1:+.1%} to {self.high - 1:+.1%}" if self.low and self.high else ""

    @property
    def change(self) -> str | None:
        return f"{self.ratio - 1:+.1%} ({self.interval})" if self.ratio else None


class Side(Value):
    """Base or head. `name` is the revision or the file as the user gave it."""

    name: str
    commit: Commit | None


class Comparison(Verdict):
    version: Literal[1] = 1
    base: Side
    head: Side
    threshold: float
    confidence: float = CONFIDENCE
    benchmarks: tuple[Compared, ...]


class Culprit(Value):
    """The commit that made a benchmark slower.

    `commits` has more than one entry if the commits in between could not be timed.
    """

    benchmark: str
    commits: tuple[Commit, ...]
    parent: Commit
    whole: Compared  # the range's last commit against its first
    step: Compared  # the last of `commits` against `parent`


class Bisection(Verdict):
    version: Literal[1] = 1
    culprits: tuple[Culprit, ...]


@dataclass(frozen=True)
class Regression:
    """A change for the worse. It fails the comparison unless accepted-regressions.txt covers it."""

    name: str
    figure: Figure
    what: str
    ratio: float = math.inf
    high: float | None = None  # the highest ratio that another measurement is likely to give
    undecided: bool = False  # the measurement was too noisy to prove it


@dataclass
class ComparisonBuilder:
    """Collects results while a comparison runs. `conclude` turns them into a `Comparison`.

    `verdicts` holds head's own failures, and `not_run` for what this machine cannot run.
    """

    benchmarks: list[Compared] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    remarks: list[Finding] = field(default_factory=list)

    def remark(self, code: str, message: str) -> None:
        self.remarks.append(warn(code, message))

    def untimed(self, names: Iterable[str], verdict: Untimed, note: str) -> None:
        self.benchmarks += [Compared(name=name, verdict=verdict, note=note) for name in names]

    def unchecked(self, name: str, verdict: Untimed, why: str) -> None:
        """Records a benchmark that was not timed and could hide a slowdown, so it does not pass."""
        self.untimed([name], verdict, why)
        self.regressions.append(Regression(name, "untimed", f"was not timed: {why}"))

    def conclude(
        self, base: Side, head: Side, threshold: float, lines: Sequence[Acceptance]
    ) -> Comparison:
        judged = [_judge(one, lines) for one in (*self._slowdowns(), *self.regressions)]
        parts = [*self.verdicts, *judged]
        verdict = overall([*parts, Verdict(findings=(*self._unmatched(), *self.remarks))])
        if not verdict.status.against_kernel:
            judged_any = any(one.ratio or one.verdict == "skipped" for one in self.benchmarks)
            if any(one.status is Status.NOT_RUN for one in parts) or (
                has_finding(verdict, NEEDS_GPU) and not judged_any
            ):
                verdict = verdict.model_copy(update={"status": Status.NOT_RUN})
            elif not (judged_any or judged or has_finding(verdict, BROKEN_BASE)):
                raise self.nothing_in_common(base, head)
        return Comparison(
            **dict(verdict),
            base=base,
            head=head,
            threshold=threshold,
            benchmarks=tuple(self.benchmarks),
        )

    def nothing_in_common(self, base: Side, head: Side) -> NothingInCommonError:
        cause = f"{base.name} and {head.name} have no benchmark in common to compare"
        details = [f"{one.name}: {one.note}" for one in self.benchmarks[:5]]
        details += [finding.message for finding in self.remarks[:5]]
        return NothingInCommonError("\n".join([cause, *(line[:500] for line in details)]))

    def _unmatched(self) -> Iterable[Finding]:
        groups = defaultdict[tuple[str, str | None], list[str]](list)
        reported = {one.name for one in self.regressions if one.figure == "untimed"}
        for one in self.benchmarks:
            if one.verdict in _LISTED and one.name not in reported:
                groups[_LISTED[one.verdict], one.note].append(one.name)
            elif one.verdict == "cannot_tell" and not one.fails:
                groups[one.verdict, "the noise is too large for a verdict"].append(one.name)
        return (warn(code, f"{', '.join(names)}: {why}") for (code, why), names in groups.items())

    def _slowdowns(self) -> Iterable[Regression]:
        for one in self.benchmarks:
            if one.fails and one.ratio:
                times = f"{time_text(one.base_us or 0)} to {time_text(one.head_us or 0)} µs"
                what = f"{one.ratio - 1:.1%} slower ({one.interval}), from {times}"
                high = min(one.high or one.ratio, 2 * one.ratio)
                if one.verdict == "slower":
                    yield Regression(one.name, "time", f"is {what}", one.ratio, high)
                else:
                    what = f"seems {what}. Its times vary too much to be sure, so it cannot pass"
                    yield Regression(one.name, "time", what, one.ratio, high, undecided=True)


def _judge(found: Regression, lines: Sequence[Acceptance]) -> Verdict:
    code = "cannot_tell" if found.undecided else _CODES[found.figure]
    said = f"{found.name} {found.what.removesuffix('.')}"
    for line in lines:
        if line.covers(found.name, found.figure, found.ratio):
            return Verdict(findings=(warn(code, f"{said}. Accepted: {line.reason}"),))
    message = f"{said}. {how_to_accept(found.name, found.figure, found.high or found.ratio)}"
    status = Status.NOT_RUN if found.undecided or found.figure == "untimed" else Status.REJECTED
    return Verdict(status=status, findings=(Finding(code=code, message=message),))
