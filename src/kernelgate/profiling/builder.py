"""One contender's profile of one benchmark, which takes each figure or the reason for its lack."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kernelgate.errors import MachineError
from kernelgate.figures import Missing, Profile, UnavailableError
from kernelgate.problem.definition import Trial
from kernelgate.problem.pyfile import describe
from kernelgate.problem.work import WorkCounts
from kernelgate.record import Benchmark, Contender, VerdictError

STAGE = "profile"
COUNTER_FIGURES = ("speed_of_light", "occupancy", "hit_rates", "stalls")
_FIGURES = ("memory", "launches", "energy", "roofline", *COUNTER_FIGURES)


@dataclass(frozen=True)
class Timed:
    benchmark: Benchmark
    trial: Trial
    work: WorkCounts


class ProfileBuilder:
    def __init__(self, timed: Timed, contender: Contender) -> None:
        self.timed, self.direction = timed, timed.benchmark.direction
        self.profile = Profile(contender=contender)
        # A spec counts the work of a forward pass.
        self.work = timed.work if self.direction == "forward" else WorkCounts()
        timing = timed.benchmark.timing(contender)
        self.time_us = (timing and timing.median_us) or 0.0

    def put(self, **figures: object) -> None:
        self.profile = self.profile.model_copy(update=figures)

    def mark_missing(self, missing: Sequence[Missing]) -> None:
        self.put(missing=(*self.profile.missing, *missing))

    @contextmanager
    def collecting(self, *figures: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.mark_failed(error, figures)

    def mark_failed(self, error: Exception, figures: Sequence[str] = _FIGURES) -> None:
        """On those of the figures that have neither a value nor a reason yet."""
        if not isinstance(error, UnavailableError):
            has_message = isinstance(error, VerdictError | MachineError)
            error = UnavailableError(str(error) if has_message else describe(error))
        explained = {one.figure for one in self.profile.missing}
        left = (f for f in figures if getattr(self.profile, f) is None and f not in explained)
        self.mark_missing(error.of(*left))
