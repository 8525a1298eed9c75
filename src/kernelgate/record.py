"""Defines the versioned record of a run, from which every report is made."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from kernelgate.build.built import Build
from kernelgate.confinement import ConfinementReport
from kernelgate.coverage import Coverage
from kernelgate.environment import Device, Environment
from kernelgate.errors import InputError, NeedsGpuError, as_machine_fault
from kernelgate.figures import GpuState, Missing, Profile, Ratios, Speedup
from kernelgate.finds import Find
from kernelgate.git import Commit
from kernelgate.shard import Part, Shard
from kernelgate.value import Value

# `training` is the forward pass with gradients enabled, and then the backward pass.
Direction = Literal["forward", "backward", "training"]
Contender = str  # "candidate", "eager", "compile" or the name of one of the spec's rivals
# How a model gets a trial's weights. `StateLoader` describes each way.
Loading = Literal["in_place", "as_built", "new_instance"]
SequenceProperty = Literal["padding_invariant", "chunk_invariant"]
ByteCount = Annotated[int, Field(ge=0, lt=1 << 63)]
# For a key that is left out of the JSON where it does not apply. Null means "not measured".
_ABSENT: Any = Field(default=None, exclude_if=lambda value: value is None)


class Status(StrEnum):
    """How a run or a part of it ended. `NOT_RUN` says nothing about the kernel, and is no pass."""

    PASSED = "passed"
    COMPILE_ERROR = "compile_error"
    INCORRECT = "incorrect"
    REJECTED = "rejected"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    NOT_RUN = "not_run"

    @property
    def against_kernel(self) -> bool:
        return self not in (Status.PASSED, Status.NOT_RUN)


class Finding(Value):
    """One thing that a run found: an error, which decides the status, or a warning.

    `code` is stable and is listed in the manual. `reproduce` is the command, or the Python call,
    that shows the finding again.
    """

    code: str
    message: str
    severity: Literal["error", "warning"] = "error"
    case: str | None = None
    file: str | None = None
    line: int | None = None
    reproduce: str | None = None
    traceback: str | None = None  # the frames of the user's code
    signal: int | None = None  # the signal that ended the worker

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line) if part)


def warn(code: str, message: str) -> Finding:
    return Finding(code=code, message=message, severity="warning")


class Verdict(Value):
    """A status, and the findings that explain it."""

    status: Status = Status.PASSED
    findings: tuple[Finding, ...] = ()


# A large sweep holds many thousands of these, and a `Value` takes several times the memory.
@dataclass(frozen=True, slots=True)
class ErrorSize:
    """An output's error, over the elements where both it and the truth are finite.

    The relative errors also leave out the elements where the truth is zero.
    """

    max_abs: float
    mean_abs: float
    max_rel: float
    mean_rel: float

    @classmethod
    def largest(cls, errors: Sequence["ErrorSize"]) -> "ErrorSize":
        """Returns the largest value of each figure."""
        return cls(*(max(getattr(one, field.name) for one in errors) for field in fields(cls)))


class OutputCheck(Value):
    """The comparison of one output or gradient with the truth.

    `tolerance_share` is the worst element's error divided by its tolerance. Up to 1 passes.
    """

    name: str
    atol: float
    rtol: float
    error: ErrorSize
    reference_error: ErrorSize | None
    tolerance_share: float | None = None
    dtype: str | None = None
    not_finite: int = 0  # wrong elements with NaN or infinity, which `error` leaves out
    relative_rms: float | None = None  # these two are bounds, like `atol`
    steps: int | None = None


class BatchCheck(Value):
    """A passed test of batch invariance along `size`: `count` batches of up to `largest` rows."""

    size: str
    count: int
    largest: int


class SequenceCheck(Value):
    """A passed test in which the sequence of these `sizes` was padded or cut in `count` ways."""

    property: SequenceProperty
    sizes: tuple[str, ...]
    count: int


class TrialCheck(Value):
    """`truth` is `mixed` if the reference, run in float64, casts to a lower precision itself."""

    index: int
    seed: int
    sizes: dict[str, int]
    truth: Literal["float64", "mixed", "reference"]
    truth_reason: str | None
    outputs: tuple[OutputCheck, ...]
    batches: tuple[BatchCheck, ...] = ()
    sequences: tuple[SequenceCheck, ...] = ()


class ProbeCheck(Value):
    """The result of one probe. If it did not run, `reason` says why."""

    name: str
    status: Status
    sizes: dict[str, int] | None = None
    outputs: tuple[OutputCheck, ...] = ()
    reason: str | None = None


class MatrixPoint(Value):
    """The place of a case in the `matrix` of the case `name`. Sizes are numbers, the rest text."""

    name: str
    values: dict[str, int | str]


class CaseCheck(Verdict):
    name: str
    matrix: MatrixPoint | None = _ABSENT
    trials: tuple[TrialCheck, ...] = ()
    probes: tuple[ProbeCheck, ...] = ()
    loading: Loading | None = _ABSENT  # absent for `in_place`

    def outputs_by_name(self) -> dict[str, list[OutputCheck]]:
        """Returns each output's checks: one for each trial, and one for a probe that failed."""
        found: dict[str, list[OutputCheck]] = {}
        checks = [output for trial in self.trials for output in trial.outputs]
        if self.status.against_kernel and self.probes and self.probes[-1].status.against_kernel:
            checks += self.probes[-1].outputs
        for output in checks:
            found.setdefault(output.name, []).append(output)
        return found


