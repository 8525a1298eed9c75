"""Estimates the ratio of two times with a confidence interval, and judges it by a threshold."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from scipy.special import stdtrit

from kernelgate.timing.speedup import Turns

Speed = Literal["faster", "slower", "same", "cannot_tell"]

CONFIDENCE = 0.95
LOOKS = (4, 8, 16, 32)  # the numbers of rounds after which the results are tested

_SAME_MARGIN = 1.5  # "same" needs an interval within this many times the threshold
# A ratio above this times (1 + threshold) does not pass, however wide its interval is.
_UNDECIDED_MARGIN = 1.08
_MEAN_CAUTION = 10  # the test of the mean may cause only a tenth as many false alarms


def pass_limit(threshold: float, margin: float = _UNDECIDED_MARGIN) -> float:
    """Returns the largest ratio that may pass when the verdict is unclear."""
    return (1 + threshold) * margin


@dataclass(frozen=True)
class Estimate:
    """Head's time over base's, with its confidence interval."""

    ratio: float
    low: float
    high: float

    @classmethod
    def around(cls, log_ratio: float, half_width: float) -> "Estimate":
        return cls(*(math.exp(log_ratio + side * min(half_width, 99)) for side in (0, -1, 1)))

    def speed(self, threshold: float) -> Speed:
        if self.ratio > 1 + threshold:
            return "slower" if self.low > 1 else "cannot_tell"
        if 1 / self.ratio > 1 + threshold:
            return "faster" if self.high < 1 else "cannot_tell"
        narrow = max(self.high, 1 / self.low) < 1 + _SAME_MARGIN * threshold
        return "same" if narrow else "cannot_tell"


@dataclass(frozen=True)
class Round:
    """The measurement from one pair of processes.

    It counts as one observation, because a process's memory addresses shift all its times together.
    """

    base_us: float
    log_ratio: float  # of a typical call
    error: float  # the standard error of `log_ratio`, from this round's turns alone
    mean_log_ratio: float  # of the mean over all calls, the rare slow ones included

    @classmethod
    def of(cls, base: Turns, head: Turns) -> "Round":
        # Trimmed means, because a median would be limited to the resolution of the GPU's timer.
        base_us, head_us = ([_trimmed(turn)[0] for turn in turns] for turns in (base, head))
        logs = [math.log(new / old) for old, new in zip(base_us, head_us, strict=True)]
        old, new = (statistics.fmean(chain.from_iterable(turns)) for turns in (base, head))
        return cls(statistics.median(base_us), *_trimmed(logs)[:2], math.log(new / old))


def estimate(rounds: Sequence[Round], benchmarks: int) -> Estimate:
    """Estimates the ratio for a typical call in a typical process, without outliers of either."""
    mean, error, kept = _trimmed([one.log_ratio for one in rounds])
    least = statistics.median(one.error for one in rounds) / math.sqrt(len(rounds))
    return Estimate.around(mean, _quantile(kept, benchmarks) * max(error, least))


def mean_estimate(rounds: Sequence[Round], benchmarks: int) -> Estimate:
    """Estimates the ratio of the mean times. It is noisier, but it sees rare slow calls."""
    logs = [one.mean_log_ratio for one in rounds]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    quantile = _quantile(len(logs), _MEAN_CAUTION * benchmarks)
    return Estimate.around(statistics.fmean(logs), quantile * error)


def _quantile(observations: int, benchmarks: int) -> float:
    """Returns Student's t quantile, with a Bonferroni correction for all benchmarks and `LOOKS`."""
    risk = (1 - CONFIDENCE) / (benchmarks * len(LOOKS))
    return float(stdtrit(observations - 1, 1 - risk / 2))


def _trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """Returns the 20% trimmed mean, its standard error (Yuen's), and the number of values kept."""
    ordered, cut = sorted(values), len(values) // 5
    kept = ordered[cut : len(ordered) - cut]
    squares = statistics.pvariance([*kept[:1] * cut, *kept, *kept[-1:] * cut]) * len(values)
    return statistics.fmean(kept), math.sqrt(squares / len(kept) / max(len(kept) - 1, 1)), len(kept)
