"""Scores how well a set of steps and ramps explains a series of log times.

In the model, a night's value is the current level plus Student-t noise, which may be correlated
with the previous night's. A few nights are outliers ("bad nights") instead. The noise's scale and
correlation are unknown, so the likelihood is averaged over them: the less certain they are, the
more evidence a change needs.
"""

import math
from dataclasses import dataclass

import numpy as np

from kernelgate.history.shapes import Floats, Shape, clip_outliers, median, nightly_noise

Shapes = tuple[Shape, ...]

_BAD_SHARE, _BAD_SIZE = 0.02, 0.15
_SCALES = np.geomspace(0.4, 2.8, 10)[:, None]
_MIN_SCALE = 0.001
_CORRELATIONS = np.array([0.0, 0.5, 0.9])[:, None, None]
_LOG_PRIOR = np.log([0.836, 0.162, 0.002])
# The extra penalty per change at each correlation. Correlated noise often looks like a change.
_CORRELATED_COST = np.array([0.0, 3.7, 3.7])
_MAX_TICK = 0.15
_REFITS = 4
_STEP_COST, _DRIFT_COST = 2.65, 10.5


@dataclass(frozen=True)
class Fit:
    """The levels fitted before, between and after some shapes, and what they leave unexplained."""

    levels: Floats
    residuals: Floats
    scale: float


class LogSeries:
    """A series of log times, with a noise estimate that does not depend on where it changes."""

    def __init__(self, logs: Floats) -> None:
        self.logs = logs
        # A coarse timer often repeats a reading. Without this floor, that would look like no noise.
        self._least_scale = 0.75 * _clock_tick(logs)
        self.noise = max(nightly_noise(logs), self._least_scale)
        self.clipped = clip_outliers(logs, self.noise)
        self._fits: dict[tuple[Shapes, int, int], Fit] = {}
        self._scores: dict[tuple[Shapes, int, int], float] = {}

    def fit(self, shapes: Shapes, start: int, stop: int) -> Fit:
        """Fits the levels around `shapes` to nights `start:stop`, by reweighted least squares."""
        if (key := (shapes, start, stop)) not in self._fits:
            self._fits[key] = self._fit(*key)
        return self._fits[key]

    def score(self, shapes: Shapes, start: int, stop: int) -> float:
        """Returns the log likelihood of nights `start:stop`, minus a penalty for each shape."""
        if (key := (shapes, start, stop)) not in self._scores:
            fit = self.fit(*key)
            each = self._log_likelihoods(fit) + _LOG_PRIOR - len(shapes) * _CORRELATED_COST
            cost = sum(_cost(shapes, index, stop, fit) for index in range(len(shapes)))
            self._scores[key] = float(np.logaddexp.reduce(each)) - cost
        return self._scores[key]

    def step_probabilities(
        self, start: int, stop: int, before: float, after: float, scale: float
    ) -> Floats:
        """Returns, for each night of `start:stop`, the probability that the step happened then."""
        logs, scale = self.logs[start:stop], max(scale, self._least_scale)
        old, new = (_student(logs - x, scale) + _bad_night(logs - x) for x in (before, after))
        totals = np.concatenate(([-np.inf], np.log(old / new).cumsum()[:-1]))
        probabilities: Floats = np.exp(totals - totals.max())
        return probabilities / float(probabilities.sum())

    def _fit(self, shapes: Shapes, start: int, stop: int) -> Fit:
        logs, nights = self.logs[start:stop], np.arange(start, stop)
        progress = np.zeros((len(shapes) + 2, len(logs)))
        progress[0] = 1
        for row, shape in enumerate(shapes, 1):
            progress[row] = (nights - (shape.first - 1)) / (shape.last - shape.first + 1)
        progress = np.minimum(np.maximum(progress, 0), 1)
        basis = progress[:-1] - progress[1:]
        levels = np.linalg.solve(basis @ basis.T, basis @ self.clipped[start:stop])
        for _ in range(_REFITS):
            weighted = basis / (4 * self.noise**2 + (logs - levels @ basis) ** 2)
            levels = np.linalg.solve(weighted @ basis.T, weighted @ logs)
        residuals = logs - levels @ basis
        # The scale of Student's t is 1.35 times its median distance from zero.
        scale = max(1.35 * median(np.abs(residuals)), _MIN_SCALE)
        return Fit(levels.astype(np.float64), residuals, scale)

    def _log_likelihoods(self, fit: Fit) -> Floats:
        """Returns one log likelihood for each correlation, summed over the noise scales."""
        residuals, scales = fit.residuals, np.maximum(_SCALES * fit.scale, self._least_scale)
        bad, alone = _bad_night(residuals), _student(residuals, scales)
        # An outlier is not correlated with the next night.
        follows = (alone / (alone + bad))[:, :-1]
        carried = _student(residuals[1:] - _CORRELATIONS * residuals[:-1], scales)
        later = follows * carried + ((1 - follows) * alone[:, 1:] + bad[1:])
        totals = np.log(later).sum(axis=2) + np.log(alone[:, 0] + bad[0])
        summed: Floats = np.logaddexp.reduce(totals, axis=1)
        return summed


def _clock_tick(logs: Floats) -> float:
    """Estimates the timer's resolution, or returns 0 if the series does not show it.

    The estimate is the smallest move that was exactly undone the next night, at least three times.
    """
    undone = np.abs(logs[2:] - logs[1:-1])[logs[2:] == logs[:-2]]
    if len(undone) < 3:
        return 0.0
    moves, counts = np.unique(undone, return_counts=True)
    ticks = moves[(counts >= 3) & (moves > 0) & (moves < _MAX_TICK)]
    return float(ticks[0]) if len(ticks) else 0.0


def _cost(shapes: Shapes, index: int, stop: int, fit: Fit) -> float:
    """Returns the penalty for one change: how much it must add to the log likelihood to be kept.

    The penalty is higher for the kinds of change that noise produces most often. The weights come
    from simulation. Run `benchmarks/detection.py` to see the effect of changing one.
    """
    shape, size = shapes[index], abs(float(fit.levels[index + 1] - fit.levels[index]))
    lasted = (shapes[index + 1].first if index + 1 < len(shapes) else stop) - shape.first
    small = 7.2 * min(max((0.025 - size) / 0.01, 0), 1)
    noisy = 6.7 * math.log(min(max(fit.scale / 0.0091, 1), 2))
    # The more nights have passed, the more chances noise has had to look like a change.
    old = 1.5 * math.log(max((stop - shape.last) / 5, 1))
    young = 123 / len(fit.residuals)
    brief = 2.5 * max(5 - lasted, 0)
    # Correlated noise stays small, so a large change needs fewer nights to confirm it.
    unconfirmed = (young + brief) * 0.08 / max(size, 0.08)
    return (_STEP_COST if shape.is_step else _DRIFT_COST) + small + noisy + old + unconfirmed


def _student(residuals: Floats, scale: Floats | float) -> Floats:
    """The density of Student's t with four degrees of freedom."""
    base = 1 + residuals**2 * (0.25 / scale**2)
    density: Floats = (0.375 / scale) / (base * base * np.sqrt(base))
    return density


def _bad_night(residuals: Floats) -> Floats:
    """The density of an outlier: half a Cauchy, since a disturbance only slows, by any amount."""
    peak = _BAD_SHARE * 2 / (np.pi * _BAD_SIZE)
    return (residuals > 0) * peak / (1 + (residuals / _BAD_SIZE) ** 2)