class SanitizerCheck(Verdict):
    """The result of one compute-sanitizer tool."""

    tool: str


class FindCheck(Value):
    """The result of replaying a saved find. The result's findings explain any other than a pass."""

    find: Find
    status: Status


class Search(Verdict):
    """A search for a failure: the `draws` that ran, and those `skipped` as unfit to be judged."""

    draws: int = 0
    skipped: int = 0
    duration_s: float = 0
    find: Find | None = None  # the last draw after shrinking, if it fails in a new process too


class MutantCheck(Value):
    """A flawed version of the reference in an audit, and the first case that caught it."""

    flaw: str
    what: str
    caught_in: str | None


class Timing(Value):
    """The times of the candidate or a baseline. If it did not run, `reason` says why."""

    contender: Contender
    median_us: float | None = None
    mean_us: float | None = None
    std_us: float | None = None
    min_us: float | None = None
    count: int | None = None
    host_us: float | None = None
    samples_us: tuple[float, ...] = ()
    settled: bool | None = None
    reason: str | None = None


class Benchmark(Verdict):
    """The times and profiles of one case in one direction. `card` is the state of the GPU."""

    case: str
    direction: Direction
    sizes: dict[str, int]
    matrix: MatrixPoint | None = _ABSENT
    work_bytes: float | None = _ABSENT  # these two are the spec's `work`, for a forward pass
    work_operations: float | None = _ABSENT
    dtype: str | None = None
    moved_bytes: ByteCount | None = None
    written_bytes: ByteCount | None = None
    copy_rate_gb_per_s: float | None = None
    timings: tuple[Timing, ...] = ()
    speedups: tuple[Speedup, ...] = ()
    card: GpuState | None = None
    disturbed: bool | None = None
    profiles: tuple[Profile, ...] = ()  # the candidate's and the reference's
    ratios: Ratios | None = None
    summary: str | None = None
    missing: tuple[Missing, ...] = ()

    def speedup(self, baseline: Contender) -> Speedup | None:
        return next((one for one in self.speedups if one.baseline == baseline), None)

    def timing(self, contender: Contender) -> Timing | None:
        return next((timing for timing in self.timings if timing.contender == contender), None)


def benchmark_name(spec: str | None, case: str, direction: Direction = "forward") -> str:
    return f"{spec}-{case}" if direction == "forward" else f"{spec}-{case}-{direction}"


class Result(Verdict):
    """The result of one candidate on one spec. Its findings include those of its parts."""

    spec: str | None
    candidate: str
    device: Device
    builds: tuple[Build, ...] = ()
    cases: tuple[CaseCheck, ...] = ()
    sanitizers: tuple[SanitizerCheck, ...] = ()
    benchmarks: tuple[Benchmark, ...] = ()
    mutants: tuple[MutantCheck, ...] = ()
    finds: tuple[FindCheck, ...] = ()
    search: Search | None = _ABSENT
    coverage: tuple[Coverage, ...] = ()
    duration_s: Annotated[float, Field(ge=0)] | None = _ABSENT  # of the spec's tests in a suite


class RuntimeStats(Value):
    mean: float
    std: float
    min: float
    max: float
    num_trials: int


class KernelBenchVerdict(Value):
    """The verdict by KernelBench's own method, with its field names. Times are in milliseconds."""

    compiled: bool | None
    correctness: bool | None
    metadata: dict[str, str | list[str]]
    runtime: float | None = None
    runtime_stats: RuntimeStats | None = None
    ref_runtime: float | None = None
    ref_runtime_stats: RuntimeStats | None = None


class FormatVerdict(Value):
    """The verdict by the rule of SOL-ExecBench, flashinfer-bench or GPU MODE."""

    format: str
    passed: bool | None  # None if the rule was not applied
    case: str | None = None  # in which it stopped
    reason: str | None = None


