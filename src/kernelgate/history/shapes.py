"""Where steps and ramps would fit a series, by least squares: quick, and too eager to decide."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MIN_NIGHTS = 3
LARGE = 1.25  # a ratio of times that is beyond the usual difference between two nights
_MIN_NOISE = 0.0005
_MIN_SHIFT = 0.006
_MIN_SIGMAS = 3.0
_BUMP_NIGHTS = (3, 5, 8, 13, 21, 34, 55, 89)
_RAMP_GRID = 16


@dataclass(frozen=True, order=True)
class Shape:
    """A move that begins on night `first` and is complete on night `last`."""

    first: int
    last: int

    @property
    def is_step(self) -> bool:
        return self.first == self.last


def median(values: Floats) -> float:
    """The lower median, for a tenth of what `np.median` costs on a short array."""
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle])


def nightly_noise(logs: Floats, lag: int = 1) -> float:
    """A standard deviation from differences, which steps and bad nights hardly touch."""
    return max(1.05 * median(np.abs(logs[lag:] - logs[:-lag])), _MIN_NOISE)


def clip_outliers(logs: Floats, noise: float) -> Floats:
    """Pull each night towards the median of five, which flattens two bad nights but not three."""
    fives = np.arange(len(logs) - 4)[:, None] + np.arange(5)
    medians = np.sort(logs[fives], axis=1)[:, 2]
    medians = medians.take(np.arange(-2, len(logs) - 2), mode="clip")
    clipped: Floats = np.minimum(np.maximum(logs, medians - 2 * noise), medians + 2 * noise)
    return clipped


def propose_steps(clipped: Floats, noise: float) -> list[Shape]:
    # Correlated nights differ more at a distance, and their means wander further. The power
    # discounts that ratio in a short series, where it is mostly chance.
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
    """The best step in `start:stop`, and the best ramp if that fits better."""
    if stop - start < 2 * MIN_NIGHTS:
        return []
    sums = _sums(clipped[start:stop])
    cut, score = _best_cut(sums)
    first, last, ramp_score = _best_ramp(sums)
    shapes = [Shape(start + cut, start + cut)]
    return [*shapes, Shape(start + first, start + last)] if ramp_score > score else shapes


def ramp_to_step(clipped: Floats, ramp: Shape) -> Shape:
    """The step that a ramp would be if it rose all at once."""
    values = clipped[ramp.first - 1 : ramp.last + 1]
    night = ramp.first + int(np.abs(_sums(values)[1:-1]).argmax())
    return Shape(night, night)


def _sums(values: Floats) -> Floats:
    sums = np.zeros(len(values) + 1)
    np.cumsum(values - values.sum() / len(values), out=sums[1:])
    return sums


def _split(values: Floats, threshold: float) -> tuple[int, ...]:
    """The best cut, or the two ends of a bump, which a long series hides from any one cut."""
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
        # A bump has many more places to be by chance.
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
    """Search a coarse grid of both ends, then finer ones around the best."""
    nights = len(sums) - 1
    # A ramp is the mean of the steps along it, so its fit comes from sums of theirs.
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
