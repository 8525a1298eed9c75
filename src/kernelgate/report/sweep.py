"""Arranges the benchmarks of a `matrix` along one of its keys, for tables and plots."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar, get_args

from kernelgate.compare.measured import is_time
from kernelgate.record import Benchmark, Contender, Direction, Result, Status

T = TypeVar("T")
Values = Mapping[str, int | str]

# With fewer operations for each byte than this, memory bounds a kernel on any recent GPU.
_COMPUTE_BOUND = 10


@dataclass(frozen=True, eq=False)
class Point:
    """One case of a matrix. It has no `benchmark` if it was checked and not timed."""

    case: str
    values: Values
    status: Status
    benchmark: Benchmark | None

    def time_us(self, contender: Contender) -> float | None:
        timing = self.benchmark.timing(contender) if self.benchmark else None
        return timing.median_us if timing and is_time(timing.median_us) else None

    def speedup(self, baseline: Contender) -> float | None:
        own_us, their_us = self.time_us("candidate"), self.time_us(baseline)
        return their_us / own_us if own_us and their_us else None

    @property
    def bytes(self) -> float:
        """The spec's `work`, or else the size of the call's tensors."""
        return (
            (self.benchmark.work_bytes or self.benchmark.moved_bytes or 0) if self.benchmark else 0
        )

    @property
    def operations(self) -> float:
        return (self.benchmark.work_operations or 0) if self.benchmark else 0


@dataclass(frozen=True, eq=False)
class Sweep:
    """The cases of one matrix in one direction, of which at least one was timed."""

    name: str
    direction: Direction
    points: Sequence[Point]

    @property
    def label(self) -> str:
        return sweep_label(self.name, self.direction)

    @cached_property
    def keys(self) -> dict[str, list[int | str]]:
        return values_by_key([point.values for point in self.points])

    @cached_property
    def axis(self) -> str:
        """The size with the most values. If no size changes, the key with the most values."""

        def rank(key: str) -> tuple[bool, int, int]:
            is_size, values = self._is_size(key), self.keys[key]
            return is_size, len(values), max(map(int, values)) if is_size else 0

        return max(sorted(self.keys), key=rank)  # sorted, as the history stores them

    @property
    def has_size(self) -> bool:
        return self._is_size(self.axis)

    @cached_property
    def tied(self) -> list[str]:
        """The keys that change with the axis, as those that a comma joins to it do."""
        return [
            key
            for key, values in self.keys.items()
            if key != self.axis and values[1:]
            if len({(p.values[self.axis], p.values[key]) for p in self.points})
            == len(self.keys[self.axis])
        ]

    @cached_property
    def others(self) -> list[str]:
        return [key for key in self.keys if key not in (self.axis, *self.tied)]

    @cached_property
    def curves(self) -> dict[str, list[Point]]:
        """For each combination of the other keys' values, its points along the axis."""
        found = defaultdict[str, list[Point]](list)
        for point in self.points:
            found[described({key: point.values[key] for key in self.others})].append(point)
        for points in found.values() if self.has_size else ():
            points.sort(key=lambda point: point.values[self.axis])
        return dict(found)

    @cached_property
    def baselines(self) -> list[Contender]:
        timings = (t for p in self.points if p.benchmark for t in p.benchmark.timings)
        return [name for name in dict.fromkeys(t.contender for t in timings) if name != "candidate"]

    @cached_property
    def unit(self) -> str:
        bound = any(p.operations > _COMPUTE_BOUND * p.bytes for p in self.points)
        return "TFLOP/s" if bound else "GB/s"

    def rate(self, point: Point, contender: Contender) -> float | None:
        """Returns the work done per second, in `unit`."""
        work = point.bytes / 1e3 if self.unit == "GB/s" else point.operations / 1e6
        time_us = point.time_us(contender)
        return work / time_us if time_us and 0 < work < 1e100 else None

    def _is_size(self, key: str) -> bool:
        return len(self.keys[key]) > 1 and all(isinstance(one, int) for one in self.keys[key])


def sweeps_of(result: Result) -> Iterator[Sweep]:
    """Yields the timed matrices. Their cases that failed or did not run are points too."""
    checks = [(case.name, case.matrix, case.status) for case in result.cases if case.matrix]
    for direction in get_args(Direction):
        found = defaultdict[str, dict[str, Point]](dict)
        for case, matrix, status in checks:
            status = status if status.against_kernel else Status.NOT_RUN
            found[matrix.name][case] = Point(case, matrix.values, status, None)
        for one in result.benchmarks:
            if one.matrix and one.direction == direction:
                checked = found[one.matrix.name].get(one.case)
                status = checked.status if checked and one.status is Status.NOT_RUN else one.status
                found[one.matrix.name][one.case] = Point(one.case, one.matrix.values, status, one)
        for name, points in found.items():
            sweep = Sweep(name, direction, list(points.values()))
            if sweep.keys and any(point.time_us("candidate") for point in sweep.points):
                yield sweep


def sweep_label(name: str, direction: Direction) -> str:
    return name if direction == "forward" else f"{name} {direction}"


def values_by_key(points: Sequence[Values]) -> dict[str, list[int | str]]:
    """Returns the distinct values of each key that all the points have."""
    keys = [key for key in points[0] if all(key in values for values in points)]
    return {key: list(dict.fromkeys(values[key] for values in points)) for key in keys}


def described(values: Values) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())


def spaced(items: Sequence[T], most: int) -> list[T]:
    """Returns at most `most` evenly spaced items, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]
