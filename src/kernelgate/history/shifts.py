"""What each change of a series means: a regression that is open, fixed or accepted, or none."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy

from kernelgate.compare.accepted import Acceptance, Accepted
from kernelgate.compare.measured import main_baseline
from kernelgate.git import Commit, Repository
from kernelgate.history.detect import Change, find_changes
from kernelgate.history.series import History, Run, Series
from kernelgate.history.shapes import Floats

State = Literal["open", "fixed", "accepted", "machine", "not_reproduced", "retired", "faster"]

_RETIRED_AFTER = timedelta(days=7)
_NEGLIGIBLE = 0.015  # of a logarithm
_MOST_EXCESS = 2  # a baseline that moved far more had a cause of its own
_BASELINE_RUNS = 20
_SAFE_RUNS = 3


@dataclass
class Shift:
    """`start` and `end` bound the runs of the levels on each side, as a slice does."""

    series: Series
    change: Change
    start: int
    end: int
    state: State
    note: str | None = None
    latest: Run | None = None  # under any driver, if no change came after this one

    @property
    def ratio(self) -> float:
        return self.change.after / self.change.before

    @property
    def good(self) -> Run:
        """The last run that is surely before it."""
        return self.series.runs[max(self.change.earliest - 1, 0)]

    @property
    def bad(self) -> Run:
        """The first run that is surely after it."""
        return self.series.runs[self.change.last]

    @property
    def witnesses(self) -> tuple[Run, Run]:
        """Runs well inside the two levels, in case the change was placed a little wrong."""
        before = max(self.change.earliest - 1 - _SAFE_RUNS, self.start)
        return self.series.runs[before], self.latest or self.series.runs[self.end - 1]

    def commits_in(self, repository: Repository | None) -> tuple[Commit, Commit] | None:
        """Those of the witnesses, if it has the very code that they ran."""
        good, bad = (repository.known(run.commit) if repository else None for run in self.witnesses)
        return (good, bad) if good and bad and not (good.dirty or bad.dirty) else None


def find_shifts(history: History, accepted: Accepted) -> list[Shift]:
    """An open regression outlasts its series: a new driver does not fix it."""
    now = datetime.now(UTC)  # a runner with a wrong clock retires nothing
    newest = max((run.started for run in history.runs if run.started <= now), default=now)
    found = []
    for lineage in history.lineages().values():
        shifts = sorted((s for one in lineage for s in _shifts(one)), key=lambda s: s.bad.order)
        if shifts:
            shifts[-1].latest = max((one.runs[-1] for one in lineage), key=lambda run: run.order)
        _accept(shifts, accepted)
        _fix(shifts)
        _retire(shifts, lineage, newest)
        found += shifts
    return found


def _shifts(series: Series) -> Iterator[Shift]:
    changes = find_changes(series.times_us)
    for index, change in enumerate(changes):
        start = min(changes[index - 1].last, max(change.earliest - 1, 0)) if index else 0
        end = changes[index + 1].earliest if changes[index + 1 :] else len(series.runs)
        state: State = "open" if change.after > change.before else "faster"
        shift = Shift(series, change, start, max(end, change.last + 1), state)
        if note := _why_the_machines(shift):
            shift.state, shift.note = "machine", note
        yield shift


def _why_the_machines(shift: Shift) -> str | None:
    baselines, size = shift.series.baselines_us, math.log(shift.ratio)
    if name := main_baseline(baselines):
        shared = _baseline_size(baselines[name], shift)
        rest = (size - shared) * math.copysign(1, size)
        if -_MOST_EXCESS * abs(size) < rest < min(max(_NEGLIGIBLE, abs(size) / 3), abs(size) / 2):
            return f"the baseline `{name}` moved by {math.expm1(shared):+.1%} with it"
        return None
    first, last = shift.witnesses[0].commit, shift.bad.commit
    if first and last and first.id == last.id and not (first.dirty or last.dirty):
        return "the commit was the same before and after"
    return None


def _baseline_size(times_us: Floats, shift: Shift) -> float:
    """The logarithm of the baseline's own change at that place, and 0 if it was not timed."""
    change, logs = shift.change, numpy.log(times_us)
    if change.kind == "drift":
        span = logs[change.first : change.last + 1]
        timed = numpy.flatnonzero(~numpy.isnan(span))
        if (half := len(timed) // 2) == 0:
            return 0
        early, late = timed[:half], timed[-half:]
        return float(numpy.median((span[late] - span[early]) / (late - early)) * len(span))
    before = logs[max(shift.start, change.first - _BASELINE_RUNS) : change.first]
    after = logs[change.first : min(shift.end, change.first + _BASELINE_RUNS)]
    if numpy.isnan(before).all() or numpy.isnan(after).all():
        return 0
    return float(numpy.nanmedian(after) - numpy.nanmedian(before))


def _accept(shifts: Sequence[Shift], accepted: Accepted) -> None:
    """A line serves one regression of a series, the latest that it can."""
    used: set[tuple[Series, int]] = set()

    def fits(line: Acceptance, shift: Shift) -> bool:
        unused = (shift.series, id(line)) not in used
        return unused and line.covers(shift.series.name, "time", shift.ratio)

    for shift in (shift for shift in reversed(shifts) if shift.state == "open"):
        lines = accepted.since(shift.witnesses[0].commit)
        if line := next((line for line in reversed(lines) if fits(line, shift)), None):
            used.add((shift.series, id(line)))
            shift.state, shift.note = "accepted", line.reason


def _fix(shifts: Sequence[Shift]) -> None:
    """A gain undoes the regression of its own size, or else goes to the open ones, latest first."""
    owed: list[tuple[Shift, float]] = []
    for shift in shifts:
        if shift.state in ("open", "accepted"):
            owed.append((shift, math.log(shift.ratio)))
        elif shift.state == "faster":
            gain = -math.log(shift.ratio)
            owed.sort(key=lambda debt: (abs(debt[1] - gain) < _slack(debt[0]), _is_open(debt[0])))
            while owed and gain > 0:
                regression, debt = owed.pop()
                if debt - gain > _slack(regression):
                    owed.append((regression, debt - gain))
                elif _is_open(regression):
                    regression.state, regression.note = "fixed", f"by {shift.bad.label}"
                gain -= debt


def _is_open(shift: Shift) -> bool:
    return shift.state == "open"


def _slack(regression: Shift) -> float:
    return min(_NEGLIGIBLE, math.log(regression.ratio) / 2)


def _retire(shifts: Sequence[Shift], lineage: Sequence[Series], newest: datetime) -> None:
    for shift in filter(_is_open, shifts):
        last = max(run.started for series in lineage for run in series.runs)
        if newest - last > _RETIRED_AFTER:
            shift.state, shift.note = "retired", f"it has not been timed there since {last:%F}"
