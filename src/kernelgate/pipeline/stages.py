"""Runs the stages for one candidate and one problem: build, check, sanitize, time, profile."""

import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from shelve import Shelf
from typing import Any

from kernelgate.correctness.baseline import check_baseline
from kernelgate.correctness.case import (
    check_case,
    check_trials,
    replay_trial,
    scratch_folder,
    small_trials,
    untried_promises,
)
from kernelgate.correctness.loading import for_script
from kernelgate.correctness.runner import CheckContext
from kernelgate.correctness.sanitizer import TOOLS, sanitize
from kernelgate.correctness.search.loop import search
from kernelgate.correctness.search.replay import SavedFinds
from kernelgate.correctness.snapshot import Snapshot, inspect_in_pdb
from kernelgate.correctness.timed import check_timed_calls, scalable_inputs
from kernelgate.errors import InputError, MachineError
from kernelgate.machine import describe_environment
from kernelgate.pipeline.completeness import require_complete, why_cpu, why_not_here, why_unmet
from kernelgate.pipeline.coverage import coverage_of
from kernelgate.pipeline.outcome import attempt
from kernelgate.precision import pin_float32
from kernelgate.problem.definition import Case, Problem, Trial
from kernelgate.problem.symbol import Candidate, file_of
from kernelgate.profiling.builder import Timed
from kernelgate.profiling.profiler import Profiler
from kernelgate.record import (
    CONSTANT_ANSWER,
    Benchmark,
    CaseCheck,
    Contender,
    Direction,
    Finding,
    Result,
    SanitizerCheck,
    Search,
    Status,
    Verdict,
    VerdictError,
    VerdictT,
    has_finding,
    needs_gpu,
    not_run,
    overall,
    warn,
)
from kernelgate.settings import Settings
from kernelgate.timing.gpu_state import GpuMonitor
from kernelgate.timing.interleave import (
    FRESH_SAMPLES,
    FreshInputs,
    measure_case,
    measure_copy_rate,
    timed_data,
)
from kernelgate.timing.limits import judge_times
from kernelgate.timing.sharing import is_shared
from kernelgate.timing.stopping import StoppingRule
from kernelgate.timing.stopwatch import stopwatch
from kernelgate.worker.interface import Worker
from kernelgate.worker.parent.gpu_health import unless_gpu_failed
from kernelgate.worker.pool import WorkerPool
from kernelgate.worker.revision_imports import RevisionImports

_SHARED_PRECISION = 0.01  # on a shared device, all other evaluations wait for a timing

_log = logging.getLogger("kernelgate")
_batch_copy_rates: dict[str, float] = {}  # by device; kept from one candidate to the next


