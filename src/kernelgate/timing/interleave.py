"""Times the contenders (the candidate and its baselines) in turns, and collects their samples."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.errors import MachineError
from kernelgate.problem.definition import Case, Trial
from kernelgate.problem.work import WorkCounts
from kernelgate.record import Benchmark, Contender, Direction, Timing, VerdictError
from kernelgate.timing.gpu_state import GpuMonitor
from kernelgate.timing.sharing import exclusive, is_shared
from kernelgate.timing.speedup import speedup
from kernelgate.timing.stopping import StoppingRule
from kernelgate.worker.interface import Worker
from kernelgate.worker.protocol import (
    Prepare,
    Release,
    Rewarm,
    Sample,
    SaveTimedCalls,
    TimedCall,
    Warm,
)

STAGE = "measure"
# So that a candidate that stops working after some calls does so on a slow machine too.
FRESH_SAMPLES = 64

# Every run times the same input values, so that the history can compare runs.
_DATA_SEED = 0
_COPY_SAMPLES = 20
# A matrix may have thousands of cases, and each may have thousands of samples.
_MOST_SAMPLES_IN_A_MATRIX = 51


@dataclass(frozen=True)
class FreshInputs:
    """Requests new input values for each timed call, and collects the candidate's outputs."""

    first: Trial
    scaled: tuple[str, ...]
    file: Path  # gets the outputs of `calls`
    calls: list[TimedCall] = field(default_factory=list)


def timed_data(case: Case, fresh: FreshInputs | None) -> Trial:
    return fresh.first if fresh else Trial(case.name, 0, _DATA_SEED)


def measure_case(
    case: Case,
    direction: Direction,
    workers: Mapping[Contender, Callable[[], Worker]],
    rule: StoppingRule,
    monitor: GpuMonitor,
    fresh: FreshInputs | None = None,
) -> Benchmark:
    """Times one case in one direction.

    A baseline that fails is dropped, and its reason is recorded. If the candidate fails, the error
    is raised.
    """
    trial = timed_data(case, fresh)
    running: dict[Contender, Worker] = {}
    reasons: dict[Contender, str] = {}

    @contextmanager
    def dropping_on_error(contender: Contender) -> Iterator[None]:
        try:
            yield
        except (VerdictError, MachineError) as error:
            if contender == "candidate":
                raise
            reasons[contender] = str(error)
            running.pop(contender, None)

    warmed = {}
    for contender, start in workers.items():
        with dropping_on_error(contender):
            running[contender] = worker = start()
            worker.call(STAGE, Prepare(trial))
            warmed[contender] = worker.call(
                STAGE, Warm("fresh", fresh.scaled) if fresh else Warm(direction)
            )

    samples: dict[Contender, list[float]] = {contender: [] for contender in running}
    by_turn: dict[Contender, list[list[float]]] = {contender: [] for contender in running}
    host_us = {contender: reply.host_us for contender, reply in warmed.items()}

    def take_turn(contender: Contender, is_first: bool) -> None:
        own, worker = contender == "candidate", running[contender]
        others_wait = running["candidate"].paused() if fresh and not own else nullcontext()
        with dropping_on_error(contender), others_wait:
            if is_first and is_shared():
                host_us[contender] = worker.call(STAGE, Rewarm()).host_us
            reply = worker.call(STAGE, Sample(rule.turn_size(samples[contender])))
            samples[contender] += reply.samples_us
            by_turn[contender].append(reply.samples_us)

    with exclusive():
        monitor.poll()
        began, turns = time.monotonic(), 0
        while not rule.done(turns, time.monotonic() - began, [samples[c] for c in running]):
            # The order rotates, so that no contender always runs first.
            order = list(running)
            for contender in order[turns % len(order) :] + order[: turns % len(order)]:
                take_turn(contender, is_first=not turns)
            turns += 1
            monitor.poll()
        state = monitor.fields()
    if fresh:
        fresh.calls.extend(running["candidate"].call(STAGE, SaveTimedCalls(fresh.file)).calls)
    for contender, worker in list(running.items()):
        with dropping_on_error(contender):
            worker.call(STAGE, Release())

    most = _MOST_SAMPLES_IN_A_MATRIX if case.matrix else None
    work = case.work if direction == "forward" else WorkCounts()
    timings = [
        Timing(contender=contender, reason=reasons[contender])
        if contender in reasons
        else _timing(contender, samples[contender], host_us[contender], rule, most)
        for contender in workers
    ]
    return Benchmark(
        case=case.name,
        direction=direction,
        sizes=case.sizes,
        matrix=case.matrix,
        work_bytes=work.bytes,
        work_operations=work.operations,
        dtype=warmed["candidate"].dtype,
        moved_bytes=warmed["candidate"].moved_bytes,
        written_bytes=warmed["candidate"].written_bytes,
        timings=tuple(timings),
        speedups=tuple(
            speedup(name, by_turn[name], by_turn["candidate"])
            for name in workers
            if name not in ("candidate", *reasons)
        ),
    ).model_copy(update=state)


def _timing(
    contender: Contender,
    samples_us: list[float],
    host_us: float,
    rule: StoppingRule,
    most: int | None,
) -> Timing:
    """Summarises the samples. More than `most` are stored as that many evenly spaced quantiles."""
    kept_us = samples_us
    if most and len(samples_us) > most:
        kept_us = statistics.quantiles(samples_us, n=2 * most, method="inclusive")[::2]
    return Timing(
        contender=contender,
        median_us=statistics.median(samples_us),
        mean_us=statistics.fmean(samples_us),
        std_us=statistics.stdev(samples_us),
        min_us=min(samples_us),
        count=len(samples_us),
        host_us=host_us,
        samples_us=tuple(round(sample, 3) for sample in kept_us),
        settled=rule.settled(samples_us),
    )


def measure_copy_rate(worker: Worker) -> float:
    """Returns the GB/s (read plus written) of a large copy, timed in the same way as a kernel."""
    moved_bytes = worker.call(STAGE, Warm("copy")).moved_bytes
    with exclusive():
        samples_us = worker.call(STAGE, Sample(_COPY_SAMPLES)).samples_us
    worker.call(STAGE, Release())
    return moved_bytes / statistics.median(samples_us) / 1e3
