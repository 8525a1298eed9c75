"""Tests whether a spec catches wrong kernels, by checking flawed versions of its reference."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import takewhile

from kernelgate.correctness.case import check_briefly, promised_trials, replay_trial
from kernelgate.correctness.flaws import Flaw, flaws_of, is_harmless, remedy
from kernelgate.correctness.flips import Flips
from kernelgate.correctness.hidden_flaws import HiddenFlaws
from kernelgate.correctness.runner import CheckContext
from kernelgate.errors import InputError, MachineError
from kernelgate.pipeline.completeness import why_not_here
from kernelgate.pipeline.outcome import attempt
from kernelgate.precision import pin_float32
from kernelgate.problem.definition import Case, Problem, Trial
from kernelgate.problem.mutants import SMALL_FLAWS, Mutation
from kernelgate.record import CaseCheck, Finding, MutantCheck, Result, Status, VerdictError, warn
from kernelgate.settings import Settings
from kernelgate.worker.pool import WorkerPool

_RIGHT = Mutation("none")
# If the reference's own rounding exceeds the tolerance, these flaws would exceed it too.
_COARSER = ("scale_error", "lower_precision", "gradient_error", *SMALL_FLAWS)
_MOST_LOOSE_CASES = 3  # are tried with a flaw that another case catches
# A condition must stay the same under these seeds too, so that one unlucky seed cannot fail a spec.
_FIXED_SEEDS = range(5)


def audit(problem: Problem, cases: Sequence[Case], settings: Settings) -> Result:
    pin_float32()
    # Only the outputs' values count. Another check might catch a flaw by chance, and miss the next.
    domain = problem.domain
    problem = replace(
        problem,
        cases={
            case.name: replace(case, batches=(), sequences=()) for case in cases if not case.raises
        },
        domain=lambda draw: replace(domain(draw), modes=()),
        same_strides=False,
    )
    with closing(WorkerPool(problem, _RIGHT, settings)) as pool:
        blank = Result(spec=problem.name, candidate=str(problem.reference_path), device=pool.device)
        return attempt(partial(_Audit(problem, pool, settings).result, blank), blank)


class _Audit:
    def __init__(self, problem: Problem, pool: WorkerPool, settings: Settings) -> None:
        self._problem, self._pool, self._settings = problem, pool, settings
        self._context = CheckContext(pool, lambda **replay: "")
        # Caching truths skips float64 calls, so a stateful reference's two copies drift apart. It
        # then passes only if matching the working-precision copy is allowed.
        if problem.tolerance.allow_reference_error:
            self._context = replace(self._context, truths={})
        self._fair: dict[tuple[str, str, bool], bool] = {}  # by the arguments of `_is_fair`
        self._undecided = False  # the reference fails in each case that could show some flaw

    def result(self, blank: Result) -> Result:
        self._build()
        device, flaws, large = self._pool.device, dict[Flaw, list[Case]](), []
        hidden, here = HiddenFlaws(self._problem), list[Case]()
        for case in self._problem.cases.values():
            if why_not_here(case, device):
                large.append(case.name)
                continue
            here.append(case)
            hidden.add(self._first(case.name), device)
            for flaw in flaws_of(self._problem, self._first(case.name), device):
                flaws.setdefault(flaw, []).append(case)
        tried = [one for flaw, cases in flaws.items() if (one := self._try(flaw, cases))]
        missed = [finding for _, finding in tried if finding]
        missed += self._hidden_by_tolerance(hidden, {finding.code for finding in missed})
        missed += self._never_flipped(here)
        again = self._settings.reproduce("audit", [str(self._problem.path)])
        missed = [finding.model_copy(update={"reproduce": again}) for finding in missed]
        weak = any(finding.severity == "error" for finding in missed)
        notes = [
            warn("not_audited", f"{why}: {', '.join(names)}")
            for why, names in [
                (
                    "these cases need another GPU"
                    if device == "cuda"
                    else "these cases need a GPU",
                    large,
                ),
                ("the reference itself fails", self._unfair()),
            ]
            if names
        ]
        decided = tried and not self._undecided
        status = Status.REJECTED if weak else Status.PASSED if decided else Status.NOT_RUN
        mutants = tuple(mutant for mutant, _ in tried)
        return blank.model_copy(
            update={"status": status, "findings": (*missed, *notes), "mutants": mutants}
        )

    def _build(self) -> None:
        """Runs the spec's build command. Ignores a failure if the reference loads without it."""
        try:
            self._pool.build_package()
        except (VerdictError, MachineError) as error:
            try:
                self._problem.load_reference()
            except InputError:
                raise error from None

    def _try(self, flaw: Flaw, cases: Sequence[Case]) -> tuple[MutantCheck, Finding | None] | None:
        """Checks one flaw, and gives a finding if no case catches it.

        Returns None if no case can test the flaw, or if the flaw has no effect.
        """
        caught_in, passed = self._run(flaw, cases)
        mutant = MutantCheck(flaw=flaw.mutation.flaw, what=flaw.what, caught_in=caught_in)
        if caught_in:
            return mutant, None
        problem, device = self._problem, self._pool.device
        self._undecided |= not passed and mutant.flaw not in _COARSER
        if all(is_harmless(problem, flaw, self._first(check.name), device) for check in passed):
            return None
        return mutant, Finding(
            code=f"misses_{mutant.flaw}",
            message=f"a kernel that {flaw.what} would pass. {remedy(self._problem, flaw, passed)}",
            file=str(problem.path),
            line=problem.lines.get("tolerance") if mutant.flaw in _COARSER else None,
        )

    def _run(self, flaw: Flaw, cases: Sequence[Case]) -> tuple[str | None, list[CaseCheck]]:
        """Returns the first case that catches the flaw, and the checks that it passed before."""
        passed, gradients = list[CaseCheck](), flaw.mutation.in_gradient
        for case in filter(lambda case: case.name not in self._unfair(), cases):
            self._pool.take(flaw.mutation)
            check, failed = check_briefly(self._context, case, flaw.suspect, gradients)
            for full in (finding for finding in check.findings if finding.code == "out_of_memory"):
                raise MachineError(f"a wrong version could not be tried: {full.message}")
            if failed is None:
                passed.append(check)
            elif self._is_fair(case, failed, gradients):
                return case.name, passed
        return None, passed

    def _hidden_by_tolerance(self, hidden: HiddenFlaws, reported: set[str]) -> Iterator[Finding]:
        for flaw, cases in hidden.hiding.items():
            kind = flaw.mutation.flaw, flaw.mutation.in_gradient
            if kind == ("rounded_result", False) and "misses_lower_precision" in reported:
                continue
            most = _MOST_LOOSE_CASES if flaw in hidden.caught else None
            caught_in, passed = self._run(flaw, cases[:most])
            if passed and not caught_in:
                if flaw not in hidden.caught and self._run(flaw, hidden.undecided.get(flaw, []))[0]:
                    hidden.caught.add(flaw)
                yield hidden.finding(flaw, passed)

    def _never_flipped(self, cases: Sequence[Case]) -> list[Finding]:
        """Runs each case's first trial, and then more only while some condition has not flipped."""
        flips, device = Flips(self._problem), self._pool.device

        def watch(seed: int) -> None:
            for case in takewhile(lambda _: flips.stuck(), cases):
                trials = promised_trials(self._context, case, seed)
                for trial in takewhile(lambda _: flips.stuck(), trials):
                    flips.watch(trial, device)

        for case in cases:
            flips.watch(self._first(case.name), device)
        watch(self._settings.seed)
        in_this_run = flips.stuck()
        for seed in _FIXED_SEEDS:
            watch(seed)
        return flips.findings(in_this_run)

    def _first(self, case: str) -> Trial:
        return Trial(case, 0, self._settings.seed)

    def _is_fair(self, case: Case, trial: str, gradients: bool) -> bool:
        """Whether the unchanged reference passes a trial. If not, a flaw's failure says nothing."""
        if (key := (case.name, trial, gradients)) not in self._fair:
            self._pool.take(_RIGHT)
            status = replay_trial(self._context, case, trial, {}, gradients).status
            self._fair[key] = status is Status.PASSED
        return self._fair[key]

    def _unfair(self) -> list[str]:
        return [
            case for (case, _, gradients), fair in self._fair.items() if not (fair or gradients)
        ]
