"""Finds periods in which a kernel is much slower on only some nights, as with bad autotuning.

The change detector would ignore each slow night as an outlier, so it gets the period's mean time.
"""

import math
from collections.abc import Iterator

import numpy

from kernelgate.compare.measured import main_baseline
from kernelgate.history.shapes import LARGE, Floats
from kernelgate.history.tracks import Track

_JUMP = math.log(LARGE)
# A period needs 5 upward jumps within 25 runs, and ends after 20 runs without one.
_JUMPS, _WITHIN_RUNS, _PAUSE_RUNS = 5, 25, 20
# It counts only if at least 10 runs came before it, with at most one jump in the last 40 of them.
_FEWEST_EARLIER_RUNS, _QUIET_RUNS = 10, 40


def with_periods_averaged(track: Track) -> Floats:
    """Returns the track's times, with the slow nights of each such period averaged in.

    Each slow time is replaced by the last fast one. The period is then scaled to its original mean.
    """
    times_us, logs = track.times_us.copy(), numpy.log(track.times_us)
    moves = numpy.diff(logs, prepend=logs[0])
    if (moves > _JUMP).sum() < _JUMPS:
        return times_us
    if name := main_baseline(track.baselines_us):  # ignore jumps that the baseline made too
        shared = numpy.diff(numpy.log(track.baselines_us[name]), prepend=numpy.nan)
        moves[abs(moves - shared) <= _JUMP] = 0
    for start, end in _periods(moves):
        is_slow = False
        for at in range(start, end):
            is_slow = moves[at] > (-_JUMP if is_slow else _JUMP)
            times_us[at] = times_us[at - 1 if is_slow else at]
        times_us[start:end] *= track.times_us[start:end].mean() / times_us[start:end].mean()
    return times_us


def _periods(moves: Floats) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each period. `moves` are the log ratios of consecutive runs."""
    ups, downs = numpy.flatnonzero(moves > _JUMP), numpy.flatnonzero(moves < -_JUMP)
    # Of several upward jumps in a row, only the last counts. The others are lasting steps.
    ups = ups[numpy.diff(numpy.searchsorted(downs, ups), append=len(downs) + 1) > 0]
    for chain in numpy.split(ups, numpy.flatnonzero(numpy.diff(ups) > _PAUSE_RUNS) + 1):
        if not any(chain[_JUMPS - 1 :] - chain[: 1 - _JUMPS] < _WITHIN_RUNS):
            continue
        start, last = int(chain[0]), int(chain[-1])
        if start >= _FEWEST_EARLIER_RUNS and sum((start - _QUIET_RUNS <= ups) & (ups < start)) < 2:
            back = int(next(iter(downs[downs > last]), last))
            yield start, len(moves) if len(moves) - last <= _PAUSE_RUNS else back
