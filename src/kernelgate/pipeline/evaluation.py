"""Runs all stages of `kernelgate eval` on one candidate, and adds its format's own verdict."""

import statistics
from collections.abc import Sequence
from contextlib import closing, suppress

from kernelgate.errors import MachineError
from kernelgate.pipeline.format_verdict import format_verdict
from kernelgate.pipeline.kernel_use import check_kernel_use
from kernelgate.pipeline.linting import lint_candidate
from kernelgate.pipeline.memory_need import reserve_memory
from kernelgate.pipeline.outcome import make_record
from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem.definition import Case, Problem
from kernelgate.problem.symbol import Candidate
from kernelgate.record import (
    KernelBenchVerdict,
    Record,
    Result,
    RuntimeStats,
    Status,
    Timing,
    Verdict,
    VerdictError,
    has_finding,
    overall,
)
from kernelgate.settings import Settings
from kernelgate.timing.sharing import CannotShareError, is_shared
from kernelgate.timing.stopwatch import stopwatch
from kernelgate.worker.pool import WorkerPool
from kernelgate.worker.protocol import FiveTrials, Release, RunFiveTrials

_STAGE = "kernelbench"


def evaluate(
    problem: Problem,
    candidate: Candidate | None,
    cases: Sequence[Case],
    settings: Settings,
    require_kernel: bool = False,
) -> Record:
    """Lints, builds, checks, times and profiles a candidate. Stops if lint rejects it."""
    with stopwatch.stage("end"), closing(Pipeline(problem, candidate, settings)) as pipeline:
        if is_shared():
            with stopwatch.stage("sizing"):
                reserve_memory(problem, cases, settings.seed, pipeline.pool.device)
        linted = lint_candidate(problem, pipeline.candidate, require_kernel)
        refused = linted.status is not Status.PASSED
        may_have_kernel = not has_finding(linted, "no_kernel")
        verdict = (
            linted if refused else _run_stages(pipeline, cases, require_kernel, may_have_kernel)
        )
        findings = overall([verdict, linted]).findings
        result = pipeline.result().model_copy(
            update={"status": verdict.status, "findings": findings}
        )
        own = problem.grader and format_verdict(problem.grader, pipeline.pool, cases, result)
        pipeline.profiler.close()
        with stopwatch.stage("KernelBench's check"):
            applies = problem.is_problem_file and not settings.in_process
            theirs = _kernelbench(pipeline.pool, result) if applies else None
    verdicts = {"kernelbench": theirs, "format_verdict": own}
    return make_record([result], settings).model_copy(update=verdicts)


def _run_stages(
    pipeline: Pipeline, cases: Sequence[Case], require_kernel: bool, may_have_kernel: bool
) -> Verdict:
    with stopwatch.stage("start"):
        pipeline.pool.start("eager")
        built = pipeline.build()
    if pipeline.settings.profile and built.status is Status.PASSED:
        pipeline.profiler.start()
    with stopwatch.stage("check"):
        passed = [case for case in cases if pipeline.check(case).status is Status.PASSED]
        if pipeline.settings.sanitize:
            pipeline.sanitize(cases)
    so_far: Verdict = pipeline.result()
    for case in filter(lambda case: case.benchmark, passed):
        if so_far.status is Status.PASSED:
            with stopwatch.stage("warm-up"):
                _leave_if_tuned(pipeline, case)
            so_far = overall([so_far, pipeline.measure(case, "forward", fresh=True)])
    if pipeline.settings.profile:
        with stopwatch.stage("profile"):
            pipeline.profile()
    if (result := pipeline.complete_result()).status is not Status.PASSED:
        return result
    if not (require_kernel or may_have_kernel):
        return result
    with stopwatch.stage("kernel use"):
        return overall([result, check_kernel_use(pipeline, passed, require_kernel)])


def _leave_if_tuned(pipeline: Pipeline, case: Case) -> None:
    """Kernels that were chosen by timing them beside other evaluations may be slow ones.

    A baseline other than the reference has not run yet, and may tune itself too.
    """
    if is_shared() and (pipeline.pool.has_tuned or case.min_speedup.keys() - {"eager"}):
        pipeline.pool.forget_tuning()
        raise CannotShareError


def _five_trials(pool: WorkerPool, strict: Status) -> FiveTrials:
    """A candidate that has passed needs no new process, unless it now fails in its used one."""
    if strict is Status.PASSED:
        with suppress(VerdictError, MachineError):
            (used := pool.worker("candidate")).call(_STAGE, Release())
            if (five := used.call(_STAGE, RunFiveTrials())).correct:
                return five
    pool.dismiss()
    load = pool.start_extra_worker("candidate", tamper_checked=False)
    return load().call(_STAGE, RunFiveTrials())


def _kernelbench(pool: WorkerPool, strict: Result) -> KernelBenchVerdict:
    """Runs KernelBench's own check. The times come from `strict`, which times only what passed."""
    said = "; ".join(finding.message for finding in strict.findings[:3])
    if strict.status is Status.COMPILE_ERROR:
        return KernelBenchVerdict(
            compiled=False, correctness=False, metadata={"compilation_error": said}
        )
    if strict.status in (Status.NOT_RUN, Status.TIMEOUT):
        compiled = True if strict.builds or (strict.cases and strict.cases[0].trials) else None
        return KernelBenchVerdict(compiled=compiled, correctness=None, metadata={"not_run": said})
    try:
        five = _five_trials(pool, strict.status)
    except (VerdictError, MachineError) as error:
        status = error.verdict.status if isinstance(error, VerdictError) else Status.NOT_RUN
        if status is Status.NOT_RUN:
            return KernelBenchVerdict(
                compiled=None, correctness=None, metadata={"not_run": str(error)}
            )
        compiled = status is not Status.COMPILE_ERROR
        metadata = {"runtime_error" if compiled else "compilation_error": str(error)}
        return KernelBenchVerdict(compiled=compiled, correctness=False, metadata=dict(metadata))
    both_pass = strict.status is Status.PASSED and five.correct
    timed = strict.benchmarks[0] if strict.benchmarks and both_pass else None
    own, theirs = (_stats(timed.timing(name) if timed else None) for name in ("candidate", "eager"))
    return KernelBenchVerdict(
        compiled=True,
        correctness=five.correct,
        metadata=five.metadata,
        runtime=own.mean if own else None,
        runtime_stats=own,
        ref_runtime=theirs.mean if theirs else None,
        ref_runtime_stats=theirs,
    )


def _stats(timing: Timing | None) -> RuntimeStats | None:
    if not (timing and timing.samples_us):
        return None
    samples_ms = [sample / 1e3 for sample in timing.samples_us]
    return RuntimeStats(
        mean=statistics.fmean(samples_ms),
        std=statistics.pstdev(samples_ms),
        min=min(samples_ms),
        max=max(samples_ms),
        num_trials=len(samples_ms),
    )
