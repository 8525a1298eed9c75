"""Runs one attempt at a job, and tells a fault of the machine from one of the candidate."""

import signal
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from kernelgate.batch.inputs import digests_of, recording_reads
from kernelgate.batch.job import Job
from kernelgate.build.toolchain import target_architecture
from kernelgate.environment import Device
from kernelgate.errors import InputError, as_machine_fault
from kernelgate.machine import choose_device, describe_gpu, try_gpu
from kernelgate.record import MACHINE_FAULT, Status, Verdict, not_run, verdict_of
from kernelgate.session import tasks
from kernelgate.session.torch_state import TorchState

_held = ExitStack()  # holds the GPU lock until the process ends


@dataclass(frozen=True)
class DeviceInfo:
    device: Device
    architecture: str


@dataclass(frozen=True)
class Attempt:
    verdict: Verdict  # a `Record`, unless an error ended the evaluation
    needs_restart: bool = False  # the evaluation process must not be used again
    files: Mapping[str, str] = field(default_factory=dict)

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


def reserve_device(wanted: str) -> DeviceInfo:
    """Waits for the GPU lock, keeps it until this process ends, and checks the device."""
    _held.enter_context(tasks.reserve_gpu(wanted))
    return check_device(wanted)


def check_device(wanted: str) -> DeviceInfo:
    """Describes the device. Raises `MachineError` if the GPU fails, or NVML cannot find it."""
    if (device := choose_device(wanted)) == "cuda":
        describe_gpu()
        try_gpu()
    return DeviceInfo(device, target_architecture())


def attempt(job: Job, device: str) -> Attempt:
    state, files = TorchState(), {}
    try:
        with recording_reads(job.entry.problem) as reads:
            verdict = _evaluate(job, device)
        files = digests_of(reads, job.entry, verdict, job.root)
        if verdict.status is not Status.PASSED:  # on a broken GPU, every kernel fails
            check_device(device)
    except Exception as error:
        # A missing GPU is a fault too, because it was there at the start.
        verdict = not_run(MACHINE_FAULT, as_machine_fault(error))
    return Attempt(verdict, state.has_changed() or bool(Attempt(verdict).fault), files)


def _evaluate(job: Job, device: str) -> Verdict:
    options = job.options.model_copy(update={"device": device, "dtype": job.dtype})
    task = tasks.Task(str(job.entry.problem), job.entry.candidate, options)
    try:
        return tasks.evaluate(task, trust_package=True)
    except InputError as error:
        return verdict_of(error)
