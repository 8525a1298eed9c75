"""The flow for one candidate against one spec: build, check, measure, record."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kernelgate.build.cache import Build
from kernelgate.check.case import check_case
from kernelgate.errors import InputError, MachineError
from kernelgate.flow.outcome import VerdictT, attempt
from kernelgate.flow.settings import Settings
from kernelgate.machine import Device, pin_float32, why_no_gpu
from kernelgate.measure.stopping import StoppingRule
from kernelgate.measure.turns import measure_case, measure_copy_rate
from kernelgate.record import (
    Benchmark,
    CaseCheck,
    Contender,
    Direction,
    Finding,
    Result,
    Status,
    Verdict,
    VerdictError,
    needs_gpu,
    overall,
)
from kernelgate.spec.problem import Case, Problem
from kernelgate.worker.process import Limits, Worker
from kernelgate.worker.protocol import Load


class Gate:
    """Runs each stage once, when it is first asked for, after the stages that it needs."""

    def __init__(self, problem: Problem, candidate: Path | None, settings: Settings) -> None:
        if not (candidate := candidate or problem.candidate):
            hint = f"kernelgate check {shlex.quote(str(problem.path))} CANDIDATE"
            raise InputError.at(problem.path, None, f"it names no candidate; use `{hint}`")
        pin_float32()
        self.problem, self._candidate, self._settings = problem, candidate, settings
        self._device: Device = "cpu" if problem.device == "cpu" else settings.device
        self._workers: dict[Contender, Worker] = {}
        self._loaded: set[Worker] = set()
        self._unloadable: dict[Contender, MachineError] = {}
        self._built: Verdict | None = None
        self._builds: tuple[Build, ...] = ()
        self._checks: dict[str, CaseCheck] = {}
        self._benchmarks: dict[tuple[str, Direction], Benchmark] = {}
        self._copy_rate: float | None = None

    def build(self) -> Verdict:
        if self._built is None:
            self._built = self._attempt(self._build, Verdict(), None)
        return self._built

    def check(self, case: Case) -> CaseCheck:
        if case.name not in self._checks:
            blank = CaseCheck(name=case.name, **dict(self.build()))
            self._checks[case.name] = self._attempt(partial(self._check, case), blank, case)
        return self._checks[case.name]

    def measure(self, case: Case, direction: Direction) -> Benchmark:
        """A case that is not right is not timed."""
        if (case.name, direction) not in self._benchmarks:
            checked = self.check(case)
            blank = Benchmark(
                case=case.name,
                direction=direction,
                sizes=case.sizes,
                status=Status.PASSED if checked.status is Status.PASSED else Status.NOT_RUN,
                findings=checked.findings,
            )
            stage = partial(self._measure, case, direction)
            self._benchmarks[case.name, direction] = self._attempt(stage, blank, case)
        return self._benchmarks[case.name, direction]

    def start_baselines(self) -> None:
        """Starts their processes ahead, so that they are ready when the checks end."""
        for case in filter(lambda case: case.benchmark, self.problem.cases.values()):
            for baseline in case.baselines:
                if baseline not in self._unloadable:
                    self._start(baseline)

    def result(self) -> Result:
        parts: list[Verdict] = [*self._checks.values(), *self._benchmarks.values()]
        if self._built and self._built.status is not Status.PASSED:
            parts.insert(0, self._built)
        elif not parts:
            unchecked = Finding(code="not_checked", message="no case was run", severity="warning")
            parts.append(Verdict(status=Status.NOT_RUN, findings=(unchecked,)))
        return Result(
            **dict(overall(parts)),
            spec=self.problem.name,
            candidate=str(self._candidate),
            device=self._device,
            builds=self._builds,
            cases=tuple(self._checks.values()),
            benchmarks=tuple(self._benchmarks.values()),
        )

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _build(self) -> Verdict:
        worker = self._worker("candidate")
        if self._device == "cpu" and any(build.cuda for build in worker.builds):
            raise needs_gpu(f"it compiles, but needs a GPU to run: {self._why_cpu()}")
        if self._device == "cpu" and self.problem.device == "cuda":
            raise needs_gpu(f"the spec needs a GPU: {self._why_cpu()}")
        return Verdict()

    def _check(self, case: Case) -> CaseCheck:
        if case.needs_gpu and self._device == "cpu":
            raise needs_gpu(f"the case {case.name} needs a GPU: {self._why_cpu()}")
        worker = self._worker("candidate")
        return check_case(self.problem, case, worker, self._device, self._settings.seed)

    def _measure(self, case: Case, direction: Direction) -> Benchmark:
        if self._copy_rate is None:
            try:
                self._copy_rate = measure_copy_rate(self._worker("eager"))
            except VerdictError as error:
                raise MachineError(f"a plain copy could not be timed: {error}") from None
        contenders: list[Contender] = ["candidate", *case.baselines]
        workers = {contender: partial(self._worker, contender) for contender in contenders}
        benchmark = measure_case(case, direction, workers, StoppingRule())
        return benchmark.model_copy(update={"copy_rate_gb_per_s": self._copy_rate})

    def _attempt(
        self, stage: Callable[[], VerdictT], blank: VerdictT, case: Case | None
    ) -> VerdictT:
        """`blank` carries the verdict so far, and stands if that is not a pass."""
        if blank.status is not Status.PASSED:
            return blank
        outcome = attempt(stage, blank)
        if worker := self._workers.get("candidate"):
            self._builds = tuple({b.key: b for b in [*worker.builds, *self._builds]}.values())
        if not outcome.status.against_kernel:
            return outcome
        where = {"case": case and case.name, "reproduce": self._command(case, blank)}
        findings = tuple(finding.model_copy(update=where) for finding in outcome.findings)
        return outcome.model_copy(update={"findings": findings})

    def _command(self, case: Case | None, stage: Verdict) -> str:
        spec = str(self.problem.path)
        if case and isinstance(stage, Benchmark):
            return self._settings.command("run", spec, "--suite", case.suites[0])
        chosen = ["--case", case.name] if case else []
        return self._settings.command("check", spec, str(self._candidate), *chosen)

    def _start(self, contender: Contender) -> Worker:
        if contender not in self._workers or not self._workers[contender].alive:
            limits = self._settings.limits
            # A baseline compiles inside its first call, and is not the one on trial.
            patient = Limits(call_s=max(limits.call_s, limits.build_s), build_s=limits.build_s)
            self._workers[contender] = Worker(limits if contender == "candidate" else patient)
        return self._workers[contender]

    def _worker(self, contender: Contender) -> Worker:
        """Its worker with the model loaded, which is a new one if the last has ended."""
        if contender in self._unloadable:
            raise self._unloadable[contender]
        if (worker := self._start(contender)) not in self._loaded:
            candidate = self._candidate.absolute() if contender == "candidate" else None
            spec = self.problem.path.absolute()
            try:
                worker.call("import", Load(contender, spec, candidate, self._device))
            except MachineError as error:
                if contender in self.problem.rivals:  # or each case would start it to no end
                    self._unloadable[contender] = error
                raise
            self._loaded.add(worker)
        return worker

    def _why_cpu(self) -> str:
        return why_no_gpu() or "the device is set to cpu"


def build_alone(candidate: Path, spec: Path | None, settings: Settings) -> Result:
    """Imports a candidate, which builds it. That passes without a GPU too."""
    worker = Worker(settings.limits)

    def stage() -> Verdict:
        worker.call("import", Load("candidate", spec, candidate.absolute(), settings.device))
        return Verdict()

    try:
        verdict = attempt(stage, Verdict())
    finally:
        worker.close()
    return Result(
        **dict(verdict),
        spec=spec.stem if spec else None,
        candidate=str(candidate),
        device=settings.device,
        builds=tuple(worker.builds),
    )
