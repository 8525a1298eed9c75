"""Tests whether a spec catches wrong kernels, by checking flawed versions of its reference."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from kernelgate.correctness.case import check_briefly, replay_trial
from kernelgate.correctness.flaws import Flaw, flaws_of, is_harmless, remedy
from kernelgate.correctness.runner import CheckContext
from kernelgate.errors import InputError, MachineError
from kernelgate.pipeline.completeness import why_not_here
from kernelgate.pipeline.outcome import attempt
from kernelgate.precision import pin_float32
from kernelgate.problem.definition import Case, Problem, Trial
from kernelgate.problem.mutants import Mutation
from kernelgate.record import CaseCheck, Finding, MutantCheck, Result, Status, VerdictError, warn
from kernelgate.settings import Settings
from kernelgate.worker.pool import WorkerPool

_RIGHT = Mutation("none")
# If the reference's own rounding exceeds the tolerance, these flaws would exceed it too.
_COARSER = ("scale_error", "lower_precision", "gradient_error")


def audit(problem: Problem, cases: Sequence[Case], settings: Settings) -> Result:
    pin_float32()
    # Only the outputs' values count. Another check might catch a flaw by chance, and miss the next.
    domain = problem.domain
    problem = replace(
        problem,
        cases={case.name: replace(case, batches=()) for case in cases if not case.raises},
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
        for case in self._problem.cases.values():
            if why_not_here(case, device):
                large.append(case.name)
                continue
            for flaw in flaws_of(self._problem, self._first(case.name), device):
                flaws.setdefault(flaw, []).append(case)
        tried = [one for flaw, cases in flaws.items() if (one := self._try(flaw, cases))]
        missed = [finding for _, finding in tried if finding]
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
        status = Status.REJECTED if missed else Status.PASSED if decided else Status.NOT_RUN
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
        mutant = MutantCheck(flaw=flaw.mutation.flaw, what=flaw.what, caught_in=None)
        passed, gradients = list[CaseCheck](), mutant.flaw == "gradient_error"
        for case in filter(lambda case: case.name not in self._unfair(), cases):
            self._pool.take(flaw.mutation)
            check, failed = check_briefly(self._context, case, flaw.suspect, gradients)
            for full in (finding for finding in check.findings if finding.code == "out_of_memory"):
                raise MachineError(f"a wrong version could not be tried: {full.message}")
            if failed is None:
                passed.append(check)
            elif self._is_fair(case, failed, gradients):
                return mutant.model_copy(update={"caught_in": case.name}), None
        problem, device = self._problem, self._pool.device
        self._undecided |= not passed and mutant.flaw not in _COARSER
        if all(is_harmless(problem, flaw, self._first(check.name), device) for check in passed):
            return None
        path = str(self._problem.path)
        return mutant, Finding(
            code=f"misses_{mutant.flaw}",
            message=f"a kernel that {flaw.what} would pass. {remedy(self._problem, flaw, passed)}",
            file=path,
            reproduce=self._settings.reproduce("audit", [path]),
        )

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