class Record(Verdict):
    """The result of a run: its `status`, its `findings`, and the details in `results`.

    `model_dump_json()` gives the JSON that `--json` writes, and `model_validate_json()` reads it.
    """

    version: Literal[1] = 1
    started: datetime
    seed: int
    environment: Environment
    results: tuple[Result, ...]
    dtype: str | None = None
    kernelbench: KernelBenchVerdict | None = None
    format_verdict: FormatVerdict | None = _ABSENT
    confinement: ConfinementReport | None = _ABSENT  # absent for a call that trusts its candidate
    commit: Commit | None = None  # of the repository in which a suite ran
    shard: Shard | None = _ABSENT  # if this is one part of a suite
    parts: tuple[Part, ...] = Field(default=(), exclude_if=lambda parts: not parts)  # if merged
    night: str | None = _ABSENT  # from `publish --night`

    def origin_of(self, result: Result) -> "Part | Record":
        """Returns what has the result's `environment`, `seed` and `commit`: its part, if merged."""
        return next((part for part in self.parts if result.spec in part.specs), self)


def has_finding(verdict: Verdict, code: str) -> bool:
    return any(finding.code == code for finding in verdict.findings)


def prefixed(verdict: Verdict, where: str) -> Verdict:
    """Returns the verdict with `where` at the start of each message."""
    placed = (f.model_copy(update={"message": f"{where}: {f.message}"}) for f in verdict.findings)
    return Verdict(status=verdict.status, findings=tuple(placed))


def overall(parts: Iterable[Verdict]) -> Verdict:
    """Combines verdicts. The status is that of the first verdict against the kernel.

    If there is none, it is `not_run` after a machine fault or bad input, or if no part passed.
    """
    parts = list(parts)
    findings = tuple(dict.fromkeys(finding for part in parts for finding in part.findings))
    statuses = [part.status for part in parts]
    faulted = any(finding.code in (MACHINE_FAULT, InputError.code) for finding in findings)
    ran = Status.PASSED in statuses and not faulted
    otherwise = Status.PASSED if ran else Status.NOT_RUN
    status = next((status for status in statuses if status.against_kernel), otherwise)
    return Verdict(status=status, findings=findings)


MACHINE_FAULT = "machine_fault"
NEEDS_GPU = "needs_gpu"
CONSTANT_ANSWER = "constant_answer"
PARTIAL_RUN = "partial_run"

VerdictT = TypeVar("VerdictT", bound=Verdict)


def as_part(verdict: VerdictT, shard: Shard) -> VerdictT:
    """Marks a record or a check as that of one part. It never says `passed`: only a merge does."""
    said = f"this is only {shard}: `kernelgate merge` gives the verdict on the suite"
    status = verdict.status if verdict.status.against_kernel else Status.NOT_RUN
    findings = (*verdict.findings, warn(PARTIAL_RUN, said))
    return verdict.model_copy(update={"status": status, "findings": findings, "shard": shard})


class VerdictError(Exception):
    """An exception that ends a stage early, and carries its verdict."""

    def __init__(self, status: Status, *findings: Finding) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.verdict = Verdict(status=status, findings=findings)

    @classmethod
    def of(cls, status: Status, code: str, message: str) -> "VerdictError":
        return cls(status, Finding(code=code, message=message))

    def prefixed(self, where: str) -> "VerdictError":
        return VerdictError(self.verdict.status, *prefixed(self.verdict, where).findings)


def needs_gpu(why: str) -> VerdictError:
    return VerdictError(Status.NOT_RUN, warn(NEEDS_GPU, why))


def unfinished(code: str, message: str) -> Verdict:
    """Returns the verdict for a requested check that could not run.

    It includes a machine fault, so that `overall` gives `not_run` even if all other parts passed.
    """
    fault = Finding(code=MACHINE_FAULT, message="a check that was asked for could not be made")
    return Verdict(status=Status.NOT_RUN, findings=(Finding(code=code, message=message), fault))


def not_run(code: str, error: Exception) -> Verdict:
    """Returns the verdict for an error that says nothing about the kernel."""
    return Verdict(status=Status.NOT_RUN, findings=(Finding(code=code, message=str(error)),))


def verdict_of(error: Exception) -> Verdict:
    """Returns the verdict for any error. An unexpected error counts as a machine fault."""
    if isinstance(error, VerdictError):
        return error.verdict
    if isinstance(error, InputError):
        return not_run(error.code, error)
    code = NEEDS_GPU if isinstance(error, NeedsGpuError) else MACHINE_FAULT
    return not_run(code, as_machine_fault(error))
