"""Says how long each spec took in the history's last runs."""

import statistics
from collections import defaultdict
from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.history.series import read_history

_RUNS = 5


def past_durations_s(folder: Path) -> dict[str, float]:
    """Returns each spec's median duration, or nothing if the folder holds no run.

    A part that is not merged yet does not count, or the next part would get another split.
    """
    try:
        runs = read_history(folder).runs
    except InputError:
        return {}
    found = defaultdict[str, list[float]](list)
    for run in (run for run in runs if not run.shard):
        for spec, duration_s in run.durations_s.items():
            found[spec].append(duration_s)
    return {spec: statistics.median(own[-_RUNS:]) for spec, own in found.items()}
