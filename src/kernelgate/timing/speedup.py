"""Computes a speed-up and its confidence interval from samples that were taken in turns."""

import math
import statistics
from collections.abc import Sequence
from itertools import chain

from kernelgate.figures import Speedup

Turns = Sequence[Sequence[float]]


def speedup(baseline: str, theirs: Turns, own: Turns) -> Speedup:
    """Returns the baseline's median time over the candidate's, with a 95% interval.

    The samples of one turn are correlated, since they share the same clocks and disturbances. So
    each pair of turns counts as one observation.
    """
    from scipy.special import stdtrit  # slow to import, and a check does not need it

    ratio = statistics.median(chain(*theirs)) / statistics.median(chain(*own))
    logs = [
        math.log(statistics.median(a) / statistics.median(b))
        for a, b in zip(theirs, own, strict=True)
    ]
    spread = math.exp(stdtrit(len(logs) - 1, 0.975) * statistics.stdev(logs) / math.sqrt(len(logs)))
    return Speedup(baseline=baseline, ratio=ratio, low=ratio / spread, high=ratio * spread)
