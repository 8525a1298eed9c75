"""Builds one contender's profile of one benchmark: each figure, or why it is missing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kernelgate.errors import MachineError
from kernelgate.figures import Missing, Profile, UnavailableError
from kernelgate.problem.definition import Trial
from kernelgate.problem.tracebacks import describe
from kernelgate.problem.work import WorkCounts
from kernelgate.record import Benchmark, Contender, VerdictError

STAGE = "profile"
COUNTER_FIGURES = ("speed_of_light", "occupancy", "hit_rates", "stalls")
_FIGURES = ("memory", "launches", "energy", "roofline", *COUNTER_FIGURES)


@dataclass(frozen=True)
class Timed:
    """A benchmark that has been timed, with what is needed to run it again for profiling."""

    benchmark: Benchmark
    trial: Trial
    work: WorkCounts


class ProfileBuilder:
    def __init__(self, timed: Timed, contender: Contender) -> None:
        self.timed, self.direction = timed, timed.benchmark.direction
        self.profile = Profile(contender=contender)
        # A spec's `work` describes only the forward pass.
        self.work = timed.work if self.direction == "forward" else WorkCounts()
        timing = timed.benchmark.timing(contender)
        self.time_us = (timing and timing.median_us) or 0.0

    def put(self, **figures: object) -> None:
        self.profile = self.profile.model_copy(update=figures)

    def mark_missing(self, missing: Sequence[Missing]) -> None:
        self.put(missing=(*self.profile.missing, *missing))

    @contextmanager
    def collecting(self, *figures: str) -> Iterator[None]:
        """Catches any error in the block, and records it as the reason for missing `figures`."""
        try:
            yield
        except Exception as error:
            self.mark_failed(error, figures)

    def mark_failed(self, error: Exception, figures: Sequence[str] = _FIGURES) -> None:
        """Records `error` as the reason for each of `figures` that has no value or reason yet."""
        if not isinstance(error, UnavailableError):
            has_message = isinstance(error, VerdictError | MachineError)
            error = UnavailableError(str(error) if has_message else describe(error))
        explained = {one.figure for one in self.profile.missing}
        left = (f for f in figures if getattr(self.profile, f) is None and f not in explained)
        self.mark_missing(error.of(*left))
