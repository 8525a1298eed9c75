"""Carries out a worker's requests on the one model that it holds."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, singledispatchmethod
from pathlib import Path

import torch
from torch import nn

from kernelgate.build import inline
from kernelgate.environment import Device
from kernelgate.errors import MachineError
from kernelgate.machine import is_out_of_memory, pin_float32, synchronize, trim_cache
from kernelgate.record import Finding, Status, VerdictError
from kernelgate.spec.batch import row_digests
from kernelgate.spec.fields import torch_dtype
from kernelgate.spec.mutants import mutate
from kernelgate.spec.problem import Problem
from kernelgate.spec.pyfile import describe, import_file
from kernelgate.spec.subject import Answer, Subject
from kernelgate.spec.suite import load_problem
from kernelgate.spec.tensors import digests, plain, tensors_in
from kernelgate.value import Value
from kernelgate.worker import protocol as wire
from kernelgate.worker.bench import Bench
from kernelgate.worker.faults import judging
from kernelgate.worker.handover import Lender
from kernelgate.worker.kernelbench import run_five_trials
from kernelgate.worker.placement import Placement
from kernelgate.worker.tamper import Seals
from kernelgate.worker.watch import Watched, watch


class Host:
    _problem: Problem
    _source: Path
    _device: Device
    _dtype: str | None
    _model: type[nn.Module]
    _subject: Subject
    _conditions: wire.Conditions | None = None
    _seals: Seals | None = None
    _bench: Bench

    def __init__(self) -> None:
        self._placement, self._lender = Placement(), Lender()

    @singledispatchmethod
    def handle(self, request: object) -> Value:
        return self._bench.handle(request)

    @handle.register
    def _load(self, request: wire.Load) -> Value:
        self._device, self._dtype = request.device, request.dtype
        preloaded = set(sys.modules)
        if not hasattr(self, "_subject"):  # an audit loads one mutant after another
            pin_float32()
            inline.take_over()
            if request.spec:
                self._problem = load_problem(request.spec, request.dtype)
        if request.candidate is None:
            self._source, reference = self._problem.reference_path, self._problem.reference
            self._model = self._problem.rivals.get(request.contender, lambda: reference)()
        else:
            self._source = request.candidate
            if request.moved:
                request.moved.install(preloaded)
            if request.sealed:
                self._seals = Seals(self._problem.reference if request.spec else None)
            self._model = self._import(self._problem.candidate_globals if request.spec else {})
        self._subject = Subject(self._model)
        if request.mutation:
            self._subject = Subject(self._model, change=mutate(request.mutation))
        if request.spec:
            compiled = request.contender == "compile"
            self._bench = Bench(self._problem, self._subject, self._device, compiled, self._judging)
        if request.mutation:
            gc.collect()  # the last mutant and its `forward` hold each other
        return Value()

    @handle.register
    def _prepare(self, request: wire.Prepare) -> Value:
        draw = self._problem.draw(request.trial, self._device)
        before, self._conditions = digests(draw.inputs), request.conditions
        if request.conditions:
            draw = replace(draw, inputs=self._placement.place(draw.inputs, request.conditions))
        with self._judging():
            rebuilt = self._subject.prepare(draw)
            trim_cache()
        return wire.Prepared(rebuilt=rebuilt, unmatched=self._subject.unmatched, digests=before)

    @handle.register
    def _call(self, request: wire.Call) -> Value:
        with self._judging():
            state = self._subject.shared_state()
            before = digests(state)
            watched = self._watch(partial(self._subject.answer, request.seed, request.wrt))
            given, answer = self._subject.inputs, watched.answer
            inputs = {name: [plain(t) for t in tensors_in(given[name])] for name in request.inputs}
            loans = self._lender.send((answer.outputs, answer.gradients, inputs), request.file)
        return wire.Called(
            loans=loans,
            devices=[output.device.type for output in answer.outputs],
            digests=digests(given),
            outputs_digest=digests({"outputs": answer.outputs})["outputs"],
            changed_state=[name for name, now in digests(state).items() if now != before[name]],
            overrun=watched.overrun,
            unfinished=watched.unfinished,
        )

    @handle.register
    def _take_back(self, request: wire.TakeBack) -> Value:
        self._lender.take_back(request)
        return Value()

    @handle.register
    def _call_on_rows(self, request: wire.CallOnRows) -> Value:
        arguments = request.batch.select(self._subject.inputs, request.rows)
        with self._judging():
            call = partial(self._subject.answer_for, request.seed, arguments)
            watched = self._watch(call, snapshot=False)
        outputs = watched.answer.outputs
        found = {
            index: row_digests(outputs[index], axis, self._device)
            for index, axis in request.output_axes.items()
            if index < len(outputs) and axis < outputs[index].dim()
        }
        shapes = [list(output.shape) for output in outputs]
        return wire.Rows(shapes=shapes, digests=found, overrun=watched.overrun)

    @handle.register
    def _exercise(self, request: wire.Exercise) -> Value:
        with self._judging():
            self._subject.answer(self._subject.draw.trial.seed_for("call"), request.wrt)
            synchronize(self._device)
        return Value()

    @handle.register
    def _screen(self, request: wire.Screen) -> Value:
        try:
            self._subject.prepare(self._problem.draw(request.trial, self._device))
            fit = _is_fit(self._subject.answer(request.trial.seed_for("call")), request.finite)
            reason = None if fit else "the reference is not finite there"
        except Exception as error:
            if is_out_of_memory(error):
                raise MachineError(f"the reference ran out of memory: {describe(error)}") from None
            reason = f"the reference does not take it: {describe(error).splitlines()[0][:300]}"
        with self._judging():  # after a failed assertion on the device, this process is spent
            synchronize(self._device)
            self._release(wire.Release())
        return wire.Screened(reason=reason)

    @handle.register
    def _five_trials(self, request: wire.RunFiveTrials) -> Value:
        names, dtype = self._problem.candidate_globals, torch_dtype(self._dtype or "float32")
        with self._judging():
            return run_five_trials(names, self._model, self._device, dtype)

    @handle.register
    def _release(self, request: wire.Release) -> Value:
        self._bench.release()
        self._placement = Placement()
        self._subject.release()
        torch.cuda.empty_cache()
        return Value()

    def _import(self, names: Mapping[str, object]) -> type[nn.Module]:
        with self._judging(importing=True):
            model = getattr(import_file(self._source, names), "ModelNew", None)
        if not (isinstance(model, type) and issubclass(model, nn.Module)):
            message = "the file must define `ModelNew`, a torch.nn.Module"
            finding = Finding(code="no_model", message=message, file=str(self._source))
            raise VerdictError(Status.COMPILE_ERROR, finding)
        return model

    def _watch(self, call: Callable[[], Answer], snapshot: bool = True) -> Watched:
        assert self._conditions is not None
        placed = self._placement.buffers
        return watch(call, self._subject.inputs, placed, self._conditions, self._device, snapshot)

    @contextmanager
    def _judging(self, importing: bool = False) -> Iterator[None]:
        try:
            with judging(self._source, self._device, importing):
                yield
        finally:
            if self._seals:
                self._seals.verify()


def _is_fit(answer: Answer, finite: bool) -> bool:
    return not any((~o.isfinite() if finite else o.isnan()).any() for o in answer.outputs)
