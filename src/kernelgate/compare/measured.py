"""Gives benchmark times one common form, whether from a record or a pytest-benchmark file."""

import statistics
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from kernelgate.environment import Device, Environment
from kernelgate.record import Record, benchmark_name


@dataclass(frozen=True)
class Fingerprint:
    """The device and software of a run. Times are comparable only if these are equal.

    `python` is set only for the benchmarks of other projects.
    """

    device: str
    driver: str | None = None
    torch: str | None = None
    python: str | None = None

    @classmethod
    def of(cls, environment: Environment, device: Device) -> "Fingerprint":
        if device == "cuda" and environment.gpu:
            return cls(environment.gpu.name, environment.gpu.driver, environment.torch)
        unnamed = "an unknown card" if device == "cuda" else environment.processor
        return cls((device == "cpu" and environment.cpu) or unnamed, None, environment.torch)

    def __str__(self) -> str:
        parts = {"driver": self.driver, "torch": self.torch, "Python": self.python}
        return ", ".join([self.device, *(f"{k} {v}" for k, v in parts.items() if v)])


@dataclass(frozen=True)
class Measured:
    """One benchmark's time in one run.

    `definition` describes what was timed. `spread` is the samples' IQR divided by their median.
    """

    name: str
    fingerprint: Fingerprint
    time_us: float
    spread: float
    count: int
    least_us: float
    definition: str | None = None
    spec: str | None = None
    baselines_us: Mapping[str, float] = field(default_factory=dict)
    disturbed: bool = False
    mean_us: float | None = None
    std_us: float | None = None


def definition_of(sizes: Mapping[str, int], moved_bytes: int | None) -> str:
    """Describes a benchmark by its sizes and bytes moved.

    The bytes stand in for the dtypes, which not every file names.
    """
    return ", ".join([*(f"{name}={n}" for name, n in sorted(sizes.items())), f"{moved_bytes} B"])


def main_baseline(names: Collection[str]) -> str | None:
    """Chooses the baseline that is used to detect a change in the machine's speed."""
    return "eager" if "eager" in names else next(iter(names), None)


def is_time(value_us: float | None) -> bool:
    """Whether the value is from a picosecond to 30 years, so that no ratio of two overflows."""
    return value_us is not None and 1e-6 <= value_us <= 1e15


def measured_in(record: Record) -> Iterator[Measured]:
    """Yields the record's times, except those of a merged part that ran another commit."""
    for result in record.results:
        origin = record.origin_of(result)
        for benchmark in result.benchmarks if origin.commit == record.commit else ():
            times = {t.contender: t.median_us or 0 for t in benchmark.timings}
            times = {name: time_us for name, time_us in times.items() if is_time(time_us)}
            if (own := benchmark.timing("candidate")) and (time_us := times.pop("candidate", 0)):
                samples = [sample for sample in own.samples_us if is_time(sample)]
                low, _, high = statistics.quantiles(samples) if len(samples) > 1 else (0, 0, 0)
                yield Measured(
                    name=benchmark_name(result.spec, benchmark.case, benchmark.direction),
                    fingerprint=Fingerprint.of(origin.environment, result.device),
                    time_us=time_us,
                    spread=(high - low) / time_us,
                    count=max(own.count or 0, len(own.samples_us)) if own.samples_us else 1,
                    least_us=own.min_us if own.min_us and is_time(own.min_us) else time_us,
                    definition=definition_of(benchmark.sizes, benchmark.moved_bytes),
                    spec=result.spec,
                    baselines_us=times,
                    disturbed=bool(benchmark.disturbed),
                    mean_us=own.mean_us,
                    std_us=own.std_us,
                )
