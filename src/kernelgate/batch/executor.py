"""Evaluates jobs on one GPU, while its share of the CPU cores compiles the next jobs."""

import os
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch

from kernelgate.batch.attempt import Attempt, DeviceInfo, attempt, reserve_device
from kernelgate.batch.job import Job
from kernelgate.build.cache import FAILURES_SETTING
from kernelgate.build.ninja import job_limit
from kernelgate.build.toolchain import ARCHITECTURE_SETTING
from kernelgate.errors import InputError, MachineError
from kernelgate.machine import choose_device
from kernelgate.record import VerdictError
from kernelgate.session.process import EvaluationProcess
from kernelgate.spec.suite import candidate_to_build
from kernelgate.worker.child.source_locks import GIVE_UP, WAIT, WRITES_SETTING
from kernelgate.worker.interface import Worker
from kernelgate.worker.parent.launcher import start_server
from kernelgate.worker.parent.process import ProcessWorker
from kernelgate.worker.protocol import Load

_NICER_BY = 10  # a lower priority, so that compilers do not delay the launches of a timed call


class Executor(Protocol):
    """Builds and evaluates jobs on one device. After a `MachineError`, `start` restarts it."""

    name: str  # of its device, for messages

    def start(self) -> DeviceInfo: ...

    def build(self, job: Job) -> None:
        """Fills the build cache. Several builds may run at once, also during `evaluate`."""

    def evaluate(self, job: Job, key: str) -> Attempt: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class DeviceSlot:
    """An executor, with the number of cores that it may use."""

    cores: int
    executor: Executor

    @property
    def name(self) -> str:
        return self.executor.name


def local_slots(wanted: str) -> list[DeviceSlot]:
    cores = job_limit() or len(os.sched_getaffinity(0))
    if choose_device(wanted) == "cpu":
        return [DeviceSlot(cores, LocalExecutor("the CPU", wanted, None))]
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else map(str, range(count))
    share = max(1, cores // count)
    return [DeviceSlot(share, LocalExecutor(f"GPU {gpu}", "cuda", gpu)) for gpu in gpus]


class LocalExecutor:
    """An executor on this machine. If `gpu` is None, it uses the GPU that this process sees."""

    def __init__(self, name: str, device: str, gpu: str | None) -> None:
        self.name, self._device = name, device
        self._folder = tempfile.TemporaryDirectory(prefix="kernelgate-", ignore_cleanup_errors=True)
        self._building = {FAILURES_SETTING: self._folder.name, WRITES_SETTING: GIVE_UP}
        self._evaluating = self._building | {WRITES_SETTING: WAIT}
        self._evaluating |= {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
        self._process: EvaluationProcess | None = None
        self._builders: set[Worker] = set()
        self._closed = False

    def start(self) -> DeviceInfo:
        with suppress(OSError):
            lower = os.getpriority(os.PRIO_PROCESS, 0) + _NICER_BY  # Linux limits it to 19
            os.setpriority(os.PRIO_PROCESS, start_server().process.pid, lower)
        if self._process:
            self._process.close()
        self._process = EvaluationProcess(self._evaluating)
        info = self._process.call(partial(reserve_device, self._device))
        self._building[ARCHITECTURE_SETTING] = info.architecture
        return info

    def build(self, job: Job) -> None:
        """Compiles with the GPU hidden. Ignores errors, since `evaluate` will report them."""
        environment = self._building | {"CUDA_VISIBLE_DEVICES": "", "MAX_JOBS": "1"}
        problem = job.entry.problem
        with closing(ProcessWorker(job.options.limits, environment=environment)) as worker:
            self._builders.add(worker)
            with suppress(VerdictError, InputError, MachineError):
                candidate = candidate_to_build(problem, job.entry.candidate)
                if not self._closed:
                    worker.call("import", Load("candidate", problem, candidate, "cpu", job.dtype))
            self._builders.discard(worker)

    def evaluate(self, job: Job, key: str) -> Attempt:
        assert self._process is not None
        if job.key() != key:
            cause = "has changed since the batch began, or differs on this machine"
            raise MachineError(f"{job.entry.candidate}, its problem or kernelgate {cause}")
        made = self._process.call(partial(attempt, job, self._device), job.options.limits)
        self._process.take_output()  # discarded, or what references print would fill the disk
        return made

    def close(self) -> None:
        self._closed = True
        for process in filter(None, [self._process, *list(self._builders)]):
            process.close()
        self._folder.cleanup()
