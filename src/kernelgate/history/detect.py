"""Finds lasting steps and gradual drifts in a series of nightly times."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

import numpy as np

from kernelgate.history.likelihood import LogSeries
from kernelgate.history.shapes import MIN_NIGHTS, Shape, best_shapes, propose_steps, ramp_to_step

__all__ = ["Change", "find_changes"]

_MIN_CHANGE = math.log(1.015)
# A change is scored on only this many nights on each side, so its score does not fall as it ages.
_NEARBY_NIGHTS = 80


@dataclass(frozen=True)
class Change:
    """A lasting change of the time from `before` to `after`, in the units of the input.

    For a step, `first` is the best estimate of its night, and `earliest` to `last` is a 95%
    interval. A drift lasts from `first` to `last`, and its `earliest` equals `first`.
    """

    kind: Literal["step", "drift"]
    first: int
    last: int
    earliest: int
    before: float
    after: float


def find_changes(times: np.ndarray) -> list[Change]:
    """Returns the changes in `times`, which has one positive value for each night.

    The `before` of each change is the `after` of the previous one.
    """
    if times.ndim != 1 or not (np.isfinite(times) & (times > 0)).all():
        raise ValueError("times must be one row of finite numbers above zero")
    if len(times) < 2 * MIN_NIGHTS:
        return []
    series = LogSeries(np.log(times, dtype=np.float64))
    if not (proposed := propose_steps(series.clipped, series.noise)):
        return []
    search = _Search(series, proposed)
    search.simplify()
    return list(_worth_reporting(search.changes()))


class _Search:
    """A local search that moves, merges and drops proposed changes while the score improves."""

    def __init__(self, series: LogSeries, shapes: list[Shape]) -> None:
        self._series, self._shapes = series, shapes
        self._best_shapes = cache(partial(best_shapes, series.clipped))

    def simplify(self) -> None:
        seen = set()
        while self._shapes and (state := tuple(self._shapes)) not in seen:
            seen.add(state)
            # Merge first: a slow drift is proposed as small steps, and each alone would be dropped.
            self._reshape()
            self._drop_weakest()

    def changes(self) -> Iterator[Change]:
        if not self._shapes:
            return
        whole = self._series.fit(tuple(self._shapes), 0, len(self._series.logs))
        levels = np.exp(whole.levels).tolist()
        for index, shape in enumerate(self._shapes):
            before, after = levels[index : index + 2]
            if shape.is_step:
                earliest, first, last = self._place(index)
                yield Change("step", first, last, earliest, before, after)
            else:
                yield Change("drift", shape.first, shape.last, shape.first, before, after)

    def _reshape(self) -> None:
        index = 0
        while index < len(self._shapes):
            if self._shapes[index].is_step:
                first = self._place(index)[1]
                self._shapes[index] = Shape(first, first)
            if index + 1 == len(self._shapes) or not self._replace(index, index + 2):
                self._replace(index, index + 1)
                index += 1

    def _replace(self, begin: int, end: int) -> bool:
        """Replaces `shapes[begin:end]` with one shape if that scores better, and says if it did."""
        options, old = self._best_shapes(*self._between_neighbours(begin, end)), self._shapes[begin]
        if end == begin + 1:
            options = [new for new in options if not new.is_step and new != old]
            options += [] if old.is_step else [ramp_to_step(self._series.clipped, old)]
        gain, best = max(((self._gain(begin, end, [x]), x) for x in options), default=(0, old))
        if gain > 0:
            self._shapes[begin:end] = [best]
        return gain > 0

    def _drop_weakest(self) -> None:
        """Drops the shapes that lower the score, or that too few nights confirm.

        One pass drops at most three consecutive shapes in each neighbourhood, because the others
        there may be needed once those are gone.
        """
        count = len(self._shapes)
        groups = [(at, at + size) for size in (1, 2, 3) for at in range(count - size + 1)]
        gains = [(self._gain(*group, []), *group) for group in groups]
        gains += [(math.inf, at, at + 1) for at in range(count) if not self._has_enough_nights(at)]
        dropped: list[Shape] = []
        for gain, begin, end in sorted(gains, reverse=True):
            if gain > 0 and not _within(dropped, *self._nearby(self._shapes[begin:end])):
                dropped += self._shapes[begin:end]
        self._shapes = sorted(set(self._shapes) - set(dropped))

    def _gain(self, begin: int, end: int, new: list[Shape]) -> float:
        """Returns how much the score rises if `new` replaces `shapes[begin:end]`."""
        near = self._nearby(self._shapes[begin:end] + new)
        shapes = self._shapes[:begin] + new + self._shapes[end:]
        with_new, with_old = (
            self._series.score(_within(each, *near), *near) for each in (shapes, self._shapes)
        )
        return with_new - with_old

    def _has_enough_nights(self, index: int) -> bool:
        """Whether each side of a shape has three nights nearer to its level than to the other."""
        shape, (start, stop) = self._shapes[index], self._step_range(index)
        before, after, _ = self._levels(index)
        past = (self._series.logs[start:stop] - (before + after) / 2) * (after - before)
        old, new = past[: shape.last - start] < 0, past[shape.first - start :] > 0
        return min(int(old.sum()), int(new.sum())) >= MIN_NIGHTS

    def _place(self, index: int) -> tuple[int, int, int]:
        """Returns the 2.5%, 50% and 97.5% quantiles of the night on which a step happened."""
        start, stop = self._step_range(index)
        probabilities = self._series.step_probabilities(start, stop, *self._levels(index))
        earliest, first, last = (
            start + probabilities.cumsum().searchsorted([0.025, 0.5, 0.975])
        ).tolist()
        if not start + MIN_NIGHTS <= first <= stop - MIN_NIGHTS:
            first = self._shapes[index].first
        return min(earliest, first), first, max(last, first)

    def _levels(self, index: int) -> tuple[float, float, float]:
        """Returns the log times before and after a shape, and the scale of the noise there."""
        near = self._nearby([self._shapes[index]])
        shapes = _within(self._shapes, *near)
        fit, at = self._series.fit(shapes, *near), shapes.index(self._shapes[index])
        return fit.levels[at], fit.levels[at + 1], fit.scale

    def _between_neighbours(self, begin: int, end: int) -> tuple[int, int]:
        """Returns the range of nights between the shapes on either side of `shapes[begin:end]`."""
        start = self._shapes[begin - 1].last if begin else 0
        stop = self._shapes[end].first if end < len(self._shapes) else len(self._series.logs)
        return start, stop

    def _step_range(self, index: int) -> tuple[int, int]:
        """Returns the range of nights in which to look for a step.

        These are the nearby nights between its neighbours, and a little of a neighbouring drift,
        because a step may touch a drift.
        """
        (start, stop), near = (
            self._between_neighbours(index, index + 1),
            self._nearby([self._shapes[index]]),
        )
        if index and not self._shapes[index - 1].is_step:
            start -= MIN_NIGHTS - 1
        if index + 1 < len(self._shapes) and not self._shapes[index + 1].is_step:
            stop += MIN_NIGHTS - 1
        return max(start, near[0]), min(stop, near[1])

    def _nearby(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        start = min(shape.first for shape in shapes) - _NEARBY_NIGHTS
        stop = max(shape.last for shape in shapes) + _NEARBY_NIGHTS
        return max(start, 0), min(stop, len(self._series.logs))


def _within(shapes: Sequence[Shape], start: int, stop: int) -> tuple[Shape, ...]:
    return tuple(shape for shape in shapes if start < shape.last and shape.first < stop)


def _worth_reporting(changes: Iterator[Change]) -> Iterator[Change]:
    """Yields changes of at least 1.5%. Smaller ones become one drift once they add up to that."""
    held: list[Change] = []
    for change in changes:
        held.append(change)
        before, after = held[0].before, change.after
        if abs(math.log(after / before)) < _MIN_CHANGE:
            continue
        if abs(math.log(after / change.before)) >= _MIN_CHANGE:
            yield replace(change, before=before)
        else:
            first = next(c.first for c in held if (c.after > before) == (after > before))
            yield Change("drift", first, change.last, first, before, after)
        held = []
