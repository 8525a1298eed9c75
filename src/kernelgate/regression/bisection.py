"""Times the commits around a slowdown, to confirm it and to find the commit that caused it."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kernelgate.compare.comparison import Compared, Culprit
from kernelgate.compare.measured import Fingerprint
from kernelgate.errors import InputError, MachineError, NeedsGpuError
from kernelgate.git import Commit
from kernelgate.history.shifts import Shift
from kernelgate.machine import describe_environment
from kernelgate.record import MACHINE_FAULT, NEEDS_GPU
from kernelgate.regression.revisions import UNBUILT, Revisions

_log = logging.getLogger("kernelgate")


def retime(revisions: Revisions, shift: Shift, good: Commit, bad: Commit) -> None:
    """Times an open regression's commits again, and clears it if the slowdown does not appear."""
    series, here = shift.series, describe_environment()
    devices = {Fingerprint.of(here, one).device for one in ("cpu", revisions.settings.device)}
    half = (shift.own_ratio - 1) / 2
    try:
        if series.fingerprint.device not in devices:
            raise MachineError(f"this machine has no {series.fingerprint.device}")
        # Lower the threshold for a small slowdown, so that the measurement can detect it.
        threshold = min(revisions.threshold, half)
        found = _time(revisions, series.name, good, bad, threshold, everything=True)
    except MachineError as error:
        shift.note = f"It was not timed again: {error}"
        return
    if found.ratio is None or found.high is None:
        shift.note = f"It was not timed again: {found.note}"
        return
    shift.note = f"Timed in turns, {bad.short} against {good.short} is {found.change}"
    if not found.fails and found.ratio < 1 + half and found.high < shift.own_ratio:
        shift.apply_retiming(found.head_us)


def find_culprit(revisions: Revisions, name: str, good: Commit, bad: Commit) -> Culprit:
    """Bisects from `good` to `bad`. If the result is a merge, bisects the merged branch too."""
    repository = revisions.checkouts.repository
    line = repository.line(good, bad)
    names: dict[int, str] = {}  # the benchmark's name by commit index, as it may be renamed

    def time(first: int, last: int, threshold: float) -> Compared:
        ends = [repository.commit(line[index]) for index in (first, last)]
        known = names.get(first, name)
        found = _time(revisions, known, ends[0], ends[1], threshold, everything=False)
        names.update({first: found.base_name or known, last: found.name})
        change = found.change or found.note
        _log.info("%s: %s against %s: %s", name, ends[1].short, ends[0].short, change)
        return found

    whole = time(0, len(line) - 1, revisions.threshold)
    if whole.verdict != "slower" or whole.ratio is None:
        why = whole.note if whole.ratio is None else f"its time changed by {whole.interval}"
        error = MachineError if whole.verdict == "cannot_tell" else InputError
        between = f"between {good.short} and {bad.short}"
        raise error(f"no slowdown of {name} was measured {between}: {why}")
    low, high = _narrow(len(line), whole.ratio, time)
    step = whole if high - low == len(line) - 1 else time(low, high, revisions.threshold)
    commits = tuple(map(repository.commit, line[low + 1 : high + 1]))
    parent = repository.commit(line[low])
    merged = [one for one in repository.parents(commits[-1]) if one.id != parent.id]
    if len(commits) == len(merged) == 1 and step.verdict == "slower":
        with suppress(InputError, MachineError):  # if this fails, report the merge commit
            start = repository.merge_base(parent, merged[0])
            inner = find_culprit(revisions, step.name, start, merged[0])
            return inner.model_copy(update={"benchmark": name, "whole": whole})
    return Culprit(benchmark=name, commits=commits, parent=parent, whole=whole, step=step)


def _time(
    revisions: Revisions, name: str, base: Commit, head: Commit, threshold: float, everything: bool
) -> Compared:
    choice = replace(
        revisions, benchmark=name, costs=False, threshold=threshold, everything=everything
    )
    try:
        builder = choice.compare(base, head)
    except InputError as error:  # a commit with an invalid spec cannot be timed
        return Compared(
            name=name, verdict="not_run", note=revisions.checkouts.restore_paths(str(error))
        )
    for finding in (finding for verdict in builder.verdicts for finding in verdict.findings):
        if finding.code in (NEEDS_GPU, MACHINE_FAULT):
            raise (NeedsGpuError if finding.code == NEEDS_GPU else MachineError)(finding.message)
    if unbuilt := next((finding for finding in builder.remarks if finding.code == UNBUILT), None):
        return Compared(name=name, verdict="not_run", note=unbuilt.message)
    absent = Compared(name=name, verdict="not_run", note="neither commit has that benchmark")
    return next(iter(builder.benchmarks), absent)


def _narrow(
    count: int, ratio: float, time: Callable[[int, int, float], Compared]
) -> tuple[int, int]:
    """Returns the indices of the last commit with under half the slowdown, and the first over."""
    low, high, half, broken = 0, count - 1, math.sqrt(ratio), set[int]()
    while left := [index for index in range(low + 1, high) if index not in broken]:
        middle = min(left, key=lambda index: abs(2 * index - low - high))
        found = time(0, middle, half - 1)
        if found.verdict == "skipped" or (found.ratio and found.ratio <= half):
            low = middle
        elif found.ratio:
            high = middle
        else:
            broken.add(middle)
    return low, high
