"""Carries out a worker's requests on the one model that it holds."""

import gc
from contextlib import AbstractContextManager
from functools import singledispatchmethod
from pathlib import Path

import torch
from torch import Tensor, nn

from kernelgate.build import inline
from kernelgate.errors import MachineError
from kernelgate.machine import Device, is_out_of_memory, pin_float32
from kernelgate.record import Contender, Finding, Status, Value, VerdictError
from kernelgate.spec.batch import row_digests
from kernelgate.spec.problem import Problem
from kernelgate.spec.pyfile import describe, import_file
from kernelgate.spec.subject import Subject
from kernelgate.spec.suite import load_problem
from kernelgate.spec.tensors import digests
from kernelgate.worker import protocol as wire
from kernelgate.worker.clocks import Clock, CpuClock, CudaClock
from kernelgate.worker.faults import judging
from kernelgate.worker.work import Work, backward_work, copy_work, forward_work


class Host:
    _problem: Problem
    _contender: Contender
    _source: Path
    _device: Device
    _subject: Subject
    _clock: Clock | None = None
    _work: Work | None = None

    @singledispatchmethod
    def handle(self, request: object) -> Value:
        raise TypeError(f"unknown request {request!r}")

    @handle.register
    def _load(self, request: wire.Load) -> Value:
        pin_float32()
        inline.take_over()
        self._contender, self._device = request.contender, request.device
        if request.spec:
            self._problem = load_problem(request.spec)
        if request.candidate is None:
            self._source = self._problem.reference_path
            rival = self._problem.rivals.get(request.contender, lambda: self._problem.reference)
            self._subject = Subject(rival())
            return Value()
        self._source = request.candidate
        with judging(self._source, self._device, importing=True):
            names = self._problem.candidate_globals if request.spec else {}
            model = getattr(import_file(self._source, names), "ModelNew", None)
        if not (isinstance(model, type) and issubclass(model, nn.Module)):
            message = "the file must define `ModelNew`, a torch.nn.Module"
            finding = Finding(code="no_model", message=message, file=str(self._source))
            raise VerdictError(Status.COMPILE_ERROR, finding)
        self._subject = Subject(model)
        return Value()

    @handle.register
    def _prepare(self, request: wire.Prepare) -> Value:
        draw = self._problem.draw(request.trial, self._device)
        before = digests(draw.inputs)
        with self._judging():
            rebuilt = self._subject.prepare(draw, request.rebuild)
        return wire.Prepared(rebuilt=rebuilt, unmatched=self._subject.unmatched, digests=before)

    @handle.register
    def _call(self, request: wire.Call) -> Value:
        with self._judging():
            answer = self._subject.answer(request.seed, request.wrt)
            if self._device == "cuda":
                torch.cuda.synchronize()
            outputs = [_plain_copy(output) for output in answer.outputs]
            gradients = {name: _plain_copy(grad) for name, grad in answer.gradients.items()}
        try:
            torch.save((outputs, gradients), request.file)
            after = digests(self._subject.inputs)
        except (OSError, RuntimeError) as error:
            remedy = "" if is_out_of_memory(error) else " Set TMPDIR to a folder with more room."
            raise MachineError(
                f"cannot hand over the outputs: {describe(error)}.{remedy}"
            ) from None
        return wire.Called(devices=[o.device.type for o in answer.outputs], digests=after)

    @handle.register
    def _call_on_rows(self, request: wire.CallOnRows) -> Value:
        with self._judging():
            outputs = self._subject.outputs_for(request.seed, request.batch, request.rows)
            if self._device == "cuda":
                torch.cuda.synchronize()
        found = {
            index: row_digests(outputs[index], axis, self._device)
            for index, axis in request.output_axes.items()
            if index < len(outputs) and axis < outputs[index].dim()
        }
        return wire.Rows(shapes=[list(output.shape) for output in outputs], digests=found)

    @handle.register
    def _warm(self, request: wire.Warm) -> Value:
        self._clock = self._clock or (CudaClock() if self._device == "cuda" else CpuClock())
        with self._judging():
            if request.work == "copy":
                self._work = copy_work(self._device)
            else:
                subject, model = self._subject, self._subject.model
                if self._contender == "compile":
                    torch.compiler.reset()
                call = (
                    torch.compile(model, dynamic=False) if self._contender == "compile" else model
                )
                wrt = self._problem.cases[subject.draw.trial.case].differentiable
                forward = request.work == "forward"
                self._work = (
                    forward_work(subject, call) if forward else backward_work(subject, call, wrt)
                )
            return wire.Warmed(
                host_us=self._clock.warm(self._work), moved_bytes=self._work.moved_bytes
            )

    @handle.register
    def _sample(self, request: wire.Sample) -> Value:
        assert self._clock is not None
        assert self._work is not None
        with self._judging():
            return wire.Samples(samples_us=self._clock.sample(self._work, request.count))

    @handle.register
    def _release(self, request: wire.Release) -> Value:
        if self._work:
            self._work = None
            gc.collect()
        self._subject.release()
        torch.cuda.empty_cache()
        return Value()

    def _judging(self) -> AbstractContextManager[None]:
        return judging(self._source, self._device)


def _plain_copy(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)
