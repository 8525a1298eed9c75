"""Manages the workers of one candidate and its baselines."""

import logging
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernelgate.build.built import Build
from kernelgate.coverage import Watched
from kernelgate.environment import Device
from kernelgate.errors import MachineError
from kernelgate.limits import Limits
from kernelgate.machine import is_gpu_nearly_empty
from kernelgate.precision import TF32
from kernelgate.problem.definition import Problem
from kernelgate.problem.mutants import Mutation
from kernelgate.problem.symbol import Candidate, with_file
from kernelgate.record import Contender, Finding, Loading, warn
from kernelgate.settings import Settings
from kernelgate.worker.child.autotuning import is_tuning_off
from kernelgate.worker.interface import Worker
from kernelgate.worker.launch import INDUCTOR_CACHE
from kernelgate.worker.local import LocalWorker
from kernelgate.worker.parent import reference_worker
from kernelgate.worker.parent.build_command import build_once
from kernelgate.worker.parent.process import ProcessWorker
from kernelgate.worker.parent.sandbox import sandbox_for
from kernelgate.worker.protocol import EARLY_CUDA, Load, SetLoading
from kernelgate.worker.revision_imports import RevisionImports

_log = logging.getLogger("kernelgate")


class WorkerPool:
    """Starts each worker when it is first needed, and replaces one that has ended."""

    def __init__(
        self,
        problem: Problem,
        candidate: Candidate | Mutation,
        settings: Settings,
        imports: RevisionImports | None = None,
    ) -> None:
        self.problem, self._limits = problem, settings.limits
        self.settings, self._package_builds = settings, tuple[Build, ...]()
        self.device: Device = "cpu" if problem.device == "cpu" else settings.device
        self._baseline = Load(
            "eager", problem.path.absolute(), None, self.device, settings.dtype, cross_checked=True
        )
        self._workers: dict[Contender, Worker] = {}
        self._loaded: set[Worker] = set()
        self._unloadable: dict[Contender, MachineError] = {}
        self._candidates: list[Worker] = []
        self._extra_workers: list[Worker] = []  # of baselines
        self.loading: Loading = "in_place"  # of the candidate, in each of its workers
        self._candidate = replace(
            self._baseline, contender="candidate", tamper_checked=not settings.in_process
        )
        self._sandbox = None
        if isinstance(candidate, Mutation):
            self.take(candidate)
        else:
            if not settings.in_process:
                self._sandbox = sandbox_for(settings.confinement, candidate, problem)
            self._candidate = replace(
                self._candidate,
                candidate=candidate.absolute(),
                imports=imports,
                setup=problem.setup and problem.setup.absolute(),
                own_candidate=bool(problem.candidate and _same(problem.candidate, candidate)),
            )

    @property
    def builds(self) -> tuple[Build, ...]:
        """The candidate's builds, without duplicates, each as it was first reported."""
        builds = [*self._package_builds, *(b for worker in self._candidates for b in worker.builds)]
        return tuple({build.key: build for build in reversed(builds)}.values())[::-1]

    @property
    def watched(self) -> list[Watched]:
        """What each of the candidate's workers saw of its kernels."""
        return [worker.watched for worker in self._candidates]

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """Warnings about settings that affect how the candidate was checked and timed."""
        message = (
            "it turns on TF32 or bfloat16 for float32 arithmetic. It was checked and timed that "
            "way, and the reference and the baselines ran in full float32"
        )
        found = [warn(TF32, message)] if any(w.used_tf32 for w in self._candidates) else []
        if self._candidates and is_tuning_off():
            said = "KERNELGATE_AUTOTUNE is 0, so a Triton kernel ran only its first configuration"
            found.append(warn("untuned", said))
        return tuple(found)

    @property
    def compile_errors(self) -> list[str]:
        return [error for worker in self._candidates for error in worker.compile_errors]

    @property
    def has_tuned(self) -> bool:
        return any(worker.has_tuned for worker in (*self._candidates, *self._workers.values()))

    def forget_tuning(self) -> None:
        """Deletes the choices that torch.compile has saved for a confined candidate."""
        if self._sandbox and self._sandbox.cache:
            shutil.rmtree(self._sandbox.cache / INDUCTOR_CACHE.lower(), ignore_errors=True)

    def build_package(self) -> None:
        """Runs the spec's build command, unless it has already been run in this run."""
        if self.problem.build:
            self._package_builds = build_once(self.problem.build, self.settings)

    def take(self, mutation: Mutation) -> None:
        """Makes this mutant of the reference the candidate. The same worker will load it."""
        self._candidate = replace(self._candidate, mutation=mutation)
        self._loaded -= set(self._candidates)

    def set_loading(self, loading: Loading) -> None:
        """Chooses how the candidate gets its weights, here and in each worker that loads later."""
        self.loading, worker = loading, self._workers.get("candidate")
        if worker and worker.alive and worker in self._loaded:
            worker.call("import", SetLoading(loading))

    def start(self, contender: Contender) -> None:
        if contender in self._unloadable or (
            contender in self._workers and self._workers[contender].alive
        ):
            return
        settings, limits, own = self.settings, self._limits, contender == "candidate"
        worker: Worker
        # A problem file's reference always gets a process, since guessed inputs may crash it.
        if settings.in_process and (own or not self.problem.is_problem_file):
            worker = LocalWorker(self.problem, debug=own and settings.debug)
        elif own:
            worker = ProcessWorker(limits, sandbox=self._sandbox)
        else:  # a baseline may compile inside its first call
            limits = Limits(max(limits.call_s, limits.build_s), limits.build_s)
            kept = reference_worker.take() if contender == "eager" else None
            early = {EARLY_CUDA: "1"} if (contender, self.device) == ("eager", "cuda") else None
            worker = kept or ProcessWorker(limits, environment=early)
        self._workers[contender] = worker
        self._candidates += [worker] if own else []

    def worker(self, contender: Contender) -> Worker:
        """Returns the contender's worker with its model loaded, starting a new one if needed."""
        if contender in self._unloadable:
            raise self._unloadable[contender]
        if self._sandbox:  # a confined worker gets its paths when it starts
            self.build_package()
        self.start(contender)
        if (worker := self._workers[contender]) not in self._loaded:
            if contender == "candidate" and len(self._candidates) == 1:
                _log.info("%s: building the candidate", self.problem.name)
            try:
                self._load(worker, self._request(contender))
            except MachineError as error:
                if contender in self.problem.rivals:  # so that later cases do not try it again
                    self._unloadable[contender] = error
                raise
            self._loaded.add(worker)
        return worker

    def latest(self, contender: Contender) -> Worker:
        """Returns the worker that was last started for the contender, whatever its state."""
        return self._workers[contender]

    def extra_worker(self, contender: Contender = "candidate") -> Worker:
        """Starts an additional worker, and returns it with the contender's model loaded."""
        return self.start_extra_worker(contender)()

    def start_extra_worker(
        self,
        contender: Contender,
        wrapper: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        tamper_checked: bool = True,
    ) -> Callable[[], Worker]:
        """Starts an additional worker without waiting. The returned function loads its model."""
        own = contender == "candidate"
        worker = ProcessWorker(self._limits, wrapper, environment, self._sandbox if own else None)
        (self._candidates if own else self._extra_workers).append(worker)

        def load() -> Worker:
            self._load(worker, replace(self._request(contender), tamper_checked=tamper_checked))
            return worker

        return load

    def dismiss(self) -> None:
        """Ends all workers except the extra ones.

        It waits for them to exit, unless the GPU has enough free memory for the extra ones.
        """
        self._keep_reference_worker()
        if self.device == "cuda" and self._workers and is_gpu_nearly_empty():
            _kill_all(self._workers.values())
        else:
            _close_all(self._workers.values())

    def close(self) -> None:
        self._keep_reference_worker()
        _close_all([*self._workers.values(), *self._candidates, *self._extra_workers])

    def _keep_reference_worker(self) -> None:
        if (worker := self._workers.get("eager")) and reference_worker.keep(worker):
            del self._workers["eager"]

    def _load(self, worker: Worker, request: Load) -> None:
        worker.call("import", request)
        if request.candidate and self.loading != "in_place":
            worker.call("import", SetLoading(self.loading))

    def _request(self, contender: Contender) -> Load:
        if not self._candidate.mutation:  # a mutant may not need the package
            self.build_package()
        own = contender == "candidate"
        return self._candidate if own else replace(self._baseline, contender=contender)


def _same(one: Candidate, other: Candidate) -> bool:
    return one is other or with_file(one, Path.resolve) == with_file(other, Path.resolve)


def _kill_all(workers: Collection[Worker]) -> None:
    for worker in workers:
        worker.kill()


def _close_all(workers: Collection[Worker]) -> None:
    _kill_all(workers)
    for worker in workers:
        worker.close()
