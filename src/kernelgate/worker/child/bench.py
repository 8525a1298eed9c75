"""Carries out the requests that time or profile a worker's model."""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import singledispatchmethod

import torch

from kernelgate.environment import Device
from kernelgate.problem.definition import Problem
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.tensors import count_bytes, main_dtype, tensors_in
from kernelgate.value import Value
from kernelgate.worker import protocol as wire
from kernelgate.worker.child.clocks import Clock, CpuClock, CudaClock, repeat
from kernelgate.worker.child.kernel_use.experiment import find_kernel_use
from kernelgate.worker.child.memory import measure_memory
from kernelgate.worker.child.trace import read_trace, run_for_nsight, trace
from kernelgate.worker.child.work import FreshCalls, Work, copy_work, forward_work, gradient_work


class Bench:
    """Handles the timing and profiling requests for one model.

    All of the model's code runs inside `as_verdict`, which turns its exceptions into verdicts.
    """

    def __init__(
        self,
        problem: Problem,
        runner: ModelRunner,
        device: Device,
        compiled: bool,
        as_verdict: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._problem, self._runner, self._device = problem, runner, device
        self._compiled, self._as_verdict = compiled, as_verdict
        self._clock: Clock | None = None
        self._work: Work | None = None
        self._fresh: FreshCalls | None = None
        self._repeated: Callable[[], object] | None = None

    def release(self) -> None:
        if self._compiled:  # or later cases would hit Dynamo's recompile limit and run uncompiled
            torch.compiler.reset()
        if self._work or self._repeated:
            self._work = self._fresh = self._repeated = None
            gc.collect()

    @singledispatchmethod
    def handle(self, request: object) -> Value:
        raise TypeError(f"unknown request {request!r}")

    @handle.register
    def _trace(self, request: wire.Trace) -> Value:
        with self._as_verdict():
            work = self._make_work(wire.Warm(request.direction))
            work.setup()()
            events = trace(work.setup())
        return read_trace(events)

    @handle.register
    def _find_kernel_use(self, request: wire.FindKernelUse) -> Value:
        with self._as_verdict():
            return find_kernel_use(self._problem, self._runner, request, self._device)

    @handle.register
    def _measure_memory(self, request: wire.MeasureMemory) -> Value:
        before = torch.cuda.memory_allocated()
        draw = self._problem.draw(request.trial, self._device)
        harness_bytes = torch.cuda.memory_allocated() - before - count_bytes(draw.inputs)
        harness_bytes += count_bytes([draw.inputs[name] for name in draw.written])  # their copies

        def build() -> Work:
            self._runner.prepare(draw)
            return self._make_work(wire.Warm(request.direction))

        with self._as_verdict():
            return measure_memory(build, harness_bytes)

    @handle.register
    def _repeat(self, request: wire.Repeat) -> Value:
        with self._as_verdict():
            if self._repeated is None:
                self._repeated = self._make_work(wire.Warm(request.direction), True).setup()
            return wire.Repeated(elapsed_s=repeat(self._repeated, request.calls))

    @handle.register
    def _collect_counters(self, request: wire.CollectCounters) -> Value:
        with self._as_verdict():
            work = self._make_work(wire.Warm(request.direction))
            work.setup()()
            run_for_nsight(work.setup(), request.label)
        return Value()

    @handle.register
    def _warm(self, request: wire.Warm) -> Value:
        self._clock = self._clock or (CudaClock() if self._device == "cuda" else CpuClock())
        with self._as_verdict():
            self._work = self._make_work(request)
            host_us = self._clock.warm(self._work)
        given = [] if request.work == "copy" else tensors_in(self._runner.inputs)
        return wire.Warmed(
            host_us=host_us,
            moved_bytes=self._work.moved_bytes,
            written_bytes=self._work.written_bytes,
            dtype=str(main_dtype([tensor.dtype for tensor in given])).removeprefix("torch."),
        )

    @handle.register
    def _rewarm(self, request: wire.Rewarm) -> Value:
        assert self._clock is not None
        assert self._work is not None
        with self._as_verdict():
            return wire.Rewarmed(host_us=self._clock.warm(self._work, again=True))

    @handle.register
    def _sample(self, request: wire.Sample) -> Value:
        assert self._clock is not None
        assert self._work is not None
        with self._as_verdict():
            return wire.Samples(samples_us=self._clock.sample(self._work, request.count))

    @handle.register
    def _save_timed_calls(self, request: wire.SaveTimedCalls) -> Value:
        assert self._fresh is not None
        with self._as_verdict():
            return wire.TimedCalls(calls=self._fresh.save(request.file))

    def _make_work(self, request: wire.Warm, repeatable: bool = False) -> Work:
        if request.work == "copy":
            return copy_work(self._device)
        runner = self._runner
        if request.work == "fresh":
            self._fresh = FreshCalls(self._problem, runner, request.scaled)
            return self._fresh.work()
        if request.work == "forward":
            return forward_work(runner)
        wrt = self._problem.cases[runner.draw.trial.case].differentiable
        return gradient_work(runner, wrt, request.work == "training", repeatable)
