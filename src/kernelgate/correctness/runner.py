"""Runs single trials of a case on a candidate, in a worker that is replaced when it ends."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from kernelgate.correctness.probes import Probe
from kernelgate.correctness.trial import STAGE, TrialRun
from kernelgate.correctness.truth import Oracle
from kernelgate.environment import Device
from kernelgate.errors import MachineError
from kernelgate.machine import is_out_of_memory, require_room, trim_cache
from kernelgate.problem.definition import Problem
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.tensors import digests
from kernelgate.record import Status, TrialCheck, Verdict, VerdictError
from kernelgate.worker.parent.pool import WorkerPool
from kernelgate.worker.parent.process import Worker
from kernelgate.worker.protocol import Release, ValidateTrial


@dataclass(frozen=True)
class CheckContext:
    """`candidate` and `reference` give a live worker that holds that model.

    `command` gives the command line that checks the candidate, with these further words.
    """

    problem: Problem
    device: Device
    seed: int
    candidate: Callable[[], Worker]
    reference: Callable[[], Worker]
    command: Callable[..., str]
    truths: dict[str, CallResult] | None = None  # for one who checks many candidates alike

    @classmethod
    def of(cls, pool: WorkerPool, command: Callable[..., str]) -> Self:
        candidate, reference = (partial(pool.worker, name) for name in ("candidate", "eager"))
        return cls(pool.problem, pool.device, pool.seed, candidate, reference, command)


@dataclass(frozen=True)
class Attempt:
    probe: Probe
    verdict: Verdict
    record: TrialCheck
    unmatched: list[str]  # the state that could not be copied to the candidate
    state_changed: bool  # in place, in an instance that had run before
    repeated: bool  # the outputs have the bits of an earlier trial's
    in_values: bool  # it ended while one call's values were being checked

    @property
    def passed(self) -> bool:
        return self.verdict.status is Status.PASSED

    @property
    def code(self) -> str | None:
        return self.verdict.findings[0].code if self.verdict.findings else None


class Runner:
    def __init__(self, context: CheckContext, folder: Path) -> None:
        self.context, self._folder, self._oracle = (
            context,
            folder,
            Oracle(context.problem, context.truths),
        )
        self._worker: Worker | None = None
        self._growing = False
        self._unmatched: list[str] = []
        self._weights: dict[str, int] = {}
        self._seen: set[int | None] = set()

    def attempt(self, probe: Probe) -> Attempt:
        problem, device = self.context.problem, self.context.device
        probe = replace(probe, conditions=replace(probe.conditions, growing=self._growing))
        self._worker = self.context.candidate()
        draw = problem.draw(probe.trial, device)
        require_room(draw.nbytes, device, f"{problem.path}:")
        run, verdict = (
            TrialRun(problem, probe, draw, self._worker, self._oracle, self._folder),
            Verdict(),
        )
        try:
            run.run()
        except VerdictError as error:
            verdict = error.verdict
        finally:
            self._oracle.release()
        if not self._growing and any("not resizable" in f.message for f in verdict.findings):
            self._growing = True
            return self.attempt(probe)
        self._unmatched = run.unmatched
        repeated = run.digest is not None and run.digest in self._seen
        self._seen.add(run.digest)
        weights, self._weights = self._weights, digests(draw.state)
        changed = weights != self._weights and not run.rebuilt
        return Attempt(
            probe, verdict, run.record(), run.unmatched, changed, repeated, run.in_values
        )

    def skip_reason(self, probe: Probe) -> str | None:
        """The reference meets a strange trial first in its own worker, where it may crash."""
        variation = probe.trial.variation
        if probe.conditions.stream and self.context.device != "cuda":
            return "streams need a GPU"
        if variation.new_constants == "apart" and self._unmatched:
            return "the candidate's weights have other names"
        if not (variation.sizes or variation.values or variation.new_constants):
            return None
        request = ValidateTrial(
            probe.trial, finite=bool(variation.values or variation.new_constants)
        )
        trim_cache()
        try:
            return self.context.reference().call(STAGE, request).reason
        except VerdictError as error:
            if is_out_of_memory(error):
                raise MachineError(f"the reference ran out of memory: {error}") from None
            return f"the reference does not take it: {str(error).splitlines()[0][:300]}"

    def restart(self) -> None:
        if self._worker:
            self._worker.close()

    def release(self) -> None:
        if self._worker and self._worker.alive:
            self._worker.call(STAGE, Release())
