"""The checks of one trial, in the order in which they run."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NoReturn

import torch

from kernelgate.correctness.bounds import Bounds, Expected
from kernelgate.correctness.compare import agrees, compare
from kernelgate.correctness.in_place import check_declared, check_written
from kernelgate.correctness.invariance import check_invariance
from kernelgate.correctness.patterns import describe_pattern
from kernelgate.correctness.probes import Probe
from kernelgate.correctness.randomness import judge_uniforms
from kernelgate.correctness.snapshot import Snapshot
from kernelgate.correctness.truth import Oracle
from kernelgate.errors import InputError, MachineError
from kernelgate.machine import memory_bytes, trim_cache
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import Problem, TrialData, state_of
from kernelgate.problem.domain import Variation
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.tensors import bits_of, digests, plain, tensors_in
from kernelgate.record import BatchCheck, Finding, OutputCheck, Status, TrialCheck, VerdictError
from kernelgate.worker.child.placement import Placement
from kernelgate.worker.interface import Worker
from kernelgate.worker.protocol import Call, CallOnRows, Prepare, ReplyT, Request, Rows

STAGE = "check"

# Random outputs are drawn until the tests have this many rows, within two limits on the cost.
_ROWS_WANTED, _MOST_CALLS, _MOST_DRAWS = 16384, 256, 1 << 22
# Each of these takes some hundred calls: the case's exact sizes, and one draw of them.
_TRIALS_IN_OTHER_BATCHES = 2


class TrialRun:
    """Each check raises `VerdictError` at the first thing that is wrong."""

    def __init__(
        self,
        problem: Problem,
        probe: Probe,
        draw: TrialData,
        worker: Worker,
        oracle: Oracle,
        folder: Path,
    ) -> None:
        self._problem, self._draw, self._worker, self._oracle = problem, draw, worker, oracle
        self._probe = probe
        self._files = (folder / f"{number}.pt" for number in count())
        self._seed = draw.trial.seed_for("call")
        self._digests = digests(draw.inputs)
        self._outputs: dict[str, OutputCheck] = {}
        self._batches: list[BatchCheck] = []
        self._changed_by_reference: set[str] = set()
        self._spent = False
        self._wrt: Sequence[str] = ()  # these three describe the latest call
        self._got: CallResult | None = None
        self._expected: list[Expected] = []
        self._wrong: list[tuple[torch.Tensor, Expected]] = []
        self.unmatched: list[str] = []
        self.rebuilt = self.delay_ran_out = False
        self.in_values = True
        self.digest: int | None = None  # of the outputs

    def run(self) -> None:
        self._prepare()
        reference, got = self._check_values(())
        if self._probe.conditions.stream:  # loading a kernel waits for every stream, hiding a race
            self.delay_ran_out = False
            self._check_values(())
        trial, random = self._draw.trial, self._problem.randomness
        case, unvaried = self._problem.cases[trial.case], trial.variation == Variation()
        if unvaried:
            self.in_values = False
            if random:
                self._check_distribution(reference, got)
            for batch in case.batches if trial.index < _TRIALS_IN_OTHER_BATCHES else ():
                if self._draw.sizes[batch.size]:
                    self._check_batches(batch, reference, got)
            self.in_values = True
        # A random output's `replay` may tell the noise apart only at the case's own sizes.
        if case.differentiable and self._probe.gradients and (unvaried or not random):
            self._check_values(case.differentiable)

    def run_once(self, wrt: Sequence[str], same_noise: bool) -> None:
        """One call, with no property checked. Other noise than the reference's hides its values."""
        self._prepare()
        reference = self._call_reference(wrt)
        got = self._call(self._seed, wrt, reference)
        if self._problem.randomness:
            self._compare(got, self._oracle.expect_replay(reference, got, wrt))
        elif (same_noise or not self._oracle.draws_noise) and not self._agrees(got, reference):
            self._compare(got, self._oracle.expect(reference, self._seed, wrt))

    def record(self) -> TrialCheck:
        reason = self._oracle.why_not_float64
        return TrialCheck(
            index=self._draw.trial.index,
            seed=self._draw.trial.seed,
            sizes=self._draw.sizes,
            truth="reference" if reason else "float64",
            truth_reason=reason,
            outputs=tuple(self._outputs.values()),
            batches=tuple(self._batches),
        )

    def patterns(self) -> tuple[str, ...]:
        """For each wrong output, where and how it is wrong."""
        found = ((one.name, describe_pattern(got, one)) for got, one in self._wrong)
        return tuple(f"{name} is {pattern}" for name, pattern in found if pattern)

    def snapshot(self) -> Snapshot:
        """The tensors of the call that failed. The inputs are drawn again, unchanged by it."""
        problem, oracle, got = self._problem, self._oracle, self._got
        wrt, expected = self._wrt, self._expected
        if not expected:
            oracle.prepare(problem.draw(self._draw.trial, self._draw.device), rebuild=False)
            expected = oracle.expect(oracle.call_reference(self._seed, wrt), self._seed, wrt)
        names = [one.name for one in expected]
        outputs = [one.truth for one in expected[: len(oracle.names)]]
        draw = problem.draw(self._draw.trial, self._draw.device)
        return Snapshot(
            draw=replace(draw, inputs=Placement().place(draw.inputs, self._probe.conditions)),
            result={
                **dict(zip(oracle.names, got.outputs if got else (), strict=False)),
                **{f"grad_{name}": one for name, one in (got.gradients if got else {}).items()},
            },
            truth={one.name: one.truth for one in expected},
            tolerances={one.name: (Bounds(one).atol, one.allowance.rtol) for one in expected},
            gradients=[name for name in wrt if f"grad_{name}" in names],
            output_gradients=oracle.working.cotangents(outputs) if wrt else [],
        )

    def _prepare(self) -> None:
        draw = self._draw
        prepared = self._ask(Prepare(draw.trial, self._probe.conditions))
        self.unmatched, self.rebuilt, self._spent = prepared.unmatched, prepared.rebuilt, False
        if prepared.digests != self._digests:
            if digests(self._problem.draw(draw.trial, draw.device).inputs) != self._digests:
                cause = "its inputs do not follow the seed; draw from the global generators"
                raise InputError.at(self._problem.path, None, cause)
            _fail("inputs_differ", "the candidate changed how PyTorch draws the trial's inputs")
        self._oracle.prepare(draw, prepared.rebuilt)

    def _restore(self) -> None:
        """An operator that changes its inputs or state gets them back before each call."""
        if self._spent and (self._changed_by_reference or self._draw.in_place):
            self._draw = self._problem.draw(self._draw.trial, self._draw.device)
            self._prepare()

    def _call_reference(self, wrt: Sequence[str]) -> CallResult:
        self._restore()
        reference, working = self._oracle.call_reference(self._seed, wrt), self._oracle.working
        before = digests(self._draw.state) | self._digests
        after = digests(state_of(working.model) | working.inputs)
        self._changed_by_reference |= {name for name in before if after.get(name) != before[name]}
        check_declared(self._problem, self._draw, self._changed_by_reference)
        self._wrt, self._got, self._expected = wrt, None, []
        return reference

    def _check_values(self, wrt: Sequence[str]) -> tuple[CallResult, CallResult]:
        reference = self._call_reference(wrt)
        got = self._call(self._seed, wrt, reference)
        if self._problem.randomness:
            self._compare(got, self._oracle.expect_replay(reference, got, wrt))
        elif not self._passes_by_the_reference(got, reference):
            self._compare(got, self._oracle.expect(reference, self._seed, wrt))
        if self._problem.deterministic or self._problem.randomness:
            self._check_repeat(got, self._call(self._seed, wrt, reference))
        return reference, got

    def _passes_by_the_reference(self, got: CallResult, reference: CallResult) -> bool:
        """That spares a probe the float64 pass, which can take a hundred times as long."""
        allowed = self._problem.tolerance.allow_reference_error and self._draw.trial.variation.name
        return bool(allowed) and self._agrees(got, reference)

    def _agrees(self, got: CallResult, reference: CallResult) -> bool:
        tensors = [*got.outputs, *got.gradients.values()]
        return all(map(agrees, tensors, self._oracle.expect_reference(reference)))

    def _check_repeat(self, first: CallResult, second: CallResult) -> None:
        pairs = zip(*([*a.outputs, *a.gradients.values()] for a in (first, second)), strict=True)
        if not all(torch.equal(bits_of(a), bits_of(b)) for a, b in pairs):
            code = "seed_ignored" if self._problem.randomness else "not_deterministic"
            _fail(code, "two calls with the same inputs and torch.manual_seed gave different bits")

    def _check_batches(self, batch: Batch, reference: CallResult, got: CallResult) -> None:
        axes = self._oracle.output_axes(reference, batch, self._seed)

        def call(rows: list[int]) -> Rows:
            self._restore()
            self._spent = True
            reply = self._ask(CallOnRows(self._seed, batch, rows, axes, reference.layout))
            _check_bands(reply.overrun)
            return reply

        named = dict(zip(self._oracle.names, got.outputs, strict=True))
        self._batches.append(check_invariance(self._draw, batch, named, axes, call))

    def _check_distribution(self, reference: CallResult, got: CallResult) -> None:
        trial = self._draw.trial
        draws = [self._oracle.uniforms(got, trial.seed_for("uniforms 0"))]
        if draws[0].numel() == 0:
            return
        wanted = min(_ROWS_WANTED // len(draws[0]), _MOST_DRAWS // draws[0].numel(), _MOST_CALLS)
        for number in range(1, max(wanted, 3)):
            # Draws must be fresh both from call to call and from seed to seed.
            got = self._call(trial.seed_for("another") if number == 2 else None, (), reference)
            if number <= 2:
                self._compare(got, self._oracle.expect_replay(reference, got, ()))
            draws.append(self._oracle.uniforms(got, trial.seed_for(f"uniforms {number}")))
        if finding := judge_uniforms(torch.stack(draws)):
            raise VerdictError(Status.INCORRECT, finding)

    def _call(self, seed: int | None, wrt: Sequence[str], reference: CallResult) -> CallResult:
        """The candidate's answer, which has the reference's form and left the inputs alone."""
        self._restore()
        file, self._spent = next(self._files), True
        in_place = self._draw.in_place
        shared = tuple(self._changed_by_reference & (self._digests.keys() - in_place))
        called = self._ask(Call(seed, tuple(wrt), file, reference.layout, shared))
        outputs, gradients, inputs = self._worker.receive(file, called.handles, self._ask)
        self._got = got = CallResult(outputs, gradients, reference.layout)

        self.digest = called.outputs_digest
        self.delay_ran_out |= called.delay_ran_out
        _check_bands(called.overrun)
        if called.unfinished:
            message = "a result changed after the call had returned: work was left on a thread or"
            _fail(
                "unfinished_work", f"{message} on a stream that the current one does not wait for"
            )
        changed = [name for name, was in self._digests.items() if called.digests.get(name) != was]
        check_written(self._draw, self._changed_by_reference.difference(changed))
        for name in (name for name in changed if name not in in_place):
            self._check_change(name, inputs.get(name), wrt, reference)
        for name in set(called.changed_state) - self._changed_by_reference:
            _fail("state_modified", f"it changed {name}, which the reference leaves alone")
        total = len(reference.outputs)
        if len(got.outputs) != total:
            given, wanted = len(got.outputs) - len(in_place), total - len(in_place)
            _fail("wrong_output_count", f"it returns {given} outputs, not {wanted}")
        for index, (ours, true) in enumerate(zip(got.outputs, reference.outputs, strict=True)):
            name = self._oracle.names[index]
            _check_form(name, ours, true)
            if called.devices[index] != true.device.type:
                _fail("wrong_device", f"{name} is on {called.devices[index]}, not {true.device}")
        if missing := [name for name in reference.gradients if name not in got.gradients]:
            _fail("no_gradient", f"no gradient reaches {', '.join(missing)}")
        for name, true in reference.gradients.items():
            _check_form(f"grad_{name}", got.gradients[name], true)
        for name, gradient in got.gradients.items():
            if name not in reference.gradients and gradient.any():
                _fail("wrong_value", f"grad_{name} is not zero, and the reference has no gradient")
        return replace(got, gradients={name: got.gradients[name] for name in reference.gradients})

    def _check_change(
        self,
        name: str,
        now: Sequence[torch.Tensor] | None,
        wrt: Sequence[str],
        reference: CallResult,
    ) -> None:
        """An input that the candidate changed must hold what the reference leaves in it."""
        if now is None:
            when = self._pass_that_changes(name, wrt, reference)
            _fail("input_modified", f"it changed {name}, which the reference leaves alone, {when}")
        for ours, theirs in zip(now, tensors_in(self._oracle.working.inputs[name]), strict=False):
            allowance = replace(self._problem.tolerance.of_output(name, theirs.dtype), scaled=True)
            expected = Expected(name, theirs.dtype, plain(theirs), None, allowance)
            if ours.shape != theirs.shape or (
                not self._problem.randomness and compare(ours, expected)[1]
            ):
                _fail("input_modified", f"it changed {name}, but not as the reference does")

    def _pass_that_changes(self, name: str, wrt: Sequence[str], reference: CallResult) -> str:
        """Repeats the call without its backward pass, to see whether the input still changes."""
        if wrt:
            self._ask(Prepare(self._draw.trial, self._probe.conditions))
            file = next(self._files)
            called = self._ask(Call(self._seed, tuple(wrt), file, reference.layout, backward=False))
            self._worker.receive(file, called.handles, self._ask)
            if called.digests.get(name) == self._digests[name]:
                return "in the backward pass"
        return "in the forward pass"

    def _ask(self, request: Request[ReplyT]) -> ReplyT:
        """Running out of memory is the candidate's fault only if it could have had most of it."""
        trim_cache()
        try:
            return self._worker.call(STAGE, request)
        except VerdictError as error:
            if error.verdict.findings[0].code != "out_of_memory":
                raise
            memory, held = memory_bytes(self._draw.device), 3 * self._draw.nbytes
            if self._draw.device == "cuda":
                held = memory - torch.cuda.mem_get_info()[0]  # the worker has ended
            if held <= memory / 4:
                raise
            cause = f"too little memory was left: this check and others hold {held / 2**30:.0f} GiB"
            raise MachineError(f"{cause}: {error}") from None

    def _compare(self, got: CallResult, expected: list[Expected]) -> None:
        findings: list[Finding] = []
        for tensor, wanted in zip([*got.outputs, *got.gradients.values()], expected, strict=True):
            check, finding = compare(tensor, wanted)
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


def _check_bands(overrun: str | None) -> None:
    if overrun:
        _fail("out_of_bounds_write", f"it wrote {overrun}")


def _check_form(name: str, ours: torch.Tensor, true: torch.Tensor) -> None:
    if ours.shape != true.shape:
        _fail("wrong_shape", f"{name} has shape {list(ours.shape)}, not {list(true.shape)}")
    if ours.dtype != true.dtype:
        _fail("wrong_dtype", f"{name} has dtype {ours.dtype}, not {true.dtype}")


def _fail(code: str, message: str) -> NoReturn:
    raise VerdictError.of(Status.INCORRECT, code, message)
