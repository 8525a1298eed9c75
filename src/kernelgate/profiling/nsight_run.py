"""Collects the counters of all of a contender's benchmarks in one Nsight Compute process."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernelgate.environment import Gpu
from kernelgate.figures import UnavailableError
from kernelgate.profiling import counters, nsight, roofline
from kernelgate.profiling.builder import COUNTER_FIGURES, STAGE, ProfileBuilder
from kernelgate.record import Contender
from kernelgate.worker.interface import Worker
from kernelgate.worker.pool import WorkerPool
from kernelgate.worker.protocol import CollectCounters, Prepare, Release, Repeat

_MOST_LAUNCHES = 200  # Nsight Compute replays each launch about twenty times
_REPORT_LIMIT_S = 120


class NsightRun:
    """A worker under Nsight Compute. Call `load`, `count` and `report`, in that order.

    The constructor returns at once. The worker takes seconds to start, and does not use the GPU
    until `load`.
    """

    def __init__(self, pool: WorkerPool, name: Contender) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kernelgate-")
        self._log = Path(self._folder.name, "log")
        self._error: Exception | None = None
        self._worker: Worker | None = None
        self._load: Callable[[], Worker] | None = None
        with self._recording_errors():
            self._load = pool.start_extra_worker(
                name, nsight.command(self._log), nsight.ENVIRONMENT
            )

    def load(self, builders: Sequence[ProfileBuilder]) -> None:
        """Loads the model, and calls it once to load its kernels.

        Nothing is measured here, so several workers may load at the same time. The inputs are
        freed, though `count` must then prepare them again: Nsight Compute needs GPU memory to
        replay kernels, and another worker may be counted first.
        """
        with self._recording_errors():
            if self._load and builders:
                self._worker = self._load()
                self._worker.call(STAGE, Prepare(builders[0].timed.trial))
                self._worker.call(STAGE, Repeat(builders[0].direction, 1))
                self._worker.call(STAGE, Release())

    def count(self, builders: Sequence[ProfileBuilder]) -> None:
        with self._recording_errors():
            for label, builder in enumerate(builders):
                if self._worker and not self._error and not _too_many_launches(builder):
                    self._worker.call(STAGE, Prepare(builder.timed.trial))
                    self._worker.call(STAGE, CollectCounters(builder.direction, label))
                    self._worker.call(STAGE, Release())

    def report(self, builders: Sequence[ProfileBuilder], gpu: Gpu) -> None:
        """Ends the worker, reads Nsight Compute's report, and adds its figures to `builders`."""
        found = {}
        if self._worker:
            self._worker.close(patience_s=_REPORT_LIMIT_S)
        # An error in the log replaces the worker's error, because it is more specific.
        with self._recording_errors():
            if self._log.exists():
                found = nsight.read_report(self._log.read_text(errors="replace"))
        for label, builder in enumerate(builders):
            self._add_figures(builder, found.get(label, []), gpu)

    def close(self) -> None:
        self._folder.cleanup()

    def _add_figures(self, builder: ProfileBuilder, rows: list[nsight.Row], gpu: Gpu) -> None:
        traced, complete, dtype = builder.profile.launches, False, builder.timed.benchmark.dtype
        with builder.collecting(*COUNTER_FIGURES):
            if error := _too_many_launches(builder) or (not rows and self._error):
                raise error
            counted = [nsight.counters_of(row) for row in rows]
            if traced and traced.count != len(counted):
                seen = f"Nsight Compute saw {len(counted)} of the call's {traced.count} launches"
                raise UnavailableError(seen)
            complete = bool(traced or counted)
            if not counted:
                raise UnavailableError("it launches no kernel" if traced else "no launch was seen")
            for figure in COUNTER_FIGURES:
                with builder.collecting(figure):
                    builder.put(**{figure: getattr(counters, figure)(counted)})
        with builder.collecting("roofline"):
            if complete:
                copies = traced.copies if traced else ()
                builder.put(
                    roofline=roofline.from_counters(gpu, builder.time_us, dtype, counted, copies)
                )
                return
            work, moved = builder.work, builder.timed.benchmark.moved_bytes or 0
            builder.put(roofline=roofline.from_counts(gpu, builder.time_us, dtype, work, moved))
            if work.operations is None:
                missing = UnavailableError("there are no counters", "Add `work` to the spec.")
                builder.mark_missing(missing.of("roofline.operations"))

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = error


def _too_many_launches(builder: ProfileBuilder) -> UnavailableError | None:
    if (launches := builder.profile.launches) and launches.count > _MOST_LAUNCHES:
        return UnavailableError(f"it has more than {_MOST_LAUNCHES} launches to replay")
    return None
