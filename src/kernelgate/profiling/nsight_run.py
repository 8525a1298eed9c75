"""One process under Nsight Compute, which counts all of a contender's benchmarks."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernelgate.environment import Gpu
from kernelgate.figures import UnavailableError
from kernelgate.profiling import counters, nsight, roofline
from kernelgate.profiling.builder import COUNTED, STAGE, Sheet
from kernelgate.record import Contender
from kernelgate.worker.parent.pool import Crew
from kernelgate.worker.parent.process import Worker
from kernelgate.worker.protocol import Count, Prepare, Release, Repeat

_MOST_LAUNCHES = 200  # Nsight Compute replays each some twenty times
_REPORT_LIMIT_S = 120


class Counting:
    """Its Python takes seconds to start, and leaves the card alone until `load`."""

    def __init__(self, crew: Crew, name: Contender) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kernelgate-")
        self._log = Path(self._folder.name, "log")
        self._trouble: Exception | None = None
        self._worker: Worker | None = None
        self._load: Callable[[], Worker] | None = None
        with self._trying():
            self._load = crew.start_spare(name, nsight.command(self._log), nsight.ENVIRONMENT)

    def load(self, sheets: Sequence[Sheet]) -> None:
        """Makes a first call, which loads its kernels and may share the card with others."""
        with self._trying():
            if self._load and sheets:
                self._worker = self._load()
                self._worker.call(STAGE, Prepare(sheets[0].timed.trial))
                self._worker.call(STAGE, Repeat(sheets[0].direction, 1))
                self._worker.call(STAGE, Release())

    def count(self, sheets: Sequence[Sheet]) -> None:
        with self._trying():
            for label, sheet in enumerate(sheets):
                if self._worker and not self._trouble and not _too_many(sheet):
                    self._worker.call(STAGE, Prepare(sheet.timed.trial))
                    self._worker.call(STAGE, Count(sheet.direction, label))
                    self._worker.call(STAGE, Release())

    def report(self, sheets: Sequence[Sheet], gpu: Gpu) -> None:
        found = {}
        if self._worker:
            self._worker.close(patience_s=_REPORT_LIMIT_S)
        with self._trying():  # the tool's own words say more than its worker's end does
            if self._log.exists():
                found = nsight.read_report(self._log.read_text(errors="replace"))
        for label, sheet in enumerate(sheets):
            self._enter(sheet, found.get(label, []), gpu)

    def close(self) -> None:
        self._folder.cleanup()

    def _enter(self, sheet: Sheet, rows: list[nsight.Row], gpu: Gpu) -> None:
        traced, complete, dtype = sheet.profile.launches, False, sheet.timed.benchmark.dtype
        with sheet.taking(*COUNTED):
            if trouble := _too_many(sheet) or (not rows and self._trouble):
                raise trouble
            counted = [nsight.counters_of(row) for row in rows]
            if traced and traced.count != len(counted):
                seen = f"Nsight Compute saw {len(counted)} of the call's {traced.count} launches"
                raise UnavailableError(seen)
            complete = bool(traced or counted)
            if not counted:
                raise UnavailableError("it launches no kernel" if traced else "no launch was seen")
            sheet.put(**{figure: getattr(counters, figure)(counted) for figure in COUNTED})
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


def _too_many(sheet: Sheet) -> UnavailableError | None:
    if (launches := sheet.profile.launches) and launches.count > _MOST_LAUNCHES:
        return UnavailableError(f"it has more than {_MOST_LAUNCHES} launches to replay")
    return None
