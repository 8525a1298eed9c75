"""Summarises a batch: the count of each status, KernelBench's fast_p, and the exit code."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from kernelgate.batch.job import Line
from kernelgate.errors import ExitCode, InputError
from kernelgate.record import CONSTANT_ANSWER, Finding, Status, Verdict, has_finding, warn

_THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)


class Score(Verdict):
    """A batch's summary. `fast_p` gives fractions of `judged`, and is empty if that is zero."""

    version: Literal[1] = 1
    candidates: int
    judged: int
    counts: dict[Status, int]
    fast_p: dict[str, float]
    evaluated: int  # in this run, without those resumed from an earlier one
    elapsed_s: float

    @property
    def exit_code(self) -> ExitCode:
        """The exit code. An incomplete batch wins over a failed kernel: a rerun may finish it."""
        causes = {finding.code for finding in self.findings if finding.severity == "error"}
        if causes:
            return ExitCode.BAD_INPUT if causes == {InputError.code} else ExitCode.MACHINE
        return ExitCode.FAILED if self.status.against_kernel else ExitCode.PASSED


def score(lines: Sequence[Line], evaluated: int, elapsed_s: float) -> Score:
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
        findings=tuple(findings),
        candidates=len(lines),
        judged=len(judged),
        counts={status: sum(line.status is status for line in lines) for status in Status},
        fast_p={
            f"{p:g}": sum(not p or (line.speedup or 0) > p for line in passed) / len(judged)
            for p in (_THRESHOLDS if judged else ())
        },
        evaluated=evaluated,
        elapsed_s=round(elapsed_s, 1),
    )


def _cause(line: Line) -> str:
    return line.cause.code if line.cause else "not_checked"
