"""Runs single trials on a candidate, and replaces its worker when that has exited."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelgate.correctness.calls import STAGE
from kernelgate.correctness.precautions import Precautions
from kernelgate.correctness.probes import Probe
from kernelgate.correctness.screening import Screening
from kernelgate.correctness.snapshot import Snapshot
from kernelgate.correctness.trial import TrialRun
from kernelgate.correctness.truth import Oracle
from kernelgate.environment import Device
from kernelgate.errors import InputError
from kernelgate.machine import is_context_lost, require_room
from kernelgate.problem.definition import Problem
from kernelgate.problem.domain import Kind
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.special_values import OF_INDICES
from kernelgate.record import Finding, Status, TrialCheck, Verdict, VerdictError
from kernelgate.threads import SMALL_TRIAL_BYTES, one_thread_if_small
from kernelgate.torch_errors import is_gpu_fault, is_refused_resize
from kernelgate.worker.interface import Worker
from kernelgate.worker.pool import WorkerPool
from kernelgate.worker.protocol import Release

# The stream probes delay the GPU while the host queues a call. If a call takes longer than the
# longest delay, the candidate is assumed to synchronise with the GPU.
_DELAYS_MS = (3, 20, 150)
# At other sizes, these exceptions come from a fault, and not from a check of the arguments.
_SIZE_FAULTS = ("IndexError", "ZeroDivisionError", "OverflowError")


@dataclass(frozen=True)
class CheckContext:
    """The workers and callbacks that all checks of one candidate share.

    `reproduce` returns the command that checks the candidate again, on given cases or one trial.
    `keep` is called with the tensors of a failure, if it has any, and may return a finding that
    says where it saved them.
    """

    pool: WorkerPool
    reproduce: Callable[..., str]
    keep: Callable[[Snapshot | None, Verdict], Finding | None] | None = None
    truths: dict[str, CallResult] | None = None  # float64 results, shared between candidates
    # How often each matrix has failed in each way.
    failures: Counter[tuple[str | None, ...]] = field(default_factory=Counter)
    # Why an unpromised probe is not tried in later cases, by its code or its name. Each failure
    # takes a new worker, and one warning says enough.
    settled: dict[str | None, str] = field(default_factory=dict)
    # The kinds that `domain` promises, each with whether a probe has tried it.
    promises: dict[Kind, bool] = field(default_factory=dict)
    # The cases that have had each of the probes that only a few cases try.
    cases_by_probe: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @property
    def problem(self) -> Problem:
        return self.pool.problem

    @property
    def device(self) -> Device:
        return self.pool.device

    @property
    def seed(self) -> int:
        return self.pool.settings.seed

    @property
    def has_lost_gpu(self) -> bool:
        """Whether a candidate that ran in this process has broken the CUDA context."""
        return self.pool.settings.in_process and is_context_lost(self.device)


@dataclass(frozen=True)
class Attempt:
    """The result of running one probe, with the facts that help to explain a failure."""

    probe: Probe
    verdict: Verdict
    record: TrialCheck
    unmatched: list[str]  # the state that could not be copied to the candidate
    state_changed: bool  # the weights were changed in place, in a model that had run before
    repeated: bool  # the outputs are bit for bit those of an earlier trial
    in_values: bool  # it did not end in a test of the distribution or of an invariance
    patterns: tuple[str, ...] = ()  # where each wrong output is wrong
    snapshot: Snapshot | None = None
    other_loading: Finding | None = None  # how it fails if it gets its weights in another way

    @property
    def passed(self) -> bool:
        return self.verdict.status is Status.PASSED

    @property
    def code(self) -> str | None:
        return self.verdict.findings[0].code if self.verdict.findings else None

    @property
    def has_wrong_values(self) -> bool:
        return self.code in ("wrong_value", "not_finite")

    @property
    def is_refusal(self) -> bool:
        """Whether the first call raised an exception, as a kernel may for inputs that it lacks."""
        if not self.probe.may_refuse or self.code != "exception" or self.record.outputs:
            return False
        message = self.verdict.findings[0].message
        has_other_sizes = self.probe.kind in ("large_sizes", "other_sizes")
        has_other_sizes &= all(self.record.sizes.values())  # any exception may refuse a size of 0
        return not (is_gpu_fault(message) or (has_other_sizes and message.startswith(_SIZE_FAULTS)))

    @property
    def is_too_costly(self) -> bool:
        """A compiler may fail too under the limit on memory."""
        stopped = self.verdict.status in (Status.TIMEOUT, Status.COMPILE_ERROR)
        return stopped or self.code == "out_of_memory"

    @property
    def is_only_inaccurate(self) -> bool:
        """Whether it got special floating-point values, and did no worse than a wrong result."""
        special = self.probe.trial.variation.patterns - set(OF_INDICES)
        return bool(special) and self.has_wrong_values


class Runner:
    """Runs the probes of one case, and remembers what the earlier ones showed."""

    def __init__(self, context: CheckContext, folder: Path) -> None:
        self.context, self._folder = context, folder
        self._oracle = Oracle(context.problem, context.truths)
        self.screening = Screening(context.pool)
        self._worker: Worker | None = None
        self._growing = self._failed = self._waits_for_gpu = False
        self._unmatched: list[str] = []
        self.precautions: Precautions | None = None  # for a candidate in the caller's process
        self._weights: dict[str, int] = {}
        self._seen: set[int | None] = set()

    def try_probe(self, probe: Probe) -> Attempt | str:
        """Returns the attempt, or why the probe cannot run."""
        if reason := self.why_not_wanted(probe) or self.skip_reason(probe):
            return reason
        try:
            attempt = self.attempt(probe)
        except InputError as error:
            if not (probe.kind or probe.conditions.limited):
                raise
            # A reference or a judge need not be written for these inputs.
            return str(error).splitlines()[0][:300]
        if probe.kind and probe.promised:
            self.context.promises[probe.kind] = True
        if probe.promised or attempt.passed:
            return attempt
        cause = attempt.verdict.findings[0].message.splitlines()[0][:300]
        if attempt.is_refusal:
            reason = f"it is not promised, and the candidate refuses it: {cause}"
        elif probe.conditions.limited and attempt.is_too_costly:
            reason = f"it is not promised, and costs too much: {cause}"
        else:
            return attempt
        self.context.settled[probe.name] = reason
        return reason

    def why_not_wanted(self, probe: Probe) -> str | None:
        """Returns a reason not to run the probe that is known without running anything."""
        settled = {} if probe.promised else self.context.settled
        names = filter(None, [probe.code, probe.name, probe.unless_warned])
        reason = next(filter(None, map(settled.get, names)), None)
        return reason or (self.precautions.skip_reason(probe) if self.precautions else None)

    def attempt(self, probe: Probe, delay_ms: int = 0) -> Attempt:
        problem, device = self.context.problem, self.context.device
        self._worker = self.context.pool.worker("candidate")
        draw = problem.draw(probe.trial, device)
        usual_ms = _DELAYS_MS[0 if draw.nbytes <= SMALL_TRIAL_BYTES else 1]
        delay_ms = _DELAYS_MS[1] if self._waits_for_gpu else max(usual_ms, delay_ms)
        conditions = replace(probe.conditions, growing=self._growing, delay_ms=delay_ms)
        conditions = replace(conditions, may_refuse=probe.may_refuse and not probe.promised)
        if self.precautions:
            conditions = replace(conditions, slack_bytes=self.precautions.slack_bytes(probe))
        probe = replace(probe, conditions=conditions)
        require_room(draw.nbytes, device, f"{problem.path}:")
        verdict, snapshot = Verdict(), None
        try:
            with one_thread_if_small(draw.nbytes):
                run = TrialRun(problem, probe, draw, self._worker, self._oracle, self._folder)
                run.run()
        except VerdictError as error:
            if not self._growing and is_refused_resize(error):
                self._growing = True
                return self.attempt(probe)
            verdict, self._failed = error.verdict, True
            refusal = problem.cases[probe.trial.case].raises  # the reference cannot run it either
            is_huge = conditions.view == "wide"  # a file would hold all the memory that it spans
            if self.context.keep and not (refusal or is_huge or self.context.has_lost_gpu):
                snapshot = run.snapshot()
        finally:
            self._oracle.release()
        calls = run.calls
        if self.precautions:
            self.precautions.notice(draw, run.output_bytes, run.has_integer_output)
        if calls.delay_ran_out and verdict.status is Status.PASSED and not self._waits_for_gpu:
            if delay_ms < _DELAYS_MS[-1]:  # the host was too slow, so the probe has shown nothing
                return self.attempt(probe, _DELAYS_MS[_DELAYS_MS.index(delay_ms) + 1])
            self._waits_for_gpu = True
        self._unmatched = calls.unmatched
        repeated = calls.digest is not None and calls.digest in self._seen
        self._seen.add(calls.digest)
        weights = calls.state_digests
        changed, self._weights = weights != self._weights and not calls.rebuilt, weights
        return Attempt(
            *(probe, verdict, run.record(), calls.unmatched, changed, repeated, run.in_values),
            patterns=run.patterns(),
            snapshot=snapshot,
        )

    def skip_reason(self, probe: Probe) -> str | None:
        """Returns why the probe cannot run, or None if it can."""
        if probe.conditions.stream and self.context.device != "cuda":
            return "streams need a GPU"
        if probe.conditions.mode == "cuda_graph" and self.context.device != "cuda":
            return "CUDA graphs need a GPU"
        if self.precautions and (reason := self.precautions.skip_reason(probe)):
            return reason
        if self._failed and self.context.has_lost_gpu:
            return "an earlier error has ended this process's CUDA context"
        if probe.trial.variation.new_constants == "apart" and self._unmatched:
            return "the candidate's weights have other names"
        return self.screening.reason(probe)

    def restart(self) -> None:
        if self._worker:
            self._worker.close()

    def release(self) -> None:
        if self._worker and self._worker.alive:
            self._worker.call(STAGE, Release())
