"""Evaluates jobs on one GPU, while its share of the CPU cores compiles the next jobs."""

import logging
import os
import tempfile
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol
from weakref import WeakSet

import torch

from kernelgate.batch.arbiter import Arbiter
from kernelgate.batch.attempt import Attempt, DeviceInfo, attempt, is_gpu_idle, prepare_process
from kernelgate.batch.job import Job
from kernelgate.build.cache import FAILURES_SETTING
from kernelgate.build.ninja import job_limit
from kernelgate.build.toolchain import ARCHITECTURE_SETTING
from kernelgate.errors import InputError, MachineError
from kernelgate.machine import choose_device
from kernelgate.record import MACHINE_FAULT, VerdictError, not_run
from kernelgate.session.process import EvaluationProcess
from kernelgate.session.reservation import borrow_gpu, hold_gpu
from kernelgate.spec.suite import candidate_to_build
from kernelgate.worker.child.source_locks import GIVE_UP, WAIT, WRITES_SETTING
from kernelgate.worker.interface import Worker
from kernelgate.worker.parent.launcher import start_server
from kernelgate.worker.parent.process import ProcessWorker
from kernelgate.worker.parent.sandbox import sandbox_for
from kernelgate.worker.protocol import Load

_NICER_BY = 10  # a lower priority, so that compilers do not delay the launches of a timed call
_EVALUATIONS_PER_CORE, _MOST_IN_FLIGHT = 0.75, 12
_USABLE_SHARE, _CONTEXT_BYTES = 0.95, 3 << 28  # of a device's memory; for each evaluation process
# By default each of several evaluations would keep a thread or a process busy on every core.
_SHARING_CORES = {"OMP_WAIT_POLICY": "passive", "TORCHINDUCTOR_COMPILE_THREADS": "1"}

_log = logging.getLogger("kernelgate")


