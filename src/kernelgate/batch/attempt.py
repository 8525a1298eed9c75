"""Runs one attempt at a job, and tells a fault of the machine from one of the candidate."""

import logging
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from kernelgate.batch.inputs import digests_of, recording_reads
from kernelgate.batch.job import Job
from kernelgate.build.toolchain import target_architecture
from kernelgate.environment import Device
from kernelgate.errors import InputError, as_machine_fault
from kernelgate.machine import choose_device, describe_gpu, memory_bytes, try_gpu
from kernelgate.pipeline.memory_need import free_memory
from kernelgate.record import (
    MACHINE_FAULT,
    NEEDS_GPU,
    Status,
    Verdict,
    has_finding,
    not_run,
    verdict_of,
)
from kernelgate.session import tasks
from kernelgate.session.reservation import borrow_gpu
from kernelgate.session.torch_state import TorchState
from kernelgate.timing.gpu_idle import becomes_idle
from kernelgate.timing.sharing import Ask, CannotShareError, sharing_through
from kernelgate.timing.stopwatch import stopwatch
from kernelgate.worker.parent import reference_worker

# Even a verdict that passes may tell of a probe, a baseline or a test that lacked memory or time.
_SHORTAGE = re.compile(
    r"out.?of.?memory|allocate memory|too little memory|ALLOC(?:ATION)?_FAILED|bad_alloc"
    r"|CUDNN_STATUS|unable to find an engine|more than its limit|signal \(Killed\)",
    re.IGNORECASE,
)
_IDLE_LIMIT_S = 2

_log = logging.getLogger("kernelgate")


@dataclass(frozen=True)
class DeviceInfo:
    device: Device
    architecture: str
    memory_bytes: int = 0


@dataclass(frozen=True)
class Attempt:
    verdict: Verdict  # a `Record`, unless an error ended the evaluation
    needs_restart: bool = False  # the evaluation process must not be used again
    files: Mapping[str, str] = field(default_factory=dict)
    shared: bool = False  # other evaluations were using the device

    @property
    def must_repeat_alone(self) -> bool:
        """Whether the other evaluations could have caused any part of the verdict."""
        if not self.shared:
            return False
        status = self.verdict.status
        unfinished = status is Status.NOT_RUN and not has_finding(self.verdict, NEEDS_GPU)
        stopped = unfinished or status in (Status.CRASHED, Status.TIMEOUT)
        return stopped or bool(self.fault or _SHORTAGE.search(self.verdict.model_dump_json()))

    @property
    def fault(self) -> str | None:
        faults = (f.message for f in self.verdict.findings if f.code == MACHINE_FAULT)
        return next(faults, None) if self.verdict.status is Status.NOT_RUN else None

    @property
    def memory_kill(self) -> str | None:
        """The message of a crash that a machine short of memory could also cause, if any."""
        for finding in self.verdict.findings if self.verdict.status is Status.CRASHED else ():
            if finding.code == "out_of_memory" or finding.signal == signal.SIGKILL:
                return finding.message
        return None


def prepare_process(wanted: str) -> DeviceInfo:
    """Checks the device in a new evaluation process, whose parent holds the GPU lock."""
    borrow_gpu(wanted)
    return check_device(wanted)


def is_gpu_idle() -> bool:
    return becomes_idle(_IDLE_LIMIT_S)


def check_device(wanted: str) -> DeviceInfo:
    """Describes the device. Raises `MachineError` if the GPU fails, or NVML cannot find it."""
    if (device := choose_device(wanted)) == "cuda":
        describe_gpu()
        try_gpu()
    architecture = target_architecture() if torch.cuda.is_available() else ""
    return DeviceInfo(device, architecture, memory_bytes(device))


def attempt(job: Job, device: str, ask: Ask | None = None) -> Attempt:
    """`ask` reaches the arbiter, if the device is shared."""
    state, files = TorchState(), {}
    stopwatch.restart()
    try:
        with (
            recording_reads(job.entry.problem) as reads,
            sharing_through(ask),
            reference_worker.keeping(bool(ask)),
        ):
            verdict = _evaluate(job, device)
        files = digests_of(reads, job.entry, verdict, job.root)
        free_memory()
        if verdict.status is not Status.PASSED:  # on a broken GPU, every kernel fails
            check_device(device)
    except Exception as error:
        # A missing GPU is a fault too, because it was there at the start.
        verdict = not_run(MACHINE_FAULT, as_machine_fault(error))
    _log.info("%s took, in seconds: %s", job.entry.id, stopwatch.summary())
    return Attempt(verdict, state.has_changed() or bool(Attempt(verdict).fault), files, bool(ask))


def _evaluate(job: Job, device: str) -> Verdict:
    options = job.options.model_copy(update={"device": device, "dtype": job.dtype})
    task = tasks.Task(str(job.entry.problem), job.entry.candidate, options)
    try:
        return tasks.evaluate(task, trust_package=True)
    except InputError as error:
        return verdict_of(error)
    except CannotShareError:
        return Verdict(status=Status.NOT_RUN)