class Pipeline:
    """One candidate's stages. Each runs once, on first request, after those that it needs."""

    def __init__(
        self,
        problem: Problem,
        candidate: Candidate | None,
        settings: Settings,
        imports: RevisionImports | None = None,
    ) -> None:
        if not (candidate := candidate or problem.candidate):
            hint = f"kernelgate check {shlex.quote(str(problem.path))} CANDIDATE"
            raise InputError.at(problem.path, None, f"it names no candidate; use `{hint}`")
        pin_float32()
        self.problem, self.candidate, self.settings = problem, candidate, settings
        self.pool = WorkerPool(problem, candidate, settings, imports)
        keep = self._keep if settings.save or settings.debug else None
        self._context = CheckContext(self.pool, partial(self._reproduce, "check"), keep)
        self.profiler, self.finds = Profiler(self.pool), SavedFinds(self._context)
        self._numbers = {name: number for number, name in enumerate(problem.cases, 1)}
        self._baselines = dict.fromkeys(
            name for case in problem.cases.values() if case.benchmark for name in case.baselines
        )
        self._built: Verdict | None = None
        # Pickled, a check takes a fifth of the memory, and a sweep has thousands.
        self._checks = Shelf[CaseCheck]({})
        self._sanitizers: tuple[SanitizerCheck, ...] = ()
        self._benchmarks: dict[tuple[str, Direction], Benchmark] = {}
        self._replays: list[Verdict] = []
        self._search: Search | None = None
        self._timed: dict[str, Trial] = {}  # by case
        self._copy_rates = _batch_copy_rates if is_shared() else {}

    def build(self) -> Verdict:
        if self._built is None:
            self._built = self._attempt(self._build, Verdict(), self._reproduce("check"))
        return self._built

    def give_up(self, error: InputError) -> None:
        """Records that the spec is bad, so that no further stage runs."""
        self._built = not_run(error.code, error)

    def check(self, case: Case) -> CaseCheck:
        return self._check_once(case, lambda: self.finds.after(check_case(self._context, case)))

    def check_trials(self, case: Case) -> CaseCheck:
        """Checks only the plain trials. The result then counts as the case's check."""
        return self._check_once(case, partial(check_trials, self._context, case))

    def replay(self, case: Case, trial: str, sizes: Mapping[str, int]) -> CaseCheck:
        """Checks only one trial or saved find. The result then counts as the case's check."""
        if file := self.finds.named(trial):
            return self._check_once(case, partial(self.finds.replay_one, case, file, sizes))
        return self._check_once(case, partial(replay_trial, self._context, case, trial, sizes))

    def replay_finds(self, cases: Sequence[Case] = ()) -> Verdict:
        """Replays the saved finds of these cases, or of all, whose case has not been checked."""
        for case in self.finds.pending_cases():
            if why := why_not_here(case, self.pool.device):
                self.finds.leave_out(case, f"its case {why}")
            elif case.name not in self._checks and (case in cases or not cases):
                stage, again = partial(self.finds.replay, case), self._reproduce("check")
                self._replays.append(self._attempt(stage, self.build(), again, case))
        return overall([*self._replays, *self.finds.verdicts()])

    def search(self, cases: Sequence[Case], seconds: float, /, **options: Any) -> Search:
        """Searches those cases that can run here. `options` are those that chose the cases."""
        here = [one for one in cases if not (one.raises or why_not_here(one, self.pool.device))]
        blank = Search(**dict(self.build()))
        if blank.status is Status.PASSED and (not here or self.result().status.against_kernel):
            why = "a failure must be fixed first" if here else "no case has draws that can run here"
            blank = Search(status=Status.NOT_RUN, findings=(warn("not_searched", why),))
        again = self._reproduce("fuzz", seconds=seconds, **options)
        stage = partial(search, self._context, here, seconds, again)
        self._search = self._attempt(stage, blank, again)
        return self._search

    def sanitize(self, cases: Sequence[Case]) -> tuple[SanitizerCheck, ...]:
        """Runs each compute-sanitizer tool on small trials of these cases, even failed ones."""
        if self._sanitizers:
            return self._sanitizers
        if (built := self.build()).status is Status.PASSED and self.pool.device == "cpu":
            built = needs_gpu("compute-sanitizer was not run: it needs a GPU").verdict
        ready = built.status is Status.PASSED
        cases = [case for case in cases if not why_unmet(case.requires, self.pool.device)]
        calls = [call for case in cases if ready for call in small_trials(self._context, case)]
        again = self._reproduce("check", cases=[case.name for case in cases], sanitize=True)
        _log.info("%s: running compute-sanitizer", self.problem.name)

        def run(tool: str) -> SanitizerCheck:
            start = partial(self.pool.start_extra_worker, "candidate")
            stage = partial(
                sanitize, tool, start, calls, file_of(self.candidate) or self.problem.path
            )
            blank = SanitizerCheck(
                tool=tool,
                status=Status.PASSED if ready else Status.NOT_RUN,
                findings=built.findings,
            )
            return self._attempt(stage, blank, again)

        with ThreadPoolExecutor(len(TOOLS)) as pool:
            self._sanitizers = tuple(pool.map(run, TOOLS))
        return self._sanitizers

    def measure(self, case: Case, direction: Direction, fresh: bool = False) -> Benchmark:
        """Times a case if it passes its check. `fresh` checks timed calls, on new inputs."""
        if (case.name, direction) not in self._benchmarks:
            checked = self.check(case)
            blank = Benchmark(
                case=case.name,
                direction=direction,
                sizes=case.sizes or (checked.trials[0].sizes if checked.trials else {}),
                matrix=case.matrix,
                status=Status.PASSED if checked.status is Status.PASSED else Status.NOT_RUN,
                findings=checked.findings,
            )
            again = self.settings.reproduce("run", [str(self.problem.path)], suite=case.suites[0])
            if fresh:
                again = self._reproduce("eval", cases=[case.name])
            stage = partial(self._measure, replace(case, sizes=blank.sizes), direction, fresh)
            self._benchmarks[case.name, direction] = self._attempt(stage, blank, again, case)
        return self._benchmarks[case.name, direction]

    def profile(self) -> list[Benchmark]:
        """Profiles each benchmark that has been timed, and returns those with a profile."""
        timed = [
            Timed(one, self._timed[one.case], self.problem.cases[one.case].work)
            for one in self._benchmarks.values()
            if one.timings and not one.profiles
        ]
        _log.info("%s: profiling", self.problem.name)
        for benchmark in self.profiler.profile(timed) if timed else ():
            self._benchmarks[benchmark.case, benchmark.direction] = benchmark
        return [one for one in self._benchmarks.values() if one.profiles]

    def benchmarks_of(self, case: str) -> list[Benchmark]:
        return [one for one in self._benchmarks.values() if one.case == case]

    def start_baselines(self) -> None:
        """Starts the baselines' workers early, so that they are ready when the checks end."""
        for baseline in self._baselines:
            self.pool.start(baseline)

    def result(self) -> Result:
        checks = tuple(self._checks.values())
        parts: list[Verdict] = [
            *self._counted(checks),
            *self._replays,
            *([self._search] if self._search else []),
            *self._sanitizers,
            *self._benchmarks.values(),
        ]
        if self._built and self._built.status is not Status.PASSED:
            parts.insert(0, self._built)
        elif not parts:
            unchecked = warn("not_checked", "no case was run")
            parts.append(Verdict(status=Status.NOT_RUN, findings=(unchecked,)))
        parts += self.finds.verdicts()
        # A judge stops at its first failure, so only a case that passed shows what it compares.
        trials = [
            trial
            for check in checks
            if not self.problem.cases[check.name].raises
            and (check.status is Status.PASSED or not self.problem.judge)
            for trial in check.trials
        ]
        outputs = [output for trial in trials for output in trial.outputs]
        known = bool(trials if self.problem.judge else outputs) and not self.settings.dtype
        unused = self.problem.unused_settings(outputs) if known else []
        unused += untried_promises(self._context)
        warnings = [*unused, *self.pool.warnings]
        if (errors := self.pool.compile_errors) and not has_finding(
            overall(parts), "compile_error"
        ):
            said = f"it caught a compile error and went on, so that code did not run: {errors[0]}"
            warnings.append(warn("ignored_compile_error", said))
        parts.append(Verdict(status=Status.NOT_RUN, findings=tuple(warnings)))
        return Result(
            **dict(overall(parts)),
            spec=self.problem.name,
            candidate=str(self.candidate),
            device=self.pool.device,
            builds=self.pool.builds,
            cases=checks,
            sanitizers=self._sanitizers,
            benchmarks=tuple(self._benchmarks.values()),
            finds=self.finds.checks(),
            search=self._search,
            coverage=coverage_of(self.pool.watched, self.pool.builds, self.pool.device),
        )

    def complete_result(self) -> Result:
        """Like `result`, but it is `not_run` if a part that was asked for did not run."""
        return require_complete(self.result(), self.problem, self.settings)

    def close(self) -> None:
        self.pool.close()
        self.profiler.close()

    def _counted(self, checks: Sequence[CaseCheck]) -> Sequence[CaseCheck]:
        """A refusal shows no right result, so it makes no pass if the other cases could not run."""
        cases = self.problem.cases
        others = [check.status for check in checks if not cases[check.name].raises]
        if set(others) == {Status.NOT_RUN}:
            return [check for check in checks if check.status is not Status.PASSED]
        return checks

    def _reproduce(self, command: str, **options: Any) -> str:
        targets = [str(self.problem.path), str(self.candidate)]
        return self.settings.reproduce(command, targets, **options)

    def _keep(self, failure: Snapshot | None, verdict: Verdict) -> Finding | None:
        """Saves a failure's tensors for `--save`, and opens pdb on them for `--debug`."""
        folder, saved = self.settings.save, None
        if folder and failure:
            # Imported late: only `--save` needs Jinja.
            from kernelgate.correctness.replay.script import save

            stored = for_script(failure, verdict, self.pool.loading)
            saved = save(stored, verdict, self.problem, self.candidate, folder)
        elif folder and self._context.has_lost_gpu:
            saved = warn("not_saved", "the tensors were lost with this process's CUDA context")
        elif folder:
            saved = warn("not_saved", "there is nothing to save: a case with `raises` has no truth")
        if failure and self.settings.debug and verdict.status is Status.INCORRECT:
            inspect_in_pdb(failure, verdict)
        return saved

    def _log_stage(self, doing: str, case: Case) -> None:
        number = f"{self._numbers[case.name]} of {len(self._numbers)}"
        _log.info("%s: %s %s (case %s)", self.problem.name, doing, case.name, number)

    def _build(self) -> Verdict:
        if why := why_unmet(self.problem.requires, self.pool.device):
            raise needs_gpu(f"the spec {why}")
        worker, on_cpu = self.pool.worker("candidate"), self.pool.device == "cpu"
        if on_cpu and any(build.cuda for build in worker.builds):
            raise needs_gpu(f"it compiles, but needs a GPU to run: {why_cpu()}")
        if on_cpu and self.problem.device == "cuda":
            raise needs_gpu(f"the spec needs a GPU: {why_cpu()}")
        return Verdict()

    def _check_once(self, case: Case, check: Callable[[], CaseCheck]) -> CaseCheck:
        def stage() -> CaseCheck:
            if why := why_not_here(case, self.pool.device):
                raise needs_gpu(f"the case {case.matrix.name if case.matrix else case.name} {why}")
            if self._context.has_lost_gpu:
                raise MachineError("an earlier error has ended this process's CUDA context")
            self._log_stage("checking", case)
            return check()

        if case.name not in self._checks:
            blank = CaseCheck(name=case.name, **dict(self.build()))
            again = self._reproduce("check", cases=[case.name])
            checked = self._attempt(stage, blank, again, case)
            self._checks[case.name] = checked.model_copy(update={"matrix": case.matrix})
        return self._checks[case.name]

    def _measure(self, case: Case, direction: Direction, fresh: bool) -> Benchmark:
        with scratch_folder() as folder:
            return self._measure_with(case, direction, fresh, folder)

    def _measure_with(
        self, case: Case, direction: Direction, fresh: bool, folder: Path
    ) -> Benchmark:
        self._log_stage(f"timing the {direction} pass of", case)
        if (device := self.pool.device) not in self._copy_rates:
            try:
                self._copy_rates[device] = measure_copy_rate(self.pool.worker("eager"))
            except VerdictError as error:
                raise MachineError(f"a plain copy could not be timed: {error}") from None
        first = Trial(case.name, 0, self.settings.seed)
        checked, values = self.check(case), None
        if fresh:
            scaled = scalable_inputs(self._context, first, checked)
            values = FreshInputs(first, scaled, folder / "timed.pt")
        context = replace(self._context, truths={})  # the baselines share one float64 pass
        wrt = () if direction == "forward" else case.differentiable

        def checked_worker(contender: Contender) -> Worker:
            worker = self.pool.worker(contender)
            if contender not in ("candidate", "eager"):
                check_baseline(context, contender, worker, timed_data(case, values), wrt)
            return worker

        baselines = dict.fromkeys(["eager", *case.min_speedup] if fresh else case.baselines)
        workers = {name: partial(checked_worker, name) for name in ("candidate", *baselines)}
        watch = GpuMonitor(self.pool.device)
        rule = StoppingRule(min_samples=FRESH_SAMPLES if fresh else 0)
        rule = replace(rule, precision=_SHARED_PRECISION) if is_shared() else rule
        benchmark = measure_case(case, direction, workers, rule, watch, values)
        self._timed[case.name] = timed_data(case, values)
        verdict = Verdict()
        if values:
            with stopwatch.stage("check of timed calls"):
                verdict = check_timed_calls(
                    self._context, checked, values.scaled, values.calls, values.file
                )
        if verdict.status is not Status.PASSED:  # raising keeps its times out of the record
            raise VerdictError(verdict.status, *verdict.findings)
        machine = describe_environment(with_gpu=self.pool.device == "cuda")
        verdict = overall([verdict, judge_times(benchmark, case, machine.gpu, machine.gpu_reason)])
        if has_finding(verdict, CONSTANT_ANSWER):
            benchmark = benchmark.model_copy(update={"speedups": ()})
        copy_rate = self._copy_rates[device]
        return benchmark.model_copy(update={"copy_rate_gb_per_s": copy_rate, **dict(verdict)})

    def _attempt(
        self, stage: Callable[[], VerdictT], blank: VerdictT, again: str, case: Case | None = None
    ) -> VerdictT:
        """Runs `stage` if `blank`, the verdict so far, is a pass. Otherwise returns `blank`.

        If the kernel fails, findings with no command to reproduce them get `again`.
        """
        if blank.status is not Status.PASSED:
            return blank
        if not self.settings.in_process:
            stage = partial(unless_gpu_failed, self.pool.device, stage)
        outcome = attempt(stage, blank)
        if not outcome.status.against_kernel:
            return outcome
        where = {"case": case and case.name, "reproduce": again}
        findings = (f if f.reproduce else f.model_copy(update=where) for f in outcome.findings)
        return outcome.model_copy(update={"findings": tuple(findings)})
