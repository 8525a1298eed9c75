"""Finds the flaws that the default tolerance would catch, and that a spec's own one would not."""

from collections.abc import Sequence
from dataclasses import replace

from kernelgate.correctness.bounds import Expected
from kernelgate.correctness.compare import compare
from kernelgate.correctness.flaws import Flaw
from kernelgate.correctness.truth import Oracle, fitted
from kernelgate.environment import Device
from kernelgate.problem.definition import Case, Problem, Trial, TrialData
from kernelgate.problem.mutants import EDGE_ERROR, SMALL_FLAWS, TAIL, Mutation
from kernelgate.problem.tensors import converted, tensors_in
from kernelgate.problem.tolerance import TrialTolerance
from kernelgate.record import CaseCheck, Finding

_WHAT = {
    "rounded_result": "rounds {name} to a lower precision than {dtype}",
    "wrong_border": f"makes the first column of {{name}} {EDGE_ERROR:.0%} too large",
    "wrong_tail": f"makes the last {TAIL} elements of {{name}} {EDGE_ERROR:.0%} too large",
}


class HiddenFlaws:
    """Puts each flaw into the true answer of a case's first trial, and compares it both ways.

    Another trial may still catch a flaw, so those in `hiding` must be tried as candidates. That
    holds also for the `undecided` cases, in whose first trial the flaw was too small to show.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.hiding: dict[Flaw, list[Case]] = {}
        self.undecided: dict[Flaw, list[Case]] = {}
        self.caught: set[Flaw] = set()  # by some case
        tolerances = [problem.tolerance, *(case.tolerance for case in problem.cases.values())]
        written = any(one and one.model_fields_set for one in tolerances)
        self._applies = written and not problem.is_problem_file

    def add(self, trial: Trial, device: Device) -> None:
        if not self._applies:
            return
        problem, case = self._problem, self._problem.cases[trial.case]
        oracle, draw = Oracle(problem), problem.draw(trial, device)
        oracle.prepare(draw, rebuild=True)
        reference = oracle.call_reference(trial.seed, case.differentiable)
        if problem.randomness:
            expected = oracle.expect_reference(reference)
        else:
            expected = oracle.expect(reference, trial.seed, case.differentiable)
        count, inputs, defaults = len(reference.outputs), list(draw.inputs), TrialTolerance([])
        for index, own in enumerate(expected[:count]):
            usual = replace(own, allowance=defaults.of_output(own.name, own.dtype))
            self._compare(draw, index, False, own, usual)
        for name, own in zip(reference.gradients, expected[count:], strict=True):
            usual = replace(own, allowance=defaults.of_gradient(name, own.dtype))
            target = inputs.index(name) if name in inputs else name
            self._compare(draw, target, True, own, usual)

    def finding(self, flaw: Flaw, passed: Sequence[CaseCheck]) -> Finding:
        """Reports a flaw that has passed these checks. It is a warning if another case sees it."""
        problem, names = self._problem, [check.name for check in passed]
        outputs = [one for check in passed for one in check.outputs_by_name().get(flaw.target, ())]
        advice = f"Lower `tolerance` for {flaw.target}"
        if worst := max(outputs, key=lambda one: one.error.max_abs, default=None):
            allowed = f"atol {worst.atol:.1e} and rtol {worst.rtol:.1e} are allowed"
            advice = f"It is off by up to {worst.error.max_abs:.1e}, and {allowed}. {advice}"
            advice += ", or write `atol` and `rtol` for it too" * bool(worst.relative_rms)
        where = f" in {', '.join(names)}" if flaw in self.caught else ""
        key = "cases" if all(problem.cases[name].tolerance for name in names) else "tolerance"
        return Finding(
            code=f"misses_{flaw.mutation.flaw}",
            message=f"a kernel that {flaw.what} would pass{where}, and the default tolerance would "
            f"catch it. {advice}",
            severity="warning" if flaw in self.caught else "error",
            file=str(problem.path),
            line=problem.lines.get(key),
        )

    def _compare(
        self, draw: TrialData, target: int | str, in_gradient: bool, own: Expected, usual: Expected
    ) -> None:
        if not (own.dtype.is_floating_point and own.truth.numel()):
            return
        right, usual = converted(own.truth, own.dtype), fitted(usual, draw, in_gradient)
        # A kernel may well round to its inputs' precision on the way to a wider result.
        given = (one.itemsize for one in tensors_in(draw.inputs) if one.is_floating_point())
        wider = own.dtype.itemsize > min(given, default=8)
        for kind, change in SMALL_FLAWS.items():
            if wider if kind == "rounded_result" else right.numel() <= TAIL:
                continue
            what = _WHAT[kind].format(name=own.name, dtype=own.dtype)
            flaw, wrong = Flaw(Mutation(kind, target, in_gradient), own.name, what), change(right)
            if compare(wrong, own)[1]:
                self.caught.add(flaw)
            else:
                cases = self.hiding if compare(wrong, usual)[1] else self.undecided
                cases.setdefault(flaw, []).append(self._problem.cases[draw.trial.case])
