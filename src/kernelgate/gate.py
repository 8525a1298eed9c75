"""The flow for one candidate against one spec: build, check, measure, record."""

import secrets
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

from kernelgate.build.cache import Build
from kernelgate.check.case import check_case
from kernelgate.errors import ExitCode, InputError, MachineError, unexpected
from kernelgate.machine import Device, choose_device, describe_environment, pin_float32, why_no_gpu
from kernelgate.measure.stopping import StoppingRule
from kernelgate.measure.turns import measure_case, measure_copy_rate
from kernelgate.record import (
    MACHINE_FAULT,
    Benchmark,
    CaseCheck,
    Contender,
    Direction,
    Finding,
    Record,
    Result,
    Status,
    Verdict,
    VerdictError,
    overall,
)
from kernelgate.spec.problem import Case, Problem
from kernelgate.worker.faults import needs_gpu
from kernelgate.worker.process import Limits, Worker
from kernelgate.worker.protocol import Load

VerdictT = TypeVar("VerdictT", bound=Verdict)


@dataclass(frozen=True)
class Settings:
    device: Device
    limits: Limits
    seed: int
    started: datetime


def make_settings(
    device: str, seed: int | None, timeout_s: float | None, build_timeout_s: float | None
) -> Settings:
    if not all(limit is None or limit > 0 for limit in (timeout_s, build_timeout_s)):
        raise InputError("a timeout must be a positive number of seconds")
    return Settings(
        device=choose_device(device),
        limits=Limits(timeout_s or Limits.call_s, build_timeout_s or Limits.build_s),
        seed=secrets.randbelow(2**31) if seed is None else seed,
        started=datetime.now(UTC),
    )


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
        for baseline in self.problem.baselines:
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
        contenders: list[Contender] = ["candidate", *self.problem.baselines]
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
        settings, spec = self._settings, str(self.problem.path)
        words = ["check", spec, str(self._candidate), *(["--case", case.name] if case else [])]
        words = (
            ["run", spec, "--suite", case.suites[0]]
            if case and isinstance(stage, Benchmark)
            else words
        )
        words += ["--seed", str(settings.seed), "--device", self._device]
        if settings.limits.call_s != Limits.call_s:
            words += ["--timeout", f"{settings.limits.call_s:g}"]
        if settings.limits.build_s != Limits.build_s:
            words += ["--build-timeout", f"{settings.limits.build_s:g}"]
        return shlex.join(["kernelgate", *words])

    def _start(self, contender: Contender) -> Worker:
        if contender not in self._workers or not self._workers[contender].alive:
            limits = self._settings.limits
            # A baseline compiles inside its first call, and is not the one on trial.
            patient = Limits(call_s=max(limits.call_s, limits.build_s), build_s=limits.build_s)
            self._workers[contender] = Worker(limits if contender == "candidate" else patient)
        return self._workers[contender]

    def _worker(self, contender: Contender) -> Worker:
        """Its worker with the model loaded, which is a new one if the last has ended."""
        if (worker := self._start(contender)) not in self._loaded:
            candidate = self._candidate.absolute() if contender == "candidate" else None
            spec = self.problem.path.absolute()
            worker.call("import", Load(contender, spec, candidate, self._device))
            self._loaded.add(worker)
        return worker

    def _why_cpu(self) -> str:
        return why_no_gpu() or "the device is set to cpu"


def attempt(stage: Callable[[], VerdictT], blank: VerdictT) -> VerdictT:
    """The stage's outcome, or `blank` with the verdict that ended it."""
    try:
        return stage()
    except VerdictError as error:
        return blank.model_copy(update=dict(error.verdict))
    except InputError:
        raise
    except Exception as error:
        fault = error if isinstance(error, MachineError) else unexpected(error)
        finding = Finding(code=MACHINE_FAULT, message=str(fault))
        return blank.model_copy(update={"status": Status.NOT_RUN, "findings": (finding,)})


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


def make_record(results: Iterable[Result], settings: Settings) -> Record:
    pin_float32()
    results = tuple(results)
    return Record(
        **dict(overall(results)),
        started=settings.started,
        seed=settings.seed,
        environment=describe_environment(),
        results=results,
    )


def exit_code(record: Record, must_run: bool) -> ExitCode:
    """`must_run` is false for a suite, which may skip what needs a GPU."""
    if record.status.against_kernel:
        return ExitCode.FAILED
    faulted = any(finding.code == MACHINE_FAULT for finding in record.findings)
    skipped = any(result.status is Status.NOT_RUN for result in record.results)
    return ExitCode.MACHINE if faulted or (must_run and skipped) else ExitCode.PASSED
