"""Takes the figures that explain a time, for the candidate and the reference, after all timing.

No trouble here is a verdict: a figure that cannot be had is null, with the reason.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from kernelgate.environment import Gpu
from kernelgate.figures import Missing, Ratios, UnavailableError
from kernelgate.machine import describe_gpu
from kernelgate.profiling.builder import STAGE, Sheet, Timed
from kernelgate.profiling.energy import measure_energy
from kernelgate.profiling.nsight_run import Counting
from kernelgate.profiling.spills import with_spills
from kernelgate.profiling.summary import summarise
from kernelgate.record import Benchmark
from kernelgate.worker.parent.pool import Crew
from kernelgate.worker.parent.process import Worker
from kernelgate.worker.protocol import Prepare, Release, Repeat, Trace, Weigh

_CONTENDERS = ("candidate", "eager")


class Profiler:
    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._countings: dict[str, Counting] = {}

    def start(self) -> None:
        """Starts Nsight Compute's processes ahead, so that they are ready when the timing ends."""
        if self._crew.device == "cuda" and not self._countings:
            self._countings = {name: Counting(self._crew, name) for name in _CONTENDERS}

    def profile(self, timed: Sequence[Timed]) -> list[Benchmark]:
        sheets = {name: [Sheet(one, name) for one in timed] for name in _CONTENDERS}
        gpu, live = None, {name: [s for s in own if s.time_us] for name, own in sheets.items()}
        for sheet in (s for own in sheets.values() for s in own if not s.time_us):
            sheet.give_up(UnavailableError("it was not timed"))
        try:
            if self._crew.device != "cuda":
                raise UnavailableError("it ran on a CPU")
            self._fill(gpu := describe_gpu(), live)
        except Exception as error:
            for sheet in (sheet for own in live.values() for sheet in own):
                sheet.give_up(error)
        finally:
            self.close()
        return [_finished(own, theirs, gpu) for own, theirs in zip(*sheets.values(), strict=True)]

    def close(self) -> None:
        while self._countings:
            self._countings.popitem()[1].close()

    def _fill(self, gpu: Gpu, sheets: dict[str, list[Sheet]]) -> None:
        """Processes start and end side by side, and measure on the card one at a time."""
        self.start()
        crew, tools = self._crew, self._countings
        for name, own in sheets.items():
            for sheet in own:
                with sheet.taking("energy"):
                    _energy(crew.worker(name), sheet)
        for name, own in sheets.items():
            for sheet in own:
                with sheet.taking("memory", "launches"), closing(crew.spare(name)) as worker:
                    _observe(worker, sheet)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: tools[name].load(sheets[name]), sheets))
            for name, own in sheets.items():
                tools[name].count(own)
            list(pool.map(lambda name: tools[name].report(sheets[name], gpu), sheets))


def _energy(worker: Worker, sheet: Sheet) -> None:
    def repeat(calls: int) -> float:
        return worker.call(STAGE, Repeat(sheet.direction, calls)).elapsed_s

    if (card := sheet.timed.benchmark.card) and card.other_processes:
        raise UnavailableError("other processes draw on the card's power", "Use an idle card.")
    worker.call(STAGE, Prepare(sheet.timed.trial))
    try:
        sheet.put(energy=measure_energy(repeat, sheet.time_us))
    finally:
        if worker.alive:
            worker.call(STAGE, Release())


def _observe(worker: Worker, sheet: Sheet) -> None:
    """In a new process: CUPTI takes one subscriber, and earlier cases leave memory behind."""
    weighed = worker.call(STAGE, Weigh(sheet.timed.trial, sheet.direction))
    sheet.put(memory=weighed.memory)
    sheet.lack(weighed.missing)
    if (launches := worker.call(STAGE, Trace(sheet.direction)).launches) is None:
        raise UnavailableError("the profiler sees no launch here", "Check that CUPTI is permitted.")
    sheet.put(launches=(launches := with_spills(launches, worker.builds)))
    if any(kernel.spill_bytes is None for kernel in launches.kernels):
        reason = "they are known only for kernels that kernelgate built"
        sheet.lack([Missing(figure="launches.kernels.spill_bytes", reason=reason)])


def _finished(own: Sheet, theirs: Sheet, gpu: Gpu | None) -> Benchmark:
    def ratio(figure: str, field: str) -> float | None:
        a, b = (getattr(getattr(s.profile, figure), field, None) for s in (theirs, own))
        return a / b if a is not None and b else None

    ratios = Ratios(
        memory=ratio("memory", "peak_bytes"),
        fusion=ratio("launches", "count"),
        energy=ratio("energy", "per_call_j"),
    )
    summary = summarise(own.profile, own.time_us, gpu.sm_count if gpu else None)
    added = {"profiles": (own.profile, theirs.profile), "ratios": ratios, "summary": summary}
    return own.timed.benchmark.model_copy(update=added)
