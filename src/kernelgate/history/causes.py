"""Measures what else moved at a change: the baseline's time, and the amount of work."""

import math
import re
from dataclasses import dataclass

import numpy

from kernelgate.compare.measured import main_baseline
from kernelgate.history.detect import Change
from kernelgate.history.shapes import Floats, nightly_noise
from kernelgate.history.tracks import Track

_NEARBY_RUNS = 20
_SIGMAS = 3


@dataclass(frozen=True)
class BaselineMove:
    """`size` is the logarithm of the baseline's ratio. Noise alone may explain up to `margin`."""

    name: str
    size: float
    margin: float


def baseline_move(track: Track, change: Change, start: int, end: int) -> BaselineMove | None:
    """None if no baseline was timed on both sides. `start:end` are the runs of the two levels."""
    names = list(track.baselines_us)
    while name := main_baseline(names):
        logs = numpy.log(track.baselines_us[name])
        timed = numpy.flatnonzero(~numpy.isnan(logs))
        if change.kind == "drift":
            inside = timed[(change.first <= timed) & (timed <= change.last)]
            half = len(inside) // 2
            before, after = inside[:half], inside[len(inside) - half :]
        else:
            before = timed[(start <= timed) & (timed < change.first)][-_NEARBY_RUNS:]
            after = timed[(change.first <= timed) & (timed < end)][:_NEARBY_RUNS]
        if len(before) and len(after):
            if change.kind == "drift":
                slope = numpy.median((logs[after] - logs[before]) / (after - before))
                size = slope * (change.last + 1 - change.first)
            else:
                size = numpy.median(logs[after]) - numpy.median(logs[before])
            both = numpy.concatenate((before, after))
            noise = math.hypot(_noise(logs[both]), _noise(numpy.log(track.times_us[both])))
            margin = _SIGMAS * noise * math.sqrt(1 / len(before) + 1 / len(after))
            return BaselineMove(name, float(size), margin)
        names.remove(name)
    return None


def work_growth(old: str | None, new: str | None) -> float:
    """Between two definitions, the logarithm of the growth in bytes or in the sizes' product.

    It is the larger of the two.
    """
    patterns = (r"=([1-9]\d{0,30})", r"([1-9]\d{0,30}) B$")
    return max(_log_product(one, new) - _log_product(one, old) for one in patterns)


def _log_product(pattern: str, definition: str | None) -> float:
    return sum(math.log(int(number)) for number in re.findall(pattern, definition or ""))


def _noise(logs: Floats) -> float:
    return nightly_noise(logs) if len(logs) > 2 else 0
