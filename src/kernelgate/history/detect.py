"""Finds the lasting steps and drifts in a series of nightly times."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kernelgate.history.likelihood import Series
from kernelgate.history.shapes import MIN_NIGHTS, Shape, best_shapes, propose_steps

__all__ = ["Change", "find_changes"]

_MIN_CHANGE = math.log(1.015)
# What a change must add to the log likelihood. It does not grow with the series, and only nearby
# nights are heard, so that a verdict does not fade with age.
_STEP_COST, _DRIFT_COST = 10.0, 13.0
_NEARBY_NIGHTS = 80


@dataclass(frozen=True)
class Change:
    """A lasting move from `before` to `after`, in the units of the input.

    A step most likely came on night `first`, and with 95% probability from `earliest` to `last`.
    A drift runs from `first`, which is also `earliest`, to `last`.
    """

    kind: Literal["step", "drift"]
    first: int
    last: int
    earliest: int
    before: float
    after: float


def find_changes(times: np.ndarray) -> list[Change]:
    """The changes in positive `times`, one a night. Each starts where the last one ended."""
    if times.ndim != 1 or not (np.isfinite(times) & (times > 0)).all():
        raise ValueError("times must be one row of finite numbers above zero")
    if len(times) < 2 * MIN_NIGHTS:
        return []
    series = Series(np.log(times, dtype=np.float64))
    search = _Search(series, propose_steps(series.tamed, series.noise))
    search.simplify()
    return list(_worth_reporting(search.changes()))


class _Search:
    """Moves, merges and drops proposed changes until each one left is worth its cost."""

    def __init__(self, series: Series, shapes: list[Shape]) -> None:
        self._series, self._shapes = series, shapes
        self._scores: dict[tuple[int, int, tuple[Shape, ...]], float] = {}
        self._options: dict[tuple[int, int], list[Shape]] = {}

    def simplify(self) -> None:
        seen = set()
        while self._shapes and (state := tuple(self._shapes)) not in seen:
            seen.add(state)
            # Merging comes first: no single stair of a slow drift would be worth keeping.
            self._reshape()
            self._drop_weakest()

    def changes(self) -> list[Change]:
        if not self._shapes:
            return []
        levels = np.exp(self._series.fit(self._shapes, 0, len(self._series.logs)).levels).tolist()
        found = []
        for index, shape in enumerate(self._shapes):
            before, after = levels[index : index + 2]
            if shape.is_step:
                earliest, first, last = self._place(index)
                found.append(Change("step", first, last, earliest, before, after))
            else:
                found.append(Change("drift", shape.first, shape.last, shape.first, before, after))
        return found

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
        """Put one shape in the place of `shapes[begin:end]`, if that is better."""
        room, old = self._room(begin, end), self._shapes[begin:end]
        if room not in self._options:
            self._options[room] = best_shapes(self._series.tamed, *room)
        options = [new for new in self._options[room] if not self._is_placed(new, old)]
        gain, best = max(
            ((self._gain(begin, end, [new]), new) for new in options), default=(0, None)
        )
        if best is None or gain <= 0:
            return False
        self._shapes[begin:end] = [best]
        return True

    def _is_placed(self, new: Shape, old: Sequence[Shape]) -> bool:
        return len(old) == 1 and (new == old[0] or (new.is_step and old[0].is_step))

    def _drop_weakest(self) -> None:
        count = len(self._shapes)
        groups = [(i, i + size) for size in (1, 2) for i in range(count - size + 1)]
        gain, begin, end = max((self._gain(*group, []), *group) for group in groups)
        if gain > 0:
            del self._shapes[begin:end]

    def _gain(self, begin: int, end: int, new: list[Shape]) -> float:
        """How much better the series fits with `new` in the place of `shapes[begin:end]`."""
        old = self._shapes[begin:end]
        start, stop = self._nearby(old + new)
        shapes = self._shapes[:begin] + new + self._shapes[end:]
        gain = self._score(shapes, start, stop) - self._score(self._shapes, start, stop)
        return gain + _cost(old) - _cost(new)

    def _score(self, shapes: Sequence[Shape], start: int, stop: int) -> float:
        key = start, stop, _within(shapes, start, stop)
        if key not in self._scores:
            fit = self._series.fit(key[2], start, stop)
            self._scores[key] = self._series.log_likelihood(fit.residuals)
        return self._scores[key]

    def _place(self, index: int) -> tuple[int, int, int]:
        """The earliest, the likeliest and the latest night of a step."""
        shape = self._shapes[index]
        near = self._nearby([shape])
        shapes = _within(self._shapes, *near)
        fit, at = self._series.fit(shapes, *near), shapes.index(shape)
        room = self._room(index, index + 1)
        start, stop = max(room[0], near[0]), min(room[1], near[1])
        if stop - start < 2 * MIN_NIGHTS:
            return shape.first, shape.first, shape.first
        odds = self._series.step_odds(start, stop, fit.levels[at], fit.levels[at + 1], fit)
        first = start + int(odds.argmax())
        earliest, last = (start + odds.cumsum().searchsorted([0.025, 0.975])).tolist()
        return min(earliest, first), first, max(last, first)

    def _room(self, begin: int, end: int) -> tuple[int, int]:
        """The nights between the neighbours of `shapes[begin:end]`."""
        start = self._shapes[begin - 1].last if begin else 0
        stop = self._shapes[end].first if end < len(self._shapes) else len(self._series.logs)
        return start, stop

    def _nearby(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        start = min(shape.first for shape in shapes) - _NEARBY_NIGHTS
        stop = max(shape.last for shape in shapes) + _NEARBY_NIGHTS
        return max(start, 0), min(stop, len(self._series.logs))


def _within(shapes: Sequence[Shape], start: int, stop: int) -> tuple[Shape, ...]:
    return tuple(shape for shape in shapes if start < shape.last and shape.first < stop)


def _cost(shapes: Sequence[Shape]) -> float:
    return sum(_STEP_COST if shape.is_step else _DRIFT_COST for shape in shapes)


def _worth_reporting(changes: Sequence[Change]) -> Iterator[Change]:
    """Hold small changes back until they add up, and then report them as one drift."""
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
