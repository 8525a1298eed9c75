"""Checks kernelgate's measurements against known answers, and checks that they repeat.

Run `python -m benchmarks.calibrate [spin] [energy] [agreement]` on an idle GPU.
"""

import multiprocessing
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from benchmarks.spin import load_spin
from kernelgate.precision import pin_float32
from kernelgate.problem.definition import Problem
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.pyfile import import_file
from kernelgate.profiling.energy import measure_energy
from kernelgate.record import Benchmark
from kernelgate.settings import make_settings
from kernelgate.spec.suite import find_spec, load_problem
from kernelgate.timing.gpu_state import GpuMonitor
from kernelgate.timing.interleave import measure_case, timed_data
from kernelgate.timing.stopping import StoppingRule
from kernelgate.worker.child.clocks import CudaClock
from kernelgate.worker.child.work import Work, forward_work
from kernelgate.worker.interface import Worker
from kernelgate.worker.pool import WorkerPool
from kernelgate.worker.protocol import Prepare, Repeat

_SIDES = ("candidate", "eager")
_SPINS_US = (10, 100, 1000)
# The first is limited by the CPU, not the GPU, which makes its energy hard to measure.
_ENERGY_CASES = (("dirichlet_multinomial", "small"), ("log_softmax", "bf16_wide"))
_AGREEMENT_CASES = (("log_softmax", "bf16_wide"), ("matmul", "bf16_cube4096"))
_ENERGY_REPEATS, _PROCESSES = 5, 10


def spin() -> None:
    kernel, clock = load_spin(), CudaClock()

    def median_us(duration_us: int) -> float:
        work = Work(lambda: partial(kernel, duration_us * 1000), 0)
        clock.warm(work)
        return statistics.median(clock.sample(work, 200))

    print(f"an empty kernel: {(empty_us := median_us(0)):.2f} µs")
    for duration_us in _SPINS_US:
        print(f"a spin of {duration_us} µs: {median_us(duration_us) - empty_us:.2f} µs more")


def energy() -> None:
    for spec, case in _ENERGY_CASES:
        problem = load_problem(find_spec(spec))
        with closing(_pool(problem)) as pool:
            for timing in _measure(problem, case, pool).timings:
                worker = pool.worker(timing.contender)
                worker.call("energy", Prepare(timed_data(problem.cases[case], None)))
                once = partial(measure_energy, partial(_repeat, worker), timing.median_us or 0)
                found = [once().per_call_j * 1e3 for _ in range(_ENERGY_REPEATS)]
                print(f"{spec} {case}, {timing.contender}, mJ: {_spread(found)}")


def agreement() -> None:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["kernelgate.worker.pool", "triton.testing"])
    for spec, case in _AGREEMENT_CASES:
        problem, ours = load_problem(find_spec(spec)), []
        for _ in range(_PROCESSES):
            with closing(_pool(problem)) as pool:
                ours.append(_measure(problem, case, pool).speedups[0].ratio)
        print(f"{spec} {case}, speed-up by kernelgate: {_spread(ours)}")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            theirs = [pool.submit(_by_do_bench, spec, case).result() for _ in range(_PROCESSES)]
        print(f"{spec} {case}, speed-up by do_bench: {_spread(theirs)}")


def _by_do_bench(spec: str, case: str) -> float:
    from triton.testing import do_bench

    pin_float32()
    problem, times = load_problem(find_spec(spec)), []
    assert isinstance(problem.candidate, Path)
    for model in (import_file(problem.candidate).ModelNew, problem.reference):
        runner = ModelRunner(model)
        runner.prepare(problem.draw(timed_data(problem.cases[case], None), "cuda"))
        times.append(do_bench(forward_work(runner).setup(), return_mode="median"))
    return float(times[1] / times[0])


def _pool(problem: Problem) -> WorkerPool:
    assert problem.candidate is not None
    return WorkerPool(problem, problem.candidate, make_settings("cuda", 0, None, None))


def _measure(problem: Problem, case: str, pool: WorkerPool) -> Benchmark:
    workers = {side: partial(pool.worker, side) for side in _SIDES}
    return measure_case(problem.cases[case], "forward", workers, StoppingRule(), GpuMonitor("cuda"))


def _repeat(worker: Worker, calls: int) -> float:
    return worker.call("energy", Repeat("forward", calls)).elapsed_s


def _spread(values: Sequence[float]) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{low:.4f} to {high:.4f}, a spread of {(high - low) / middle:.2%}"


_PARTS: dict[str, Callable[[], None]] = {"spin": spin, "energy": energy, "agreement": agreement}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - _PARTS.keys():
        sys.exit(f"unknown part {unknown.pop()!r}; choose from {', '.join(_PARTS)}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in sys.argv[1:] or _PARTS:
        _PARTS[name]()
