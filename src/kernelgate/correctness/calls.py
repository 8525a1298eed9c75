"""Calls the reference and the candidate on one trial, and checks all but the outputs' values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

import torch

from kernelgate.correctness.bounds import Expected
from kernelgate.correctness.compare import compare
from kernelgate.correctness.in_place import check_declared, check_written
from kernelgate.correctness.truth import Oracle
from kernelgate.errors import InputError, MachineError
from kernelgate.machine import memory_bytes, trim_cache, used_gpu_bytes
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import Problem, TrialData, state_of
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.outputs import Layout
from kernelgate.problem.sequence import Joined, Rearrangement, Whole
from kernelgate.problem.tensors import digests, digests_of_each, plain, tensors_in
from kernelgate.problem.tolerance import is_integer
from kernelgate.record import Status, VerdictError
from kernelgate.worker.interface import Worker
from kernelgate.worker.protocol import (
    Call,
    CallOnRows,
    CallRearranged,
    CallToRaise,
    Conditions,
    Positions,
    Prepare,
    ReplyT,
    Request,
    Rows,
)

STAGE = "check"


class TrialCalls:
    """Makes the calls of one trial. Raises `VerdictError` at the first fault of the candidate.

    It checks the shapes, dtypes and devices of the outputs, the guard bands, and what a call did to
    its inputs and to the model's state. `TrialRun` checks the values.
    """

    def __init__(
        self,
        problem: Problem,
        conditions: Conditions,
        draw: TrialData,
        worker: Worker,
        oracle: Oracle,
        folder: Path,
    ) -> None:
        self._problem, self.draw, self._worker, self._oracle = problem, draw, worker, oracle
        self._conditions, self._is_spec = conditions, not problem.is_problem_file
        self._files = (folder / f"{number}.pt" for number in count())
        self.seed = draw.trial.seed_for("call")
        self._digests, self.state_digests = digests_of_each(draw.inputs, draw.state)
        self._changed_by_reference: set[str] = set()
        self._left: dict[str, Any] = {}  # their values after its latest call
        self._called = False  # the candidate has been called since `prepare`
        self.latest: CallResult | None = None  # the candidate's result since the reference's call
        self.unmatched: list[str] = []
        self.rebuilt = self.delay_ran_out = False
        self.digest: int | None = None  # of the latest outputs

    def prepare(self) -> None:
        """Has the worker draw the trial, and checks that both processes got the same inputs."""
        draw = self.draw
        prepared = self._ask(Prepare(draw.trial, self._conditions))
        self.unmatched, self.rebuilt, self._called = prepared.unmatched, prepared.rebuilt, False
        if prepared.digests != self._digests:
            if digests(self._problem.draw(draw.trial, draw.device).inputs) != self._digests:
                cause = "its inputs differ for the same seed. Use the global random generators"
                raise InputError.at(self._problem.path, None, cause)
            _fail("inputs_differ", "the candidate changed how PyTorch draws the trial's inputs")
        self._oracle.prepare(draw, prepared.rebuilt, lazy=self._oracle.may_skip_float64(draw))

    def reference(self, wrt: Sequence[str]) -> CallResult:
        """Calls the reference, and notes which inputs and state it changes."""
        self._left = {}
        self._restore()
        reference, working = self._oracle.call_reference(self.seed, wrt), self._oracle.working
        before = self.state_digests | self._digests
        after = digests(now := state_of(working.model) | working.inputs)
        self._changed_by_reference |= {name for name in before if after.get(name) != before[name]}
        check_declared(self._problem, self.draw, self._changed_by_reference)
        # Before the candidate's second call, the inputs are replaced and the state is overwritten.
        compared = self._changed_by_reference & (now.keys() - self.draw.written)
        self._left = {n: now[n] if n in self._digests else plain(now[n]).clone() for n in compared}
        self.latest = None
        return reference

    def candidate(self, seed: int | None, wrt: Sequence[str], reference: CallResult) -> CallResult:
        """Calls the candidate, and returns its result once the form and side effects are right."""
        self._restore()
        file, self._called = next(self._files), True
        shared = tuple(self._left.keys() & self._digests.keys())
        updated = self._updated_state() if self._conditions.state_compared else {}
        call = Call(seed, tuple(wrt), file, reference.layout, (*shared, *updated))
        called = self._ask(replace(call, conditions=self._conditions))
        outputs, gradients, inputs = self._worker.receive(file, called.handles, self._ask)
        if self.draw.trial.variation.changes_dtypes and len(outputs) == len(reference.outputs):
            outputs = list(map(_in_dtype_of, outputs, reference.outputs))
        self.latest = got = CallResult(outputs, gradients, reference.layout)

        self.digest = called.outputs_digest
        self.delay_ran_out |= called.delay_ran_out
        _check_guard_bands(called.overrun)
        if called.unfinished:
            message = "a result changed after the call had returned: work was left on a thread or"
            _fail(
                "unfinished_work", f"{message} on a stream that the current one does not wait for"
            )
        changed = [name for name, was in self._digests.items() if called.digests.get(name) != was]
        check_written(self.draw, self._changed_by_reference.difference(changed))
        for name in (name for name in changed if name not in self.draw.written):
            self._check_change(name, inputs.get(name), wrt, reference)
        for name in set(called.changed_state) - self._changed_by_reference:
            _fail("state_modified", f"it changed {name}, which the reference does not change")
        for name, true in updated.items():
            self._check_update(name, inputs[name], true)
        self._check_outputs(got, called.devices, reference)
        # The reference never gets the views, whose layout an output may take over.
        if self._problem.same_strides and not self._conditions.view:
            for parts in zip(self._oracle.names, called.strides, reference.outputs, strict=True):
                _check_strides(*parts)
        _check_gradients(got.gradients, reference.gradients)
        return replace(got, gradients={name: got.gradients[name] for name in reference.gradients})

    def candidate_on_rows(
        self, batch: Batch, axes: dict[int, int], reference: CallResult, rows: list[int]
    ) -> Rows:
        """Calls the candidate on a batch that is made of these rows of the trial."""
        self._restore()
        self._called = True
        reply = self._ask(CallOnRows(self.seed, batch, rows, axes, reference.layout))
        _check_guard_bands(reply.overrun)
        return reply

    def candidate_rearranged(self, way: Rearrangement, whole: Whole, layout: Layout) -> Positions:
        """Calls the candidate on the trial, padded or in chunks."""
        self._restore()
        self._called = True
        reply = self._ask(CallRearranged(self.seed, way, whole, layout))
        _check_guard_bands(reply.overrun)
        return reply

    def reference_rearranged(self, way: Rearrangement, whole: Whole) -> dict[str, Joined]:
        self._restore()
        self._called, working = True, self._oracle.working

        def call(inputs: dict[str, Any], sizes: dict[str, int]) -> list[torch.Tensor]:
            return working.call_with(self.seed, list(inputs.values())).outputs

        return way.run(call, working.inputs, whole)

    def expect_exception(self, names: Sequence[str]) -> None:
        """Checks that the candidate refuses the trial with an exception of one of these names."""
        raised, wanted = self._ask(CallToRaise(self.draw.trial)), " or ".join(names)
        if not raised.names:
            _fail("did_not_raise", f"it must raise {wanted}, and it returned")
        if set(names).isdisjoint(raised.names):
            _fail("wrong_exception", f"it must raise {wanted}, and it raised {raised.text}")

    def inputs_as_drawn(self) -> TrialData:
        """Returns the trial with the values that its inputs had before the reference's call."""
        draw = self.draw
        return self._problem.draw(draw.trial, draw.device) if self._changed_by_reference else draw

    def _restore(self) -> None:
        """Draws the trial again after a call, if the operator changes its inputs or state."""
        if self._called and (self._changed_by_reference or self.draw.written):
            self.draw = self._problem.draw(self.draw.trial, self.draw.device)
            self.state_digests = digests(self.draw.state)
            self.prepare()

    def _check_outputs(
        self, got: CallResult, devices: Sequence[str], reference: CallResult
    ) -> None:
        total, in_place = len(reference.outputs), self.draw.in_place
        if len(got.outputs) != total:
            given, wanted = len(got.outputs) - len(in_place), total - len(in_place)
            _fail("wrong_output_count", f"it returns {given} outputs, not {wanted}")
        for index, (ours, true) in enumerate(zip(got.outputs, reference.outputs, strict=True)):
            name = self._oracle.names[index]
            _check_form(name, ours, true)
            if devices[index] != true.device.type:
                _fail("wrong_device", f"{name} is on {devices[index]}, not {true.device}")

    def _check_change(
        self,
        name: str,
        now: Sequence[torch.Tensor] | None,
        wrt: Sequence[str],
        reference: CallResult,
    ) -> None:
        """Checks that an input that the candidate changed holds what the reference leaves in it."""
        if now is None:
            when = self._pass_that_changes(name, wrt, reference)
            message = f"it changed {name}, which the reference does not change, {when}"
            message += ". If that is by design, list it under `may_overwrite`" * self._is_spec
            _fail("input_modified", message)
        for ours, theirs in zip(now, tensors_in(self._left[name]), strict=False):
            tolerance = self._problem.tolerance_for(self.draw)
            allowance = replace(tolerance.of_output(name, theirs.dtype), scaled=True)
            expected = Expected(name, theirs.dtype, plain(theirs), None, allowance)
            if ours.shape != theirs.shape or (
                not self._problem.randomness and compare(ours, expected)[1]
            ):
                _fail("input_modified", f"it changed {name}, but not as the reference does")

    def _updated_state(self) -> dict[str, torch.Tensor]:
        """Returns the state that the reference has changed, and the candidate has by that name."""
        names = self._left.keys() - self.unmatched
        return {name: self._left[name] for name in self.draw.state if name in names}

    def _check_update(self, name: str, now: Sequence[torch.Tensor], true: torch.Tensor) -> None:
        if not now or now[0].shape != true.shape:
            _fail("wrong_shape", f"{name} does not have the reference's shape after the call")
        allowance = self._problem.tolerance_for(self.draw).of_output(name, true.dtype)
        expected = Expected(
            name, true.dtype, true, None, replace(allowance, scaled=True, capped=False)
        )
        if finding := compare(now[0].to(true.dtype), expected)[1]:
            raise VerdictError(Status.INCORRECT, finding)
        if digests({name: now}) == digests({name: self.draw.state[name]}):
            _fail("wrong_value", f"it left {name} as it was, and the reference updates it")

    def _pass_that_changes(self, name: str, wrt: Sequence[str], reference: CallResult) -> str:
        """Repeats the call without its backward pass, to see whether the input still changes."""
        if wrt:
            self._ask(Prepare(self.draw.trial, self._conditions))
            file = next(self._files)
            called = self._ask(Call(self.seed, tuple(wrt), file, reference.layout, backward=False))
            self._worker.receive(file, called.handles, self._ask)
            if called.digests.get(name) == self._digests[name]:
                return "in the backward pass"
        return "in the forward pass"

    def _ask(self, request: Request[ReplyT]) -> ReplyT:
        """Sends a request to the worker.

        Running out of memory counts against the candidate only if other processes, this one
        included, held at most a quarter of the memory.
        """
        trim_cache()
        try:
            return self._worker.call(STAGE, request)
        except VerdictError as error:
            if error.verdict.findings[0].code != "out_of_memory" or self._conditions.limited:
                raise
            memory, held = memory_bytes(self.draw.device), 3 * self.draw.nbytes
            if self.draw.device == "cuda":
                held = used_gpu_bytes()  # the worker has ended
            if held <= memory / 4:
                raise
            cause = f"too little memory was left: this check and others hold {held / 2**30:.0f} GiB"
            raise MachineError(f"{cause}: {error}") from None


