"""How well a set of steps and ramps explains log times whose noise is unknown.

A night is its level plus Student-t noise that follows the night before, or else a bad night.
The noise's size and correlation are averaged over, so doubt about them counts against a change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelgate.history.shapes import MIN_NIGHTS, Floats, Shape, median, nightly_noise, tame

_BAD_SHARE, _BAD_SIZE = 0.02, 0.15
_SCALES = np.geomspace(0.4, 2.8, 10)[:, None]
_MIN_SCALE = 0.001
_CORRELATIONS = np.array([0.0, 0.3, 0.55, 0.75])[:, None, None]
_LOG_PRIOR = np.log([0.7, 0.15, 0.12, 0.03])[:, None]
_REFITS = 4


@dataclass(frozen=True)
class Fit:
    """`levels` has one entry more than there are shapes."""

    levels: Floats
    residuals: Floats


class Series:
    """Log times, and what is known of their noise before any change is."""

    def __init__(self, logs: Floats) -> None:
        self.logs = logs
        self.noise = nightly_noise(logs)
        self.tamed = tame(logs, self.noise)

    def fit(self, shapes: Sequence[Shape], start: int, stop: int) -> Fit:
        """The levels between `shapes` on nights `start:stop`, by reweighted least squares."""
        logs, nights = self.logs[start:stop], np.arange(start, stop)
        progress = np.zeros((len(shapes) + 2, len(logs)))
        progress[0] = 1
        for row, shape in enumerate(shapes, 1):
            progress[row] = (nights - (shape.first - 1)) / (shape.last - shape.first + 1)
        progress = np.minimum(np.maximum(progress, 0), 1)
        basis = progress[:-1] - progress[1:]
        levels = np.linalg.solve(basis @ basis.T, basis @ self.tamed[start:stop])
        for _ in range(_REFITS):
            weighted = basis / (4 * self.noise**2 + (logs - levels @ basis) ** 2)
            levels = np.linalg.solve(weighted @ basis.T, weighted @ logs)
        return Fit(levels, logs - levels @ basis)

    def log_likelihood(self, residuals: Floats) -> float:
        scales = np.maximum(_SCALES * self._scale(residuals), self._tick / 2)
        bad, alone = _bad_night(residuals), _student(residuals, scales)
        # A bad night says nothing about the next one.
        follows = (alone / (alone + bad))[:, :-1]
        carried = _student(residuals[1:] - _CORRELATIONS * residuals[:-1], scales)
        later = follows * carried + ((1 - follows) * alone[:, 1:] + bad[1:])
        totals = np.log(later).sum(axis=2) + np.log(alone[:, 0] + bad[0]) + _LOG_PRIOR
        return float(np.logaddexp.reduce(totals, axis=None))

    def step_odds(self, start: int, stop: int, before: float, after: float, fit: Fit) -> Floats:
        """For each night of `start:stop`, the probability that it is the first at `after`."""
        logs, scale = self.logs[start:stop], max(self._scale(fit.residuals), self._tick / 2)
        old, new = (_student(logs - x, scale) + _bad_night(logs - x) for x in (before, after))
        totals = np.concatenate(([0], np.log(old / new).cumsum()[:-1]))
        totals[:MIN_NIGHTS] = totals[len(totals) - MIN_NIGHTS + 1 :] = -np.inf
        odds: Floats = np.exp(totals - totals.max())
        return odds / float(odds.sum())

    def _scale(self, residuals: Floats) -> float:
        return max(1.35 * median(np.abs(residuals)), _MIN_SCALE)

    @cached_property
    def _tick(self) -> float:
        """The clock's resolution, if the series keeps moving by one same smallest amount."""
        moves = np.abs(np.diff(self.logs))
        moves = np.sort(moves[moves > 1e-9])
        return float(moves[0]) if len(moves) > 4 and moves[4] < 1.1 * moves[0] else 0.0


def _student(residuals: Floats, scale: Floats | float) -> Floats:
    """The density of Student's t with four degrees of freedom."""
    base = 1 + residuals**2 * (0.25 / scale**2)
    density: Floats = (0.375 / scale) / (base * base * np.sqrt(base))
    return density


def _bad_night(residuals: Floats) -> Floats:
    """Half a Cauchy density: a disturbance only slows, and by any amount."""
    peak = _BAD_SHARE * 2 / (np.pi * _BAD_SIZE)
    return (residuals > 0) * peak / (1 + (residuals / _BAD_SIZE) ** 2)
