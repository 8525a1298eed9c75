"""Collects a spec's accuracy table: each output's errors, and how much of its tolerance it used."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelgate.record import CaseCheck, ErrorSize, OutputCheck
from kernelgate.report.site.contents import Page
from kernelgate.report.site.newest import NewestResult


@dataclass(frozen=True)
class Output:
    """One output's row in the table. Each figure is the largest over the trials."""

    name: str
    trials: int
    atol: float
    rtol: float
    tolerance_share: float | None  # None unless every trial recorded it
    not_finite: int  # the wrong elements that `error` leaves out
    error: ErrorSize
    reference_error: ErrorSize | None


def checked(page: Page) -> Iterator[tuple[NewestResult, list[CaseCheck]]]:
    """Yields each case from the newest run that checked it, since suites have different cases."""
    known = dict.fromkeys([*page.outcomes, *(kernel.outcome for kernel in page.kernels)])
    seen: set[tuple[str | None, str]] = set()
    for outcome in sorted(known, key=lambda one: one.run.order, reverse=True):
        cases = outcome.result.cases if outcome.result else ()
        new = [case for case in cases if (outcome.device, case.name) not in seen]
        seen |= {(outcome.device, case.name) for case in new if case.trials}
        if new:
            yield outcome, new


def outputs(case: CaseCheck) -> list[Output]:
    return [_output(checks) for checks in case.outputs_by_name().values()]


def reasons_without_float64(cases: Sequence[CaseCheck]) -> list[str]:
    """Returns why some trials were compared with the reference in its own dtype, not float64."""
    reasons = (trial.truth_reason for case in cases for trial in case.trials)
    return list(dict.fromkeys(filter(None, reasons)))


def _output(checks: Sequence[OutputCheck]) -> Output:
    theirs = [one.reference_error for one in checks if one.reference_error]
    shares = [one.tolerance_share for one in checks if one.tolerance_share is not None]
    return Output(
        name=checks[0].name,
        trials=len(checks),
        atol=max(one.atol for one in checks),
        rtol=max(one.rtol for one in checks),
        tolerance_share=max(shares) if len(shares) == len(checks) else None,
        not_finite=max(one.not_finite for one in checks),
        error=_largest([one.error for one in checks]),
        reference_error=_largest(theirs) if theirs else None,
    )


def _largest(errors: Sequence[ErrorSize]) -> ErrorSize:
    return ErrorSize(**{f: max(getattr(e, f) for e in errors) for f in ErrorSize.model_fields})
