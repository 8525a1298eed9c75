"""Profiles the candidate and the reference, after all timing is done.

A failure here never changes the verdict. A figure that cannot be collected is null, and the reason
is recorded.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from kernelgate.environment import Gpu
from kernelgate.figures import Missing, Ratios, UnavailableError
from kernelgate.machine import describe_gpu
from kernelgate.profiling.builder import STAGE, ProfileBuilder, Timed
from kernelgate.profiling.energy import measure_energy
from kernelgate.profiling.nsight_run import NsightRun
from kernelgate.profiling.spills import with_spills
from kernelgate.profiling.summary import summarise
from kernelgate.record import Benchmark
from kernelgate.worker.interface import Worker
from kernelgate.worker.pool import WorkerPool
from kernelgate.worker.protocol import MeasureMemory, Prepare, Release, Repeat, Trace

_CONTENDERS = ("candidate", "eager")


class Profiler:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._nsight_runs: dict[str, NsightRun] = {}

    def start(self) -> None:
        """Starts Nsight Compute's processes early, so that they are ready when the timing ends."""
        if self._pool.device == "cuda" and not self._nsight_runs:
            self._nsight_runs = {name: NsightRun(self._pool, name) for name in _CONTENDERS}

    def profile(self, timed: Sequence[Timed]) -> list[Benchmark]:
        builders = {name: [ProfileBuilder(one, name) for one in timed] for name in _CONTENDERS}
        gpu, live = None, {name: [b for b in own if b.time_us] for name, own in builders.items()}
        for builder in (b for own in builders.values() for b in own if not b.time_us):
            builder.mark_failed(UnavailableError("it was not timed"))
        try:
            if self._pool.device != "cuda":
                raise UnavailableError("it ran on a CPU")
            self._fill(gpu := describe_gpu(), live)
        except Exception as error:
            for builder in (builder for own in live.values() for builder in own):
                builder.mark_failed(error)
        finally:
            self.close()
        return [_finished(own, theirs, gpu) for own, theirs in zip(*builders.values(), strict=True)]

    def close(self) -> None:
        while self._nsight_runs:
            self._nsight_runs.popitem()[1].close()

    def _fill(self, gpu: Gpu, builders: dict[str, list[ProfileBuilder]]) -> None:
        """Collects all figures. Workers load and exit in parallel, but measure one at a time."""
        self.start()
        pool, runs = self._pool, self._nsight_runs
        for name, own in builders.items():
            for builder in own:
                with builder.collecting("energy"):
                    _energy(pool.worker(name), builder)
        for name, own in builders.items():
            for builder in own:
                with (
                    builder.collecting("memory", "launches"),
                    closing(pool.extra_worker(name)) as worker,
                ):
                    measure_memory_and_launches(worker, builder)
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda name: runs[name].load(builders[name]), builders))
            for name, own in builders.items():
                runs[name].count(own)
            list(threads.map(lambda name: runs[name].report(builders[name], gpu), builders))


def _energy(worker: Worker, builder: ProfileBuilder) -> None:
    def repeat(calls: int) -> float:
        return worker.call(STAGE, Repeat(builder.direction, calls)).elapsed_s

    if (state := builder.timed.benchmark.card) and state.other_processes:
        raise UnavailableError("other processes are using the GPU", "Use an idle GPU.")
    worker.call(STAGE, Prepare(builder.timed.trial))
    try:
        builder.put(energy=measure_energy(repeat, builder.time_us))
    finally:
        if worker.alive:
            worker.call(STAGE, Release())


def measure_memory_and_launches(worker: Worker, builder: ProfileBuilder) -> None:
    """Measures peak memory and traces the launches.

    `worker` must be new: CUPTI allows only one subscriber, and earlier cases leave memory
    allocated.
    """
    measured = worker.call(STAGE, MeasureMemory(builder.timed.trial, builder.direction))
    builder.put(memory=measured.memory)
    builder.mark_missing(measured.missing)
    if (launches := worker.call(STAGE, Trace(builder.direction)).launches) is None:
        raise UnavailableError("the profiler sees no launch here", "Check that CUPTI is permitted.")
    builder.put(launches=(launches := with_spills(launches, worker.builds)))
    if any(kernel.spill_bytes is None for kernel in launches.kernels):
        reason = "they are known only for kernels that kernelgate built"
        builder.mark_missing([Missing(figure="launches.kernels.spill_bytes", reason=reason)])


def _finished(own: ProfileBuilder, theirs: ProfileBuilder, gpu: Gpu | None) -> Benchmark:
    def ratio(figure: str, field: str) -> float | None:
        a, b = (getattr(getattr(side.profile, figure), field, None) for side in (theirs, own))
        return a / b if a is not None and b else None

    ratios = Ratios(
        memory=ratio("memory", "peak_bytes"),
        fusion=ratio("launches", "count"),
        energy=ratio("energy", "per_call_j"),
    )
    summary = summarise(own.profile, own.time_us, gpu.sm_count if gpu else None)
    added = {"profiles": (own.profile, theirs.profile), "ratios": ratios, "summary": summary}
    return own.timed.benchmark.model_copy(update=added)
