"""Summarises a batch: its counts, KernelBench's fast_p and pass@k, and the exit code."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import Field

from kernelgate.batch.job import Line
from kernelgate.batch.samples import Samples, pass_at_k
from kernelgate.errors import ExitCode, InputError
from kernelgate.record import CONSTANT_ANSWER, Finding, Status, Verdict, has_finding, warn
from kernelgate.value import Value

_THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)


class Failure(Value):
    """The candidates that did not pass for one cause. `example` is the id of the first."""

    status: Status
    code: str
    count: int
    example: str


class Score(Verdict):
    """A batch's summary. The scores are empty if `judged` is zero.

    `fast_p` gives shares of `judged`. `pass_at_k` and `best_fast_p` give shares of `problems`.
    """

    version: Literal[1] = 1
    candidates: int
    judged: int
    counts: dict[Status, int]
    fast_p: dict[str, float]
    evaluated: int  # in this run, without those resumed from an earlier one
    elapsed_s: float
    problems: int | None = None
    pass_at_k: dict[str, float] = Field(default_factory=dict)
    best_fast_p: dict[str, float] = Field(default_factory=dict)
    failures: tuple[Failure, ...] = ()

    @property
    def exit_code(self) -> ExitCode:
        """The exit code. An incomplete batch wins over a failed kernel: a rerun may finish it."""
        causes = {finding.code for finding in self.findings if finding.severity == "error"}
        if causes:
            return ExitCode.BAD_INPUT if causes == {InputError.code} else ExitCode.MACHINE
        return ExitCode.FAILED if self.status.against_kernel else ExitCode.PASSED


def score(problems: Sequence[Samples], evaluated: int, elapsed_s: float) -> Score:
    lines = [line for problem in problems for line in problem.lines]
    judged = [line for line in lines if line.status is not Status.NOT_RUN]
    passed = [line for line in judged if line.status is Status.PASSED]
    causes = Counter(_cause(line) for line in lines if line.status is Status.NOT_RUN)
    findings = [
        Finding(code=code, message=f"{count} not run, and left out of fast_p")
        for code, count in causes.items()
    ]
    if constant := sum(has_finding(line, CONSTANT_ANSWER) for line in passed):
        message = (
            f"{constant} passed a problem with a constant answer, so they count only in fast_0"
        )
        findings.append(warn(CONSTANT_ANSWER, message))
    if untimed := sum(line.is_untimed for line in passed):
        message = f"{untimed} passed but were not timed, so they count only in fast_0"
        findings.append(warn("not_timed", message))
    against = (line.status for line in judged if line.status.against_kernel)
    return Score(
        status=Status.NOT_RUN if causes else next(against, Status.PASSED),
        findings=(*findings, *_uneven(problems)),
        candidates=len(lines),
        judged=len(judged),
        counts={status: sum(line.status is status for line in lines) for status in Status},
        fast_p=_fast_p([[line] for line in judged]) if judged else {},
        evaluated=evaluated,
        elapsed_s=round(elapsed_s, 1),
        problems=len(problems),
        pass_at_k=pass_at_k(problems) if judged else {},
        best_fast_p=_fast_p([problem.lines for problem in problems]) if judged else {},
        failures=_failures(lines),
    )


def _fast_p(groups: Sequence[Sequence[Line]]) -> dict[str, float]:
    """Returns, for each p, the share of the groups whose best line passed and is faster than p."""
    passes = (
        [one.speedup or 0 for one in lines if one.status is Status.PASSED] for lines in groups
    )
    best = [max(speedups) for speedups in passes if speedups]
    return {f"{p:g}": sum(not p or one > p for one in best) / len(groups) for p in _THRESHOLDS}


def _uneven(problems: Sequence[Samples]) -> Iterator[Finding]:
    if missing := sum(problem.missing for problem in problems):
        total = sum(problem.count for problem in problems)
        counted = "they count as failed in pass@k and the best samples, and are left out of fast_p"
        yield warn("missing_samples", f"{missing} of {total} samples have no file: {counted}")
    most = max(problem.count for problem in problems)
    if fewer := sum(problem.count < most for problem in problems):
        message = (
            f"{fewer} of {len(problems)} problems have fewer than {most} samples. "
            "A problem with fewer than k counts as 0 in pass@k"
        )
        yield warn("few_samples", message)


def _failures(lines: Sequence[Line]) -> tuple[Failure, ...]:
    ids = defaultdict[tuple[Status, str], list[str]](list)
    for line in lines:
        if line.status is not Status.PASSED:
            ids[line.status, _cause(line)].append(line.id)
    return tuple(
        Failure(status=status, code=code, count=len(names), example=names[0])
        for (status, code), names in sorted(ids.items(), key=lambda item: -len(item[1]))
    )


def _cause(line: Line) -> str:
    return line.cause.code if line.cause else "not_checked"
