"""Takes the figures that explain a time, for the candidate and the reference, after all timing.

No trouble here is a verdict: a figure that cannot be had is null, with the reason.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelgate.errors import MachineError
from kernelgate.figures import Missing, Profile, Ratios, UnavailableError
from kernelgate.flow.crew import Crew
from kernelgate.machine import Gpu, describe_gpu
from kernelgate.measure import counters, nsight, roofline
from kernelgate.measure.energy import measure_energy
from kernelgate.measure.spills import with_spills
from kernelgate.measure.summary import summarise
from kernelgate.record import Benchmark, Contender, VerdictError
from kernelgate.spec.problem import Trial
from kernelgate.spec.pyfile import describe
from kernelgate.spec.work import WorkCounts
from kernelgate.worker.process import Worker
from kernelgate.worker.protocol import Count, Prepare, Release, Repeat, Trace, Weigh

_STAGE = "profile"
_CONTENDERS = ("candidate", "eager")
_COUNTED = ("speed_of_light", "occupancy", "hit_rates", "stalls")
_FIGURES = ("memory", "launches", "energy", "roofline", *_COUNTED)
_MOST_LAUNCHES = 200  # Nsight Compute replays each some twenty times
_REPORT_LIMIT_S = 120


@dataclass(frozen=True)
class Timed:
    benchmark: Benchmark
    trial: Trial
    work: WorkCounts


class _Sheet:
    """One contender's profile of one benchmark, as it fills."""

    def __init__(self, timed: Timed, contender: Contender) -> None:
        self.timed, self.direction = timed, timed.benchmark.direction
        self.profile = Profile(contender=contender)
        # A spec counts the work of a forward pass.
        self.work = timed.work if self.direction == "forward" else WorkCounts()
        timing = timed.benchmark.timing(contender)
        self.time_us = (timing and timing.median_us) or 0.0

    def put(self, **figures: object) -> None:
        self.profile = self.profile.model_copy(update=figures)

    def lack(self, missing: Sequence[Missing]) -> None:
        self.put(missing=(*self.profile.missing, *missing))

    @contextmanager
    def taking(self, *figures: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.give_up(error, figures)

    def give_up(self, error: Exception, figures: Sequence[str] = _FIGURES) -> None:
        """On those of the figures that have neither a value nor a reason yet."""
        if not isinstance(error, UnavailableError):
            told = isinstance(error, VerdictError | MachineError)
            error = UnavailableError(str(error) if told else describe(error))
        explained = {one.figure for one in self.profile.missing}
        left = (f for f in figures if getattr(self.profile, f) is None and f not in explained)
        self.lack(error.of(*left))


def profile_all(crew: Crew, timed: Sequence[Timed]) -> list[Benchmark]:
    sheets = {name: [_Sheet(one, name) for one in timed] for name in _CONTENDERS}
    gpu, live = None, {name: [s for s in own if s.time_us] for name, own in sheets.items()}
    for sheet in (s for own in sheets.values() for s in own if not s.time_us):
        sheet.give_up(UnavailableError("it was not timed"))
    try:
        if crew.device != "cuda":
            raise UnavailableError("it ran on a CPU")
        _fill(crew, gpu := describe_gpu(), live)
    except Exception as error:
        for sheet in (sheet for own in live.values() for sheet in own):
            sheet.give_up(error)
    return [_finished(own, theirs, gpu) for own, theirs in zip(*sheets.values(), strict=True)]


def _fill(crew: Crew, gpu: Gpu, sheets: dict[str, list[_Sheet]]) -> None:
    """Processes start side by side, and use the card one at a time."""
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder, ThreadPoolExecutor() as pool:
        tools = [
            _Nsight(crew, name, own, Path(folder, name)) for name, own in sheets.items() if own
        ]
        for name, own in sheets.items():
            for sheet in own:
                with sheet.taking("energy"):
                    _energy(crew.worker(name), sheet)
        for name, own in sheets.items():
            for sheet in own:
                with sheet.taking("memory", "launches"), closing(crew.spare(name)) as worker:
                    _observe(worker, sheet)
        list(pool.map(_Nsight.load, tools))
        for tool in tools:
            tool.count()
        list(pool.map(partial(_Nsight.report, gpu=gpu), tools))


def _energy(worker: Worker, sheet: _Sheet) -> None:
    def repeat(calls: int) -> float:
        return worker.call(_STAGE, Repeat(sheet.direction, calls)).elapsed_s

    if (card := sheet.timed.benchmark.card) and card.other_processes:
        raise UnavailableError("other processes draw on the card's power", "Use an idle card.")
    worker.call(_STAGE, Prepare(sheet.timed.trial))
    try:
        sheet.put(energy=measure_energy(repeat, sheet.time_us))
    finally:
        if worker.alive:
            worker.call(_STAGE, Release())


def _observe(worker: Worker, sheet: _Sheet) -> None:
    """In a new process: CUPTI takes one subscriber, and earlier cases leave memory behind."""
    weighed = worker.call(_STAGE, Weigh(sheet.timed.trial, sheet.direction))
    sheet.put(memory=weighed.memory)
    sheet.lack(weighed.missing)
    if (launches := worker.call(_STAGE, Trace(sheet.direction)).launches) is None:
        raise UnavailableError("the profiler sees no launch here", "Check that CUPTI is permitted.")
    sheet.put(launches=(launches := with_spills(launches, worker.builds)))
    if any(kernel.spill_bytes is None for kernel in launches.kernels):
        reason = "they are known only for kernels that kernelgate built"
        sheet.lack([Missing(figure="launches.kernels.spill_bytes", reason=reason)])


class _Nsight:
    """One process under Nsight Compute, for all of a contender's benchmarks."""

    def __init__(self, crew: Crew, name: Contender, sheets: list[_Sheet], log: Path) -> None:
        self._sheets, self._log = sheets, log
        self._trouble: Exception | None = None
        self._worker: Worker | None = None
        self._load: Callable[[], Worker] | None = None
        with self._trying():
            self._load = crew.start_spare(name, nsight.command(log), nsight.ENVIRONMENT)

    def load(self) -> None:
        with self._trying():
            self._worker = self._load() if self._load else None

    def count(self) -> None:
        with self._trying():
            for label, sheet in enumerate(self._sheets):
                if self._worker and not _too_many(sheet):
                    self._worker.call(_STAGE, Prepare(sheet.timed.trial))
                    self._worker.call(_STAGE, Count(sheet.direction, label))
                    self._worker.call(_STAGE, Release())

    def report(self, gpu: Gpu) -> None:
        found = {}
        if self._worker:
            self._worker.close(patience_s=_REPORT_LIMIT_S)
        with self._trying():  # the tool's own words say more than its worker's end does
            if self._log.exists():
                found = nsight.read_report(self._log.read_text(errors="replace"))
        for label, sheet in enumerate(self._sheets):
            self._enter(sheet, found.get(label, []), gpu)

    def _enter(self, sheet: _Sheet, rows: list[nsight.Row], gpu: Gpu) -> None:
        traced, complete, dtype = sheet.profile.launches, False, sheet.timed.benchmark.dtype
        with sheet.taking(*_COUNTED):
            if trouble := _too_many(sheet) or (not rows and self._trouble):
                raise trouble
            counted = [nsight.counters_of(row) for row in rows]
            if traced and traced.count != len(counted):
                seen = f"Nsight Compute saw {len(counted)} of the call's {traced.count} launches"
                raise UnavailableError(seen)
            complete = bool(traced or counted)
            if not counted:
                raise UnavailableError("it launches no kernel" if traced else "no launch was seen")
            sheet.put(**{figure: getattr(counters, figure)(counted) for figure in _COUNTED})
        with sheet.taking("roofline"):
            if complete:
                copies = traced.copies if traced else ()
                sheet.put(
                    roofline=roofline.from_counters(gpu, sheet.time_us, dtype, counted, copies)
                )
                return
            work, moved = sheet.work, sheet.timed.benchmark.moved_bytes or 0
            sheet.put(roofline=roofline.from_counts(gpu, sheet.time_us, dtype, work, moved))
            if work.operations is None:
                lacking = UnavailableError("there are no counters", "Give the spec its `work`.")
                sheet.lack(lacking.of("roofline.operations"))

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._trouble = error


def _too_many(sheet: _Sheet) -> UnavailableError | None:
    if (launches := sheet.profile.launches) and launches.count > _MOST_LAUNCHES:
        return UnavailableError(f"it has more than {_MOST_LAUNCHES} launches to replay")
    return None


def _finished(own: _Sheet, theirs: _Sheet, gpu: Gpu | None) -> Benchmark:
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
