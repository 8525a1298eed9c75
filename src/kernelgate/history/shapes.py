"""Proposes steps and ramps for a series of log times, by least squares.

This is fast but proposes too many, so `detect` decides which to keep.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MIN_NIGHTS = 3
LARGE = 1.25  # a ratio of times well above the usual noise between two nights
_MIN_NOISE = 0.0005
_MIN_SHIFT = 0.006
_MIN_SIGMAS = 3.0
_BUMP_NIGHTS = (3, 5, 8, 13, 21, 34, 55, 89)
_RAMP_GRID = 16


@dataclass(frozen=True, order=True)
class Shape:
    """A step or a linear ramp, which starts on night `first` and is complete on night `last`."""

    first: int
    last: int

    @property
    def is_step(self) -> bool:
        return self.first == self.last


def median(values: Floats) -> float:
    """Returns the lower median. On a short array it is ten times faster than `np.median`."""
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle])


def nightly_noise(logs: Floats, lag: int = 1) -> float:
    """Estimates the noise's standard deviation from differences, robustly to steps and outliers."""
    return max(1.05 * median(np.abs(logs[lag:] - logs[:-lag])), _MIN_NOISE)


def clip_outliers(logs: Floats, noise: float) -> Floats:
    """Clips each night to near the median of five nights. Three slow nights in a row survive."""
    fives = np.arange(len(logs) - 4)[:, None] + np.arange(5)
    medians = np.sort(logs[fives], axis=1)[:, 2]
    medians = medians.take(np.arange(-2, len(logs) - 2), mode="clip")
    clipped: Floats = np.minimum(np.maximum(logs, medians - 2 * noise), medians + 2 * noise)
    return clipped


def propose_steps(clipped: Floats, noise: float) -> list[Shape]:
    """Returns possible steps, by splitting the series until no split is significant."""
    # Correlated noise needs a higher threshold. It shows as larger differences at a lag of 3 than
    # at 1. The exponent gives that ratio less weight in a short series, where it is mostly chance.
    ratio = min(max(nightly_noise(clipped, 3) / nightly_noise(clipped), 1), 1.5)
    threshold = _MIN_SIGMAS * noise * ratio ** (3 * len(clipped) / (len(clipped) + 100))
    cuts: list[int] = []
    pending = [(0, len(clipped))]
    while pending:
        start, stop = pending.pop()
        if found := [start + cut for cut in _split(clipped[start:stop], threshold)]:
            cuts += found
            pending += zip([start, *found], [*found, stop], strict=True)
    return [Shape(cut, cut) for cut in sorted(cuts)]


def best_shapes(clipped: Floats, start: int, stop: int) -> list[Shape]:
    """Returns the best step in `start:stop`, and also the best ramp if that fits better."""
    if stop - start < 2 * MIN_NIGHTS:
        return []
    sums = _sums(clipped[start:stop])
    cut, score = _best_cut(sums)
    first, last, ramp_score = _best_ramp(sums)
    shapes = [Shape(start + cut, start + cut)]
    return [*shapes, Shape(start + first, start + last)] if ramp_score > score else shapes


def ramp_to_step(clipped: Floats, ramp: Shape) -> Shape:
    """Returns the single step that best fits the nights of a ramp."""
    values = clipped[ramp.first - 1 : ramp.last + 1]
    night = ramp.first + int(np.abs(_sums(values)[1:-1]).argmax())
    return Shape(night, night)


def _sums(values: Floats) -> Floats:
    sums = np.zeros(len(values) + 1)
    np.cumsum(values - values.sum() / len(values), out=sums[1:])
    return sums


def _split(values: Floats, threshold: float) -> tuple[int, ...]:
    """Returns the best night to split at, both ends of a bump, or nothing if neither stands out.

    A bump is a short stretch at another level. In a long series, no single split would find it.
    """
    nights = len(values)
    if nights < 2 * MIN_NIGHTS:
        return ()
    sums = _sums(values)
    cut, score = _best_cut(sums)
    options: list[tuple[float, int, tuple[int, ...]]] = [(score, cut, (cut,))]
    for width in _BUMP_NIGHTS:
        if width + 2 * MIN_NIGHTS > nights:
            break
        totals = np.abs(sums[width:] - sums[:-width])[MIN_NIGHTS:-MIN_NIGHTS]
        at = MIN_NIGHTS + int(totals.argmax())
        score = totals[at - MIN_NIGHTS] / (width * (1 - width / nights)) ** 0.5
        # There are many more possible bumps than splits, so a bump needs a higher score.
        options.append((score / 1.4, width, (at, at + width)))
    for score, width, cuts in sorted(options, reverse=True):
        if score > max(threshold, _MIN_SHIFT * (width * (1 - width / nights)) ** 0.5):
            return cuts
    return ()


def _best_cut(sums: Floats) -> tuple[int, float]:
    nights = len(sums) - 1
    cuts = np.arange(MIN_NIGHTS, nights - MIN_NIGHTS + 1)
    scores = np.abs(sums[MIN_NIGHTS:-MIN_NIGHTS]) / np.sqrt(cuts * (1 - cuts / nights))
    best = scores.argmax()
    return int(cuts[best]), float(scores[best])


def _best_ramp(sums: Floats) -> tuple[int, int, float]:
    """Returns the best ramp's ends and score, from a coarse grid search and then finer ones."""
    nights = len(sums) - 1
    # A ramp is the mean of the steps along it, so its score is computed from their prefix sums.
    areas = np.concatenate(([0], sums.cumsum()))
    first = last = nights // 2
    stride = nights // _RAMP_GRID + 1
    while True:
        offsets = stride * np.arange(-_RAMP_GRID // 2, _RAMP_GRID // 2 + 1)
        firsts = np.minimum(np.maximum(first + offsets, 1), nights - 1 - MIN_NIGHTS)[:, None]
        lasts = np.minimum(np.maximum(last + offsets, firsts + MIN_NIGHTS), nights - 1)
        width, rest = lasts - firsts + 1, nights - 1 - lasts
        total = (width + 1) / 2 + rest
        squares = (width + 1) * (2 * width + 1) / (6 * width) + rest - total**2 / nights
        scores = np.abs(areas[lasts + 1] - areas[firsts]) / (width * np.sqrt(squares))
        row, column = divmod(int(scores.argmax()), len(offsets))
        first, last = int(firsts[row, 0]), int(lasts[row, column])
        if stride == 1:
            return first, last, float(scores[row, column])
        stride = stride // 5 + 1 if stride > 5 else 1