class Executor(Protocol):
    """Builds and evaluates jobs on one device. After a `MachineError`, `start` restarts it."""

    name: str  # of its device, for messages

    def start(self, in_flight: int = 1) -> DeviceInfo:
        """Gets ready for this many evaluations at once. None may be running."""

    def build(self, job: Job) -> None:
        """Fills the build cache. Several builds may run at once, also during `evaluate`."""

    def evaluate(self, job: Job, key: str, alone: bool = True) -> Attempt:
        """Several may run at once, unless one of them is `alone`."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class DeviceSlot:
    """An executor, with the number of cores that it may use and of its evaluations at once."""

    cores: int
    executor: Executor
    in_flight: int = 1

    @property
    def name(self) -> str:
        return self.executor.name


def usual_in_flight(cores: int, on_gpu: bool) -> int:
    """On a CPU, one candidate may use all cores."""
    return max(1, min(int(cores * _EVALUATIONS_PER_CORE), _MOST_IN_FLIGHT)) if on_gpu else 1


def local_slots(wanted: str, in_flight: int | None = None) -> list[DeviceSlot]:
    cores = job_limit() or len(os.sched_getaffinity(0))
    if choose_device(wanted) == "cpu":
        return [DeviceSlot(cores, LocalExecutor("the CPU", wanted, None), in_flight or 1)]
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else map(str, range(count))
    share = max(1, cores // count)
    in_flight = in_flight or usual_in_flight(share, on_gpu=True)
    return [DeviceSlot(share, LocalExecutor(f"GPU {gpu}", "cuda", gpu), in_flight) for gpu in gpus]


class LocalExecutor:
    """An executor on this machine. If `gpu` is None, it uses the GPU that this process sees."""

    def __init__(self, name: str, device: str, gpu: str | None) -> None:
        self.name, self._device = name, device
        self._folder = tempfile.TemporaryDirectory(prefix="kernelgate-", ignore_cleanup_errors=True)
        self._building = {FAILURES_SETTING: self._folder.name, WRITES_SETTING: GIVE_UP}
        evaluating = self._building | {WRITES_SETTING: WAIT}
        self._arbiter = Arbiter(evaluating | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}))
        self._prepared, self._gpu_lock = WeakSet[EvaluationProcess](), ExitStack()
        self._builders: set[Worker] = set()
        self._closed = self._has_started = False

    def launch(self, in_flight: int, processes: int = 1) -> None:
        """Starts evaluation processes without waiting. They do not use the GPU before `start`."""
        arbiter = self._arbiter
        if in_flight > 1 and self._device == "cuda":
            arbiter.environment |= {k: v for k, v in _SHARING_CORES.items() if k not in os.environ}
        arbiter.start(processes)

    def start(self, in_flight: int = 1) -> DeviceInfo:
        with suppress(OSError):
            lower = os.getpriority(os.PRIO_PROCESS, 0) + _NICER_BY  # Linux limits it to 19
            os.setpriority(os.PRIO_PROCESS, start_server().process.pid, lower)
        arbiter = self._arbiter
        if self._has_started:
            arbiter.end_unused()
        self._has_started = True
        self._gpu_lock.close()
        self.launch(in_flight, processes=in_flight)
        with ExitStack() as held, arbiter.process() as process:
            held.enter_context(hold_gpu(process.call(partial(borrow_gpu, self._device))))
            info = self._prepare(process)
            if in_flight > 1 and info.device == "cuda":
                arbiter.test_gpu = process.call(is_gpu_idle)
                arbiter.only_when_all_wait = not arbiter.test_gpu
                if arbiter.only_when_all_wait:
                    _log.warning("%s seems busy, so timings will wait for all checks", self.name)
            self._gpu_lock = held.pop_all()
        arbiter.memory_bytes = int(info.memory_bytes * _USABLE_SHARE) - in_flight * _CONTEXT_BYTES
        # A builder cannot see the GPU, and the other workers would wait for the driver to ask it.
        for variables in (self._building, arbiter.environment):
            variables[ARCHITECTURE_SETTING] = info.architecture
        return info

    def build(self, job: Job) -> None:
        """Compiles with the GPU hidden. Ignores errors, since `evaluate` will report them."""
        environment = self._building | {"CUDA_VISIBLE_DEVICES": "", "MAX_JOBS": "1"}
        problem = job.entry.problem
        sandbox = sandbox_for(job.options.confinement(True), job.entry.candidate, problem)
        with closing(ProcessWorker(job.options.limits, (), environment, sandbox)) as worker:
            self._builders.add(worker)
            with suppress(VerdictError, InputError, MachineError):
                candidate = candidate_to_build(problem, job.entry.candidate)
                if not self._closed:
                    worker.call("import", Load("candidate", problem, candidate, "cpu", job.dtype))
            self._builders.discard(worker)

    def evaluate(self, job: Job, key: str, alone: bool = True) -> Attempt:
        if job.key() != key:
            cause = "has changed since the batch began, or differs on this machine"
            raise MachineError(f"{job.entry.candidate}, its problem or kernelgate {cause}")
        if alone:
            self._arbiter.end_unused(keep=1)
        with self._arbiter.process() as process:
            if process not in self._prepared:
                self._prepare(process)
            answer = None if alone else partial(self._arbiter.answer, process)
            try:
                made = process.call(partial(attempt, job, self._device), job.options.limits, answer)
            except MachineError as error:
                if alone:
                    raise
                made = Attempt(not_run(MACHINE_FAULT, error), needs_restart=True, shared=True)
            process.take_output()  # discarded, or what references print would fill the disk
            if made.needs_restart:
                self._arbiter.retire(process)
        return made

    def close(self) -> None:
        self._closed = True
        self._arbiter.close()
        for builder in list(self._builders):
            builder.close()
        self._gpu_lock.close()
        self._folder.cleanup()

    def _prepare(self, process: EvaluationProcess) -> DeviceInfo:
        self._prepared.add(process)
        return process.call(partial(prepare_process, self._device))
