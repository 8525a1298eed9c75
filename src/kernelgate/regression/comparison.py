"""Checks and times two revisions of one candidate, on the same spec, GPU and data."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from kernelgate.compare.comparison import BROKEN_BASE, ComparisonBuilder, Regression
from kernelgate.compare.costs import compare_costs
from kernelgate.compare.interval import Round
from kernelgate.compare.sequence import decide
from kernelgate.errors import MachineError
from kernelgate.figures import GpuState, UnavailableError
from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem.definition import Case
from kernelgate.profiling.builder import ProfileBuilder, Timed
from kernelgate.profiling.profiler import measure_memory_and_launches
from kernelgate.record import (
    MACHINE_FAULT,
    NEEDS_GPU,
    Benchmark,
    Direction,
    Result,
    Status,
    Verdict,
    VerdictError,
    benchmark_name,
    has_finding,
    not_run,
    prefixed,
)
from kernelgate.regression.base_failure import BaseFailure, Cause
from kernelgate.timing.gpu_state import GpuMonitor
from kernelgate.timing.interleave import STAGE, timed_data
from kernelgate.timing.stopping import StoppingRule
from kernelgate.worker.parent.gpu_health import unless_gpu_failed
from kernelgate.worker.protocol import Prepare, Release, ReplyT, Request, Sample, Warm
from kernelgate.worker.revision_imports import RevisionImports

T = TypeVar("T")

_PAIRS_OF_TURNS, _ROUND_S = 6, 2.0

_log = logging.getLogger("kernelgate")


class _SideError(Exception):
    def __init__(self, pipeline: Pipeline, verdict: Verdict) -> None:
        self.pipeline, self.verdict = pipeline, verdict


@dataclass
class RevisionComparison:
    """Builds, checks and times base's and head's candidate for one spec."""

    base: Pipeline
    head: Pipeline
    builder: ComparisonBuilder
    imports: RevisionImports  # head's
    base_failure: BaseFailure
    new_reference: bool
    old_cases: Collection[str]  # head's names for the cases that base has too
    touched: bool = True  # whether the change affects this spec
    benchmarks: dict[str, tuple[Case, Direction]] = field(default_factory=dict)
    _causes: dict[str, Cause] = field(default_factory=dict)  # of base's failures, by case

    def build(self) -> None:
        """Builds both candidates, and leaves their workers running for `check`."""
        self._both(Pipeline.build)

    def check(self) -> None:
        """Checks both candidates, drops the benchmarks that cannot be timed, and ends the workers.

        Only the plain trials run here. The probes are left to `kernelgate run`.
        """
        with self._heads_packages():
            for name, (case, _) in list(self.benchmarks.items()):
                for pipeline in (self.head, self.base):
                    if (checked := pipeline.check_trials(case)).status is not Status.PASSED:
                        self._failed(name, pipeline, checked, timing=False)
                        break
        self.close()

    def compare_costs(self) -> None:
        compare_costs(self.builder, *self._both(self._measure_costs))

    def time(self, threshold: float, total: int) -> None:
        self.builder.benchmarks += decide(list(self.benchmarks), self._measure, threshold, total)

    def close(self) -> None:
        self._both(Pipeline.close)

    def _measure(self, names: Sequence[str], number: int) -> dict[str, Round]:
        """Times one round of each benchmark, in a new pair of worker processes."""
        rounds, monitor = {}, GpuMonitor(self.head.pool.device)
        monitor.poll()
        for name in names:
            try:
                rounds[name] = self._round(*self.benchmarks[name], number)
            except _SideError as error:
                self._failed(name, error.pipeline, error.verdict, timing=True)
        if isinstance(state := monitor.fields().get("card"), GpuState) and state.other_processes:
            said = f"other processes used the GPU while {self.head.problem.name} was timed"
            self.builder.remark("disturbed", said)
        self.close()
        return rounds

    def _round(self, case: Case, direction: Direction, number: int) -> Round:
        name = benchmark_name(self.head.problem.name, case.name, direction)
        _log.info("%s: timing base and head, round %d", name, number + 1)
        self._both(partial(_call, request=Prepare(timed_data(case, None))))
        order, rule = [self.base, self.head][:: 1 if number % 2 else -1], StoppingRule()
        for pipeline in order:
            _call(pipeline, Warm(direction))
        count = rule.turn_size(_call(order[-1], Sample(1)).samples_us)
        turns: dict[Pipeline, list[list[float]]] = {pipeline: [] for pipeline in order}
        deadline = time.monotonic() + _ROUND_S
        for index in range(_PAIRS_OF_TURNS // 2):
            # A turn's first call is not timed. The turn length alternates, so that a slow call
            # that comes at a fixed interval is not always that first call.
            sample = Sample(count + (number + index) % 2)
            for pipeline in (*order, *reversed(order)):  # ABBA: drift affects both equally
                turns[pipeline].append(_call(pipeline, sample).samples_us)
            if time.monotonic() > deadline:
                break
        self._both(partial(_call, request=Release()))
        return Round.of(turns[self.base], turns[self.head])

    def _measure_costs(self, pipeline: Pipeline) -> Result:
        """Returns the pipeline's result, with each benchmark's memory and launches if available."""
        profiled = []
        for case, direction in self.benchmarks.values() if pipeline.pool.device == "cuda" else ():
            benchmark = Benchmark(case=case.name, direction=direction, sizes=case.sizes)
            builder = ProfileBuilder(
                Timed(benchmark, timed_data(case, None), case.work), "candidate"
            )
            with (
                suppress(VerdictError, MachineError, UnavailableError),
                closing(pipeline.pool.extra_worker()) as worker,
            ):
                measure_memory_and_launches(worker, builder)
            profiled.append(benchmark.model_copy(update={"profiles": (builder.profile,)}))
        return pipeline.result().model_copy(update={"benchmarks": tuple(profiled)})

    def drop(self, name: str, verdict: Verdict) -> None:
        """Removes a benchmark because head failed, or because this machine cannot run it."""
        del self.benchmarks[name]
        if failed := verdict.status.against_kernel:
            verdict = prefixed(verdict, self.head.problem.name)
        counts = failed or has_finding(verdict, MACHINE_FAULT) or self.touched
        self.builder.verdicts.append(verdict if counts else Verdict(findings=verdict.findings))
        self.builder.untimed([name], "not_run", "head fails" if failed else "it cannot run here")

    def _failed(self, name: str, pipeline: Pipeline, verdict: Verdict, timing: bool) -> None:
        case, _ = self.benchmarks[name]
        base_fails = pipeline is self.base and not has_finding(verdict, MACHINE_FAULT)
        if (base_fails or has_finding(verdict, NEEDS_GPU)) and case.name not in self.old_cases:
            del self.benchmarks[name]
            self.builder.untimed([name], "new", "only head has it")
        elif base_fails:
            self._base_failed(name, verdict, timing)
        elif has_finding(verdict, NEEDS_GPU) and self._base_runs(case):
            del self.benchmarks[name]
            self.builder.unchecked(name, "not_run", "head needs a GPU, and base did not")
        else:
            self.drop(name, verdict)

    def _base_runs(self, case: Case) -> bool:
        return self.base.check_trials(case).status is Status.PASSED

    def _base_failed(self, name: str, verdict: Verdict, timing: bool) -> None:
        """Handles a failure of base. An untimed change passes only if it fixes a broken base."""
        case, _ = self.benchmarks[name]
        if case.name not in self._causes:
            with self._heads_packages():
                self._causes[case.name] = self.base_failure.cause(case.name, verdict)
        cause = self._causes[case.name]
        said = "; ".join(finding.message.partition("\n")[0] for finding in verdict.findings[:2])
        if cause is Cause.NEW_SPEC and has_finding(verdict, "wrong_value") and not timing:
            # Base runs and passes its own spec, so head is still compared with its time.
            if self.new_reference:
                what = "has a new reference, and base's kernel does not match it"
                self.builder.regressions.append(Regression(self.head.problem.name, "checks", what))
            return
        del self.benchmarks[name]
        if cause is Cause.BROKEN:
            self.builder.untimed([name], "not_run", "base is broken")
            self.builder.remark(BROKEN_BASE, f"{name}: head passes, and base fails: {said}")
        elif cause is Cause.NEW_SPEC and not timing:
            self.builder.unchecked(
                name, "changed", f"base's candidate fails on head's spec: {said}"
            )
        else:
            why = "base fails, perhaps only for lack of memory or of a file that git ignores"
            self.builder.unchecked(name, "not_run", f"{why}: {said}")

    def _heads_packages(self) -> AbstractContextManager[None]:
        """Makes this process import packages from head's checkout.

        A reference in a package may need compiled code, which only head is sure to have.
        """
        return self.imports.preferred() if self.imports.strict else nullcontext()

    def _both(self, step: Callable[[Pipeline], T]) -> tuple[T, T]:
        with ThreadPoolExecutor() as pool:
            base, head = pool.map(step, (self.base, self.head))
        return base, head


def _call(pipeline: Pipeline, request: Request[ReplyT]) -> ReplyT:
    def step() -> ReplyT:
        return pipeline.pool.worker("candidate").call(STAGE, request)

    try:
        return unless_gpu_failed(pipeline.pool.device, step)
    except VerdictError as error:
        raise _SideError(pipeline, error.verdict) from None
    except MachineError as error:
        raise _SideError(pipeline, not_run(MACHINE_FAULT, error)) from None
