"""Measures two other causes of a change in time: the baseline's time, and the amount of work."""

import math
import re
from dataclasses import dataclass

import numpy
from numpy.typing import NDArray

from kernelgate.compare.measured import main_baseline
from kernelgate.history.detect import Change
from kernelgate.history.shapes import Floats, nightly_noise
from kernelgate.history.tracks import Track

_NEARBY_RUNS, _NEAREST_RUNS, _LAST_RUNS = 20, 2, 5
_CLEAR_MOVE = 0.1  # a log ratio
_SIGMAS = 3

Indices = NDArray[numpy.intp]


@dataclass(frozen=True)
class BaselineMove:
    """How much a baseline's time changed when the kernel's did.

    `size` is log(after / before). Noise alone can explain a size of up to `margin`.
    """

    name: str
    size: float
    margin: float


def baseline_move(track: Track, change: Change, start: int, end: int) -> BaselineMove | None:
    """Measures how the baseline moved at `change`, or returns None if none was timed on both sides.

    Runs `start:end` cover the level before the change and the level after it.
    """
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
            both = numpy.concatenate((before, after))
            noise = math.hypot(_noise(logs[both]), _noise(numpy.log(track.times_us[both])))
            margin = _SIGMAS * noise * math.sqrt(1 / len(before) + 1 / len(after))
            if change.kind == "drift":
                slope = numpy.median((logs[after] - logs[before]) / (after - before))
                size = float(slope) * (change.last + 1 - change.first)
            else:
                size = _step(logs, before, after, change, _SIGMAS * noise)
                last = timed[timed < end][-_LAST_RUNS:]
                late = float(numpy.median(logs[last]) - numpy.median(logs[before]))
                # If the baseline has recovered and the kernel has not, the baseline is no cause.
                still_slow = track.times_us[last].min() > math.sqrt(change.before * change.after)
                if size > _CLEAR_MOVE and abs(late) < margin + size / 10 and still_slow:
                    size = late
            return BaselineMove(name, size, margin)
        names.remove(name)
    return None


def _step(logs: Floats, before: Indices, after: Indices, change: Change, noise: float) -> float:
    """Returns the baseline's log ratio at a step, ignoring a move some nights before or after."""
    size = numpy.median(logs[after]) - numpy.median(logs[before])
    old = logs[before[before < change.earliest][-_NEAREST_RUNS:]]
    new = logs[after[after >= change.last][:_NEAREST_RUNS]]
    if len(old) == len(new) == _NEAREST_RUNS:
        moves = numpy.subtract.outer(new, old)
        if not moves.min() - noise <= size <= moves.max() + noise:
            return float(min(size, moves.mean(), key=abs))
    return float(size)


def work_growth(old: str | None, new: str | None) -> float:
    """Returns the log ratio of the work of two benchmark definitions.

    Work is the bytes moved or the product of the sizes, whichever grew more.
    """
    patterns = (r"=([1-9]\d{0,30})", r"([1-9]\d{0,30}) B$")
    return max(_log_product(one, new) - _log_product(one, old) for one in patterns)


def most_growth(old: str | None, new: str | None) -> float:
    """Returns an upper bound on the log ratio of times that new sizes can explain.

    It assumes that the time is at most cubic in each number of the definition.
    """
    before, after = (re.findall(r"(?<!\w)[1-9]\d{0,30}", one or "") for one in (old, new))
    if len(before) != len(after):
        return math.inf
    return 3 * sum(abs(math.log(int(b) / int(a))) for a, b in zip(before, after, strict=True))


def _log_product(pattern: str, definition: str | None) -> float:
    return sum(math.log(int(number)) for number in re.findall(pattern, definition or ""))


def _noise(logs: Floats) -> float:
    return nightly_noise(logs) if len(logs) > 2 else 0
