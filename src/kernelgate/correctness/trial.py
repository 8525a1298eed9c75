"""Checks the values of one trial: accuracy, determinism, distribution and invariance."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from kernelgate.correctness.alternatives import Alternatives
from kernelgate.correctness.bounds import Expected
from kernelgate.correctness.calls import TrialCalls
from kernelgate.correctness.compare import agrees, is_lost_in_both
from kernelgate.correctness.invariance import check_batches
from kernelgate.correctness.judge import compare_result
from kernelgate.correctness.patterns import describe_pattern
from kernelgate.correctness.probes import Probe
from kernelgate.correctness.randomness import judge_uniforms
from kernelgate.correctness.sequences import SequenceChecker
from kernelgate.correctness.snapshot import Snapshot
from kernelgate.correctness.truth import Oracle
from kernelgate.problem.definition import Case, Problem, TrialData, state_of
from kernelgate.problem.domain import Variation
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.tensors import bits_of, count_bytes, digests
from kernelgate.problem.tolerance import is_integer
from kernelgate.record import (
    BatchCheck,
    OutputCheck,
    SequenceCheck,
    Status,
    TrialCheck,
    VerdictError,
)
from kernelgate.worker.child.placement import Placement
from kernelgate.worker.interface import Worker

# Random outputs are sampled until the statistical tests have this many rows. The other two numbers
# limit the cost.
_ROWS_WANTED, _MOST_CALLS, _MOST_DRAWS = 16384, 256, 1 << 22
# An invariance takes some hundred calls, so it is checked only in the first trials: one at the
# case's exact sizes, and one at jittered sizes.
_TRIALS_OF_INVARIANCE = 2


class TrialRun:
    """Runs the checks of one trial in order. Raises `VerdictError` at the first that fails."""

    def __init__(
        self,
        problem: Problem,
        probe: Probe,
        draw: TrialData,
        worker: Worker,
        oracle: Oracle,
        folder: Path,
    ) -> None:
        self._problem, self._probe, self._oracle = problem, probe, oracle
        self.calls = TrialCalls(problem, probe.conditions, draw, worker, oracle, folder)
        self._trial, self._sizes, self._device = draw.trial, draw.sizes, draw.device
        self._seed = self.calls.seed
        self._outputs: dict[str, OutputCheck] = {}
        self._batches: list[BatchCheck] = []
        self._sequences: list[SequenceCheck] = []
        self._wrt: Sequence[str] = ()  # these two describe the latest call
        self._expected: list[Expected] = []
        self._wrong: list[tuple[torch.Tensor, Expected]] = []
        self._has_alternatives = False
        self.in_values = True
        self.output_bytes, self.has_integer_output = 0, False  # of the reference

    def run(self) -> None:
        if names := self._problem.cases[self._trial.case].raises:
            self.in_values = False
            self.calls.expect_exception(names)
            return
        self.calls.prepare()
        if self._probe.wrt:
            self._check_values(self._probe.wrt)
            return
        reference, got = self._check_values(())
        # The first call loads the kernel. That waits for every stream, and would hide a race.
        if self._probe.conditions.stream:
            self.calls.delay_ran_out = False
            self._check_values(())
        trial, random = self._trial, self._problem.randomness
        case, unvaried = self._problem.cases[trial.case], trial.variation == Variation()
        if unvaried:
            self.in_values = False
            if random:
                self._check_distribution(reference, got)
            if trial.index < _TRIALS_OF_INVARIANCE:
                self._check_invariance(case, reference, got)
            self.in_values = True
        # For random outputs, `replay` may be able to recover the noise only at the case's sizes.
        if case.differentiable and self._probe.gradients and (unvaried or not random):
            self._check_values(case.differentiable)

    def run_once(self, wrt: Sequence[str], same_noise: bool) -> None:
        """Checks the values of one call, and no property.

        Without `same_noise`, the worker draws other random numbers than the reference. If the
        reference draws any, the values then cannot be compared.
        """
        self.calls.prepare()
        reference = self._call_reference(wrt)
        got = self.calls.candidate(self._seed, wrt, reference)
        if self._problem.randomness:
            self._compare(got, self._oracle.expect_replay(reference, got, wrt))
        elif (same_noise or not self._oracle.draws_noise) and not self._agrees(got, reference):
            self._compare(got, self._oracle.expect(reference, self._seed, wrt), reference)

    def record(self) -> TrialCheck:
        reason = self._oracle.why_not_float64
        return TrialCheck(
            index=self._trial.index,
            seed=self._trial.seed,
            sizes=self._sizes,
            truth="reference" if reason else "mixed" if self._oracle.narrows else "float64",
            truth_reason=reason or self._oracle.narrows,
            outputs=tuple(self._outputs.values()),
            batches=tuple(self._batches),
            sequences=tuple(self._sequences),
        )

    def patterns(self) -> tuple[str, ...]:
        """Describes, for each wrong output, where and how it is wrong."""
        found = ((one.name, describe_pattern(got, one)) for got, one in self._wrong)
        return tuple(f"{name} is {pattern}" for name, pattern in found if pattern)

    def snapshot(self) -> Snapshot:
        """Returns the failed call's tensors. Draws the inputs again, in case it changed them."""
        problem, oracle, got, wrt = self._problem, self._oracle, self.calls.latest, self._wrt
        oracle.prepare(problem.draw(self._trial, self._device), rebuild=False)
        before = digests(state_of(oracle.working.model) | oracle.working.inputs)
        reference = oracle.call_reference(self._seed, wrt)
        after = digests(state_of(oracle.working.model) | oracle.working.inputs)
        draw, conditions = problem.draw(self._trial, self._device), self._probe.conditions
        return Snapshot(
            draw=replace(draw, inputs=Placement().place(draw.inputs, conditions)),
            conditions=conditions,
            result={
                **dict(zip(oracle.names, got.outputs if got else (), strict=False)),
                **{f"grad_{name}": one for name, one in (got.gradients if got else {}).items()},
            },
            reference=reference,
            expected=self._expected or oracle.expect(reference, self._seed, wrt),
            changed_by_reference={name for name in before if after.get(name) != before[name]},
            gradients=list(wrt),
            output_gradients=oracle.working.cotangents(reference.outputs) if wrt else [],
            in_one_call=self.in_values,
            has_alternatives=self._has_alternatives,
            own_weights=bool(self.calls.unmatched),
        )

    def _call_reference(self, wrt: Sequence[str]) -> CallResult:
        reference = self.calls.reference(wrt)
        self._wrt, self._expected = wrt, []
        self.output_bytes = count_bytes(reference.outputs)
        self.has_integer_output = any(is_integer(one.dtype) for one in reference.outputs)
        return reference

    def _check_values(self, wrt: Sequence[str]) -> tuple[CallResult, CallResult]:
        reference = self._call_reference(wrt)
        got = self.calls.candidate(self._seed, wrt, reference)
        if self._problem.randomness:
            self._compare(got, self._oracle.expect_replay(reference, got, wrt))
        elif not self._passes_by_the_reference(got, reference):
            self._compare(got, self._oracle.expect(reference, self._seed, wrt), reference)
        if self._problem.deterministic or self._problem.randomness:
            self._check_repeat(got, self.calls.candidate(self._seed, wrt, reference))
        return reference, got

    def _passes_by_the_reference(self, got: CallResult, reference: CallResult) -> bool:
        """Whether this is a probe whose result agrees with the reference in the working precision.

        The float64 pass, which can take a hundred times as long, is then skipped.
        """
        return self._oracle.may_skip_float64(self.calls.draw) and self._agrees(got, reference)

    def _agrees(self, got: CallResult, reference: CallResult) -> bool:
        tensors = [*got.outputs, *got.gradients.values()]
        return all(map(agrees, tensors, self._oracle.expect_reference(reference)))

    def _check_repeat(self, first: CallResult, second: CallResult) -> None:
        pairs = zip(*([*a.outputs, *a.gradients.values()] for a in (first, second)), strict=True)
        if not all(torch.equal(bits_of(a), bits_of(b)) for a, b in pairs):
            code = "seed_ignored" if self._problem.randomness else "not_deterministic"
            message = "two calls with the same inputs and torch.manual_seed gave different bits"
            raise VerdictError.of(Status.INCORRECT, code, message)

    def _check_invariance(self, case: Case, reference: CallResult, got: CallResult) -> None:
        named = dict(zip(self._oracle.names, got.outputs, strict=True))
        if case.sequences:
            checker = SequenceChecker(self._problem, self.calls, reference, named)
            self._sequences.extend(map(checker.check, case.sequences))
        for batch in (batch for batch in case.batches if self._sizes[batch.size]):
            axes = self._oracle.output_axes(reference, batch, self._seed)
            call = partial(self.calls.candidate_on_rows, batch, axes, reference)
            self._batches.append(check_batches(self.calls.draw, batch, named, axes, call))

    def _check_distribution(self, reference: CallResult, got: CallResult) -> None:
        trial = self._trial
        draws = [self._oracle.uniforms(got, trial.seed_for("uniforms 0"))]
        if draws[0].numel() == 0:
            return
        wanted = min(_ROWS_WANTED // len(draws[0]), _MOST_DRAWS // draws[0].numel(), _MOST_CALLS)
        for number in range(1, max(wanted, 3)):
            # The random numbers must differ between calls, and also between seeds.
            got = self.calls.candidate(
                trial.seed_for("another") if number == 2 else None, (), reference
            )
            if number <= 2:
                self._compare(got, self._oracle.expect_replay(reference, got, ()))
            draws.append(self._oracle.uniforms(got, trial.seed_for(f"uniforms {number}")))
        if finding := judge_uniforms(torch.stack(draws)):
            raise VerdictError(Status.INCORRECT, finding)

    def _compare(
        self, got: CallResult, expected: list[Expected], reference: CallResult | None = None
    ) -> None:
        """With the `reference`'s result, its other right answers are accepted too."""
        tensors = [*got.outputs, *got.gradients.values()]
        drawn = self.calls.inputs_as_drawn
        compared = partial(compare_result, self._problem, drawn, got)
        comparisons, findings = compared(tensors, expected)
        if reference and (findings or any(one.finding for one in comparisons)):
            judged, kept = bool(self._problem.judge), self._without_lost(tensors, expected)
            others = Alternatives(self._oracle, drawn, reference, self._wrt, judged)
            if others.apply(kept, expected) or any(map(operator.is_not, kept, tensors)):
                self._has_alternatives, expected = True, others.expected
                comparisons, findings = compared(others.tensors, expected)
        for tensor, wanted, check, finding in comparisons:
            before = self._outputs.get(check.name, check)
            worst = max(check, before, key=lambda one: (one.not_finite, one.error.max_abs))
            share = max(one.tolerance_share or 0.0 for one in (check, before))
            self._outputs[check.name] = worst.model_copy(update={"tolerance_share": share})
            if finding:
                findings.append(finding)
                self._wrong.append((tensor, wanted))
        if findings:
            self._expected = expected
            raise VerdictError(Status.INCORRECT, *findings)

    def _without_lost(
        self, tensors: list[torch.Tensor], expected: list[Expected]
    ) -> list[torch.Tensor]:
        """Unpromised special values get no warning for a result that the reference loses too."""
        if self._probe.promised or not self._trial.variation.patterns:
            return tensors
        return [
            one.truth.to(got.dtype) if is_lost_in_both(got, one) else got
            for got, one in zip(tensors, expected, strict=True)
        ]
