"""Carries out a worker's requests on the one model that it holds."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial, singledispatchmethod
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kernelgate.build import inline
from kernelgate.build.command import run_command
from kernelgate.environment import Device
from kernelgate.errors import InputError, MachineError
from kernelgate.machine import empty_cache, synchronize, trim_cache, try_gpu
from kernelgate.precision import full_float32, pin_float32
from kernelgate.problem.arguments import ArgumentError
from kernelgate.problem.batch import row_digests
from kernelgate.problem.definition import Problem, TrialData, state_of
from kernelgate.problem.fields import BUILT_IN_BASELINES, torch_dtype
from kernelgate.problem.gpu_assertions import assertions_as_exceptions
from kernelgate.problem.model_runner import BoundCall, CallResult, ModelRunner
from kernelgate.problem.mutants import mutate
from kernelgate.problem.pyfile import import_file
from kernelgate.problem.sequence import ShapeError, position_digests
from kernelgate.problem.symbol import Candidate, Function, InMemory, file_of, see_new_packages
from kernelgate.problem.tensors import computable, digests, digests_of_each, plain, tensors_in
from kernelgate.problem.tracebacks import describe
from kernelgate.record import Status, VerdictError
from kernelgate.spec.suite import load_problem
from kernelgate.threads import one_thread_if_small
from kernelgate.torch_errors import is_out_of_memory
from kernelgate.value import Value
from kernelgate.worker import protocol as wire
from kernelgate.worker.child.autotuning import limit_autotuning, note_own_tuner
from kernelgate.worker.child.bench import Bench
from kernelgate.worker.child.candidate import (
    import_candidate,
    import_setup,
    named_at,
    require_no_state,
)
from kernelgate.worker.child.checked_call import CheckedCall, keeping_memory, watch
from kernelgate.worker.child.faults import as_verdict
from kernelgate.worker.child.kernelbench import run_five_trials
from kernelgate.worker.child.limited_call import limited
from kernelgate.worker.child.modes import captured, compiled_whole
from kernelgate.worker.child.own_code import OwnCode
from kernelgate.worker.child.placement import Placement
from kernelgate.worker.child.refusal import call_to_raise
from kernelgate.worker.child.tamper import TamperCheck
from kernelgate.worker.child.work_count import WorkCount, counting_work
from kernelgate.worker.transfer import TensorSender


class RequestHandler:
    _problem: Problem
    _source: Path | None = None
    _named_at: tuple[str | None, int | None] = None, None
    _device: Device
    _dtype: str | None
    _model: type[nn.Module]
    _runner: ModelRunner
    _conditions: wire.Conditions | None = None
    _tamper_check: TamperCheck | None = None
    _own_code: OwnCode | None = None
    _is_mutant = False  # a mutant returns a flat list, not the reference's structure
    _bench: Bench
    _setup: Callable[..., Any] | None = None

    def __init__(self, sender: TensorSender, problem: Problem | None = None) -> None:
        """`problem` is given when this runs in the process that has loaded it already."""
        self._placement, self._sender, self._loaded_problem = Placement(), sender, problem
        self._runs_reference = False

    def serve(self, request: object) -> Value:
        if isinstance(request, wire.Load):
            self._runs_reference = bool(request.mutation) or request.contender in BUILT_IN_BASELINES
        checking = isinstance(request, wire.Call)
        with (
            full_float32() if self._runs_reference else nullcontext(),
            one_thread_if_small(self._runner.draw.nbytes) if checking else nullcontext(),
        ):
            try:
                return self.handle(request)
            except ArgumentError as error:
                key = "setup" if self._problem.setup and not self._runs_reference else "inputs"
                raise self._problem.error((key,), str(error)) from None

    @singledispatchmethod
    def handle(self, request: object) -> Value:
        return self._bench.handle(request)

    @handle.register
    def _try_gpu(self, request: wire.TryGpu) -> Value:
        try_gpu()
        return Value()

    @handle.register
    def _reset(self, request: wire.Reset) -> Value:
        gc.collect()  # the previous handler and its bench form a reference cycle
        empty_cache()
        return Value()

    @handle.register
    def _run_command(self, request: wire.RunCommand) -> Value:
        with as_verdict(None, request.device):
            run_command(request.command, on_cpu=request.device == "cpu")
        return Value()

    @handle.register
    def _load(self, request: wire.Load) -> Value:
        self._device, self._dtype = request.device, request.dtype
        preloaded, imports = set(sys.modules), request.imports
        if imports and imports.strict:  # before the reference, as a library may not load twice
            self._own_code = OwnCode(imports)
        if not hasattr(self, "_runner"):  # an audit loads one mutant after another
            pin_float32()
            if not isinstance(request.candidate, InMemory) and (
                request.candidate or not self._loaded_problem
            ):
                inline.take_over()
            if self._loaded_problem:
                self._problem = self._loaded_problem
            elif request.spec:
                self._problem = load_problem(request.spec, request.dtype, request.cross_checked)
                if self._problem.build:
                    see_new_packages()
        if imports and not imports.strict:
            imports.install(preloaded)
        if request.candidate:
            self._model = self._import(request.candidate, request)
        elif rival := self._problem.rivals.get(request.contender):
            self._model = rival()
        else:
            self._model = self._problem.reference
        role = "the candidate" if request.candidate else f"the rival {request.contender}"
        role = "the reference" if self._runs_reference else role
        compiled, self._is_mutant = request.contender == "compile", bool(request.mutation)
        self._runner = ModelRunner(self._model, compiled=compiled, setup=self._setup, role=role)
        if request.mutation:
            change = mutate(request.mutation, lambda given: self._runner.changed(given))
            self._runner = ModelRunner(self._model, change=change)
        if request.spec:
            self._bench = Bench(
                self._problem, self._runner, self._device, compiled, self._as_verdict
            )
        if request.mutation:
            gc.collect()  # the previous mutant and its `forward` form a reference cycle
        return Value()

    @handle.register
    def _set_loading(self, request: wire.SetLoading) -> Value:
        self._runner.loader.loading = request.loading
        return Value()

    @handle.register
    def _prepare(self, request: wire.Prepare) -> Value:
        if not request.conditions:  # a baseline is timed straight after its check
            self._placement = Placement()
        draw = self._draw(request)
        if issubclass(self._model, Function) and not self._problem.in_memory:
            require_no_state(self._problem, draw)
        with one_thread_if_small(draw.nbytes):
            before, self._conditions = digests(draw.inputs), request.conditions
            if request.conditions:
                draw = replace(draw, inputs=self._placement.place(draw.inputs, request.conditions))
        # Only a constructor runs the candidate's code here, and the next call is verified anyway.
        with self._as_verdict(verified=not self._runner.loader.can_reuse(draw)):
            rebuilt = self._runner.prepare(draw)
            trim_cache()
        return wire.Prepared(rebuilt=rebuilt, unmatched=self._runner.unmatched, digests=before)

    @handle.register
    def _call(self, request: wire.Call) -> Value:
        with self._as_verdict():
            state = self._runner.shared_state()
            before = digests(state)
            like = None if self._is_mutant else request.layout
            is_limited, nbytes = request.trial_conditions().limited, self._runner.draw.nbytes
            limit = limited(self._device, nbytes) if is_limited else nullcontext()
            with limit, keeping_memory(self._runner), self._bound(request.wrt) as bound:
                call = partial(self._runner.run, bound, request.seed, like, request.backward)
                watched = self._watch(call)
            given, result = self._runner.inputs, watched.result
            held = state_of(self._runner.model) | given if request.inputs else {}
            inputs = {n: [plain(t) for t in tensors_in(held.get(n))] for n in request.inputs}
            handles = self._sender.send((result.outputs, result.gradients, inputs), request.file)
        if self._own_code:  # a first call may load a library
            self._own_code.verify()
        of_inputs, of_state, own = digests_of_each(given, state, {"outputs": result.outputs})
        return wire.Called(
            handles=handles,
            devices=[output.device.type for output in result.outputs],
            strides=[list(output.stride()) for output in result.outputs],
            digests=of_inputs,
            outputs_digest=own["outputs"],
            changed_state=[name for name, now in of_state.items() if now != before[name]],
            overrun=watched.overrun,
            unfinished=watched.unfinished,
            delay_ran_out=watched.delay_ran_out,
        )

    @handle.register
    def _call_to_raise(self, request: wire.CallToRaise) -> Value:
        draw = self._problem.draw(request.trial, self._device)
        with self._as_verdict():
            return call_to_raise(self._runner, draw)

    @handle.register
    def _end_sharing(self, request: wire.EndSharing) -> Value:
        self._sender.end_sharing(request)
        return Value()

    @handle.register
    def _call_on_rows(self, request: wire.CallOnRows) -> Value:
        arguments = request.batch.select(self._runner.inputs, request.rows)
        with self._as_verdict():
            bound = self._runner.bind((), arguments, {request.batch.size: len(request.rows)})
            call = partial(self._runner.run, bound, request.seed, request.layout)
            watched = self._watch(call, snapshot=False)
        outputs = watched.result.outputs
        found = {
            index: row_digests(outputs[index], axis, self._device)
            for index, axis in request.output_axes.items()
            if index < len(outputs) and axis < outputs[index].dim()
        }
        shapes = [list(output.shape) for output in outputs]
        return wire.Rows(shapes=shapes, digests=found, overrun=watched.overrun)

    @handle.register
    def _call_rearranged(self, request: wire.CallRearranged) -> Value:
        overrun = None

        def call(inputs: dict[str, Any], sizes: dict[str, int]) -> list[torch.Tensor]:
            nonlocal overrun
            with self._as_verdict():
                bound = self._runner.bind((), list(inputs.values()), sizes)
                run = partial(self._runner.run, bound, request.seed, request.layout)
                watched = self._watch(run, snapshot=False)
            overrun = overrun or watched.overrun
            return watched.result.outputs

        try:
            joined = request.way.run(call, self._runner.inputs, request.whole)
        except ShapeError as error:
            return wire.Positions(axes={}, digests={}, wrong_shape=str(error), overrun=overrun)
        found = {
            n: position_digests(one.values, one.axis, self._device) for n, one in joined.items()
        }
        axes = {name: one.axis for name, one in joined.items()}
        return wire.Positions(axes=axes, digests=found, overrun=overrun)

    @handle.register
    def _run_once(self, request: wire.RunOnce) -> Value:
        with self._as_verdict():
            self._runner.call(self._runner.draw.trial.seed_for("call"), request.wrt)
            synchronize(self._device)
        return Value()

    @handle.register
    def _validate_trial(self, request: wire.ValidateTrial) -> Value:
        # The caller's own CUDA context cannot be replaced, as a worker's can.
        with (
            assertions_as_exceptions(self._device) if self._loaded_problem else nullcontext(),
            counting_work() if request.counted else nullcontext(WorkCount()) as work,
        ):
            reason = self._try_reference(request)
        with self._as_verdict():  # raises if a failed assertion on the GPU broke the context
            synchronize(self._device)
            self._release(wire.Release())
        return wire.ValidatedTrial(
            reason=reason, operations=work.operations, elements=work.elements
        )

    @handle.register
    def _five_trials(self, request: wire.RunFiveTrials) -> Value:
        names, dtype = self._problem.candidate_globals, torch_dtype(self._dtype or "float32")
        with self._as_verdict():
            return run_five_trials(names, self._model, self._device, dtype)

    @handle.register
    def _release(self, request: wire.Release) -> Value:
        self._bench.release()
        self._placement = Placement()
        self._runner.release()
        empty_cache()
        return Value()

    def _try_reference(self, request: wire.ValidateTrial) -> str | None:
        """Returns why the reference has no usable result for the trial, or None."""
        try:
            draw = self._problem.draw(request.trial, self._device)
            with one_thread_if_small(draw.nbytes):
                self._runner.prepare(draw)
                result = self._runner.call(request.trial.seed_for("call"))
                usable = _is_usable(result, request.refused)
        except Exception as error:
            if is_out_of_memory(error):
                raise MachineError(f"the reference ran out of memory: {describe(error)}") from None
            return f"the reference does not take it: {describe(error).splitlines()[0][:300]}"
        return None if usable else "the reference is not finite there"

    def _draw(self, request: wire.Prepare) -> TrialData:
        try:
            return self._problem.draw(request.trial, self._device)
        except InputError as error:
            # The parent has already drawn each checked trial, so a failure here is the candidate's
            # doing. That does not follow if the worker uses another revision's package.
            if not request.conditions or self._own_code:
                raise
            with self._as_verdict():
                message = f"the inputs cannot be drawn once the candidate is imported: {error}"
                raise RuntimeError(message) from None

    def _import(self, candidate: Candidate, request: wire.Load) -> type[nn.Module]:
        problem = self._problem if request.spec else None
        self._source, self._named_at = file_of(candidate), named_at(candidate, problem)
        gpu_missing = bool(problem and problem.device == "cuda" and self._device == "cpu")
        if request.tamper_checked:
            # A deferred reference is imported after the candidate, so that an error in a package
            # that both use counts against the candidate.
            self._tamper_check = TamperCheck(
                problem.reference if problem and not problem.deferred else None
            )
        # The candidate and its `setup` may share a file, which must run only once.
        load = cache(partial(import_file, names=problem.candidate_globals if problem else {}))
        with self._as_verdict(importing=True), self._own_code or nullcontext():
            note_own_tuner(self._source)
            model = import_candidate(candidate, problem, gpu_missing, load, bool(request.setup))
            if request.setup:
                self._setup = import_setup(request.setup, request.own_candidate, load)
            limit_autotuning()
        if problem and not gpu_missing:
            self._load_reference()
        return model

    def _load_reference(self) -> None:
        try:
            self._problem.load_reference()
        except InputError as error:
            if not self._own_code:
                raise
            # The head revision's spec may name something that the base revision's package lacks.
            raise VerdictError.of(Status.COMPILE_ERROR, "import_error", str(error)) from None

    @contextmanager
    def _bound(self, wrt: Sequence[str]) -> Iterator[BoundCall]:
        """Yields the call to check, in the mode that the conditions ask for."""
        mode, runner = self._conditions and self._conditions.mode, self._runner
        if mode == "compiles":
            with compiled_whole(runner, wrt) as bound:
                yield bound
        else:
            yield captured(runner, self._problem) if mode else runner.bind(wrt)

    def _watch(self, call: Callable[[], CallResult], snapshot: bool = True) -> CheckedCall:
        assert self._conditions is not None
        placed = self._placement.buffers
        return watch(call, self._runner.inputs, placed, self._conditions, self._device, snapshot)

    @contextmanager
    def _as_verdict(self, importing: bool = False, verified: bool = True) -> Iterator[None]:
        try:
            with as_verdict(self._source, self._device, importing, self._named_at):
                yield
        finally:
            if self._tamper_check and verified:
                self._tamper_check.verify()


def _is_usable(result: CallResult, refused: Sequence[wire.Unusable]) -> bool:
    tests = [torch.isnan if kind == "nan" else torch.isinf for kind in refused]
    return not any(test(computable(one)).any() for one in result.outputs for test in tests)