def _in_dtype_of(ours: torch.Tensor, true: torch.Tensor) -> torch.Tensor:
    """For inputs of other dtypes, no spec says whether an output's dtype follows theirs."""
    return ours.to(true.dtype) if is_integer(ours.dtype) == is_integer(true.dtype) else ours


def _check_guard_bands(overrun: str | None) -> None:
    if overrun:
        _fail("out_of_bounds_write", f"it wrote {overrun}")


def _check_gradients(got: Mapping[str, torch.Tensor], wanted: Mapping[str, torch.Tensor]) -> None:
    if missing := [name for name in wanted if name not in got]:
        _fail("no_gradient", f"no gradient reaches {', '.join(missing)}")
    for name, true in wanted.items():
        _check_form(f"grad_{name}", got[name], true)
    for name, gradient in got.items():
        if name not in wanted and gradient.any():
            _fail("wrong_value", f"grad_{name} is not zero, and the reference has no gradient")


def _check_form(name: str, ours: torch.Tensor, true: torch.Tensor) -> None:
    if ours.shape != true.shape:
        _fail("wrong_shape", f"{name} has shape {list(ours.shape)}, not {list(true.shape)}")
    if ours.dtype != true.dtype:
        _fail("wrong_dtype", f"{name} has dtype {ours.dtype}, not {true.dtype}")


def _check_strides(name: str, strides: Sequence[int], true: torch.Tensor) -> None:
    axes = zip(true.shape, strides, true.stride(), strict=False)
    if true.numel() and any(size > 1 and ours != theirs for size, ours, theirs in axes):
        _fail("wrong_strides", f"{name} has strides {list(strides)}, not {list(true.stride())}")


def _fail(code: str, message: str) -> NoReturn:
    raise VerdictError.of(Status.INCORRECT, code, message)
