"""What each change of a benchmark means: a regression that is open, fixed or accepted, or none."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy

from kernelgate.compare.accepted import Acceptance, Accepted
from kernelgate.git import Commit, Repository
from kernelgate.history.causes import BaselineMove, baseline_move, most_growth, work_growth
from kernelgate.history.detect import Change, find_changes
from kernelgate.history.intermittent import with_periods_averaged
from kernelgate.history.series import History, Run, Series
from kernelgate.history.shapes import LARGE, MIN_NIGHTS
from kernelgate.history.tracks import Track, tracks_of

# No change becomes `retired`, but stored verdicts have that state.
State = Literal["open", "fixed", "accepted", "machine", "not_reproduced", "retired", "faster"]

_IDLE_AFTER = timedelta(days=7)
_NEGLIGIBLE = 0.015  # of a logarithm
_MAX_BASELINE_FACTOR = 3  # times the change: a baseline that moved further had a cause of its own
_EARLY_STEP = 1.5
_MARGIN_RUNS = 3


@dataclass
class Shift:
    """`change`, `start` and `end` count the track's runs. `start:end` spans the two levels."""

    track: Track
    change: Change
    start: int
    end: int
    state: State
    baseline: BaselineMove | None = None
    explained_ratio: float = 1  # the part of `ratio` that the machine or new sizes explain
    note: str | None = None
    latest: Run | None = None  # on any track, if no change came after this one

    @property
    def series(self) -> Series:
        """That of the run `bad`."""
        return self.track.origins[self.change.last]

    @property
    def earlier_series(self) -> Series:
        """That of the run `good`."""
        return self.track.origins[max(self.change.earliest - 1, 0)]

    @property
    def ratio(self) -> float:
        return self.change.after / self.change.before

    @property
    def own_ratio(self) -> float:
        return self.ratio / self.explained_ratio

    @property
    def good(self) -> Run:
        """The last run that is surely before it."""
        return self.track.runs[max(self.change.earliest - 1, 0)]

    @property
    def bad(self) -> Run:
        """The first run that is surely after it."""
        return self.track.runs[self.change.last]

    @property
    def outer_runs(self) -> tuple[Run, Run]:
        """Runs well inside the two levels, in case the change was placed a little wrong."""
        before = max(self.change.earliest - 1 - _MARGIN_RUNS, self.start)
        return self.track.runs[before], self.latest or self.track.runs[self.end - 1]

    @property
    def has_new_software(self) -> bool:
        return self.earlier_series.fingerprint != self.series.fingerprint

    def commits_in(self, repository: Repository | None) -> tuple[Commit, Commit] | None:
        """Those of the witnesses, if it has the very code that they ran."""
        good, bad = (
            repository.known(run.commit) if repository else None for run in self.outer_runs
        )
        return (good, bad) if good and bad and not (good.dirty or bad.dirty) else None

    def apply_retiming(self, time_us: float | None) -> None:
        """Takes the result that its two commits are equally fast now, at `time_us`.

        A driver or a compiler can slow both commits and leave the baseline alone. That stays open.
        """
        definitions = {one.definition for one in (*_series_around(self), self.track.origins[-1])}
        is_real = self.own_ratio > LARGE or self.has_new_software
        is_slow = (time_us or math.inf) > self.change.after / math.sqrt(self.own_ratio)
        if self.baseline and len(definitions) == 1 and is_real and is_slow:
            self.note = f"{self.note}, but both are slow now, so look at the machine's software"
        else:
            self.state = "not_reproduced"


def find_shifts(history: History, accepted: Accepted) -> list[Shift]:
    """A regression stays open until it is fixed or accepted, also if it is no longer timed."""
    found, newest = [], history.newest
    for lineage in history.lineages().values():
        tracks = sorted(tracks_of(lineage), key=lambda track: track.runs[-1].order)
        shifts = [shift for track in tracks for shift in _shifts(track)]
        if not shifts:
            continue
        shifts.sort(key=lambda shift: shift.bad.order)
        shifts[-1].latest = tracks[-1].runs[-1]
        _accept(shifts, accepted)
        for track in tracks:
            _fix([s for s in shifts if s.track is track or _is_later_gain(s, track, tracks[-1])])
        last = max(run.started for series in lineage for run in series.runs)
        for shift in filter(_is_open, shifts if newest - last > _IDLE_AFTER else ()):
            shift.note = f"It has not been timed there since {last:%F}"
        found += shifts
    return found


def _shifts(track: Track) -> Iterator[Shift]:
    changes = find_changes(with_periods_averaged(track))
    changes = [*_early_step(track, changes), *changes]
    for index, change in enumerate(changes):
        if change.last < track.first_own:
            continue
        start = min(changes[index - 1].last, max(change.earliest - 1, 0)) if index else 0
        end = changes[index + 1].earliest if changes[index + 1 :] else len(track.runs)
        end = max(end, change.last + 1)
        state: State = "open" if change.after > change.before else "faster"
        shift = Shift(track, change, start, end, state, baseline_move(track, change, start, end))
        old, new = _series_around(shift)
        if change.kind == "drift" or (old.name, old.definition) == (new.name, new.definition):
            _attribute_to_machine(shift, old.fingerprint != new.fingerprint)
            yield shift
        elif _is_open(shift):
            # Under two sizes or names, times compare only roughly: only a large loss counts.
            if shift.baseline:
                expected = max(shift.baseline.size, work_growth(old.definition, new.definition))
            else:
                expected = most_growth(old.definition, new.definition)
            if math.log(shift.ratio) - expected > math.log(LARGE):
                shift.explained_ratio = math.exp(max(expected, 0))
                yield shift


def _early_step(track: Track, later: Sequence[Change]) -> Iterator[Change]:
    """A large slowdown after the first run or two, which are too few for the detector.

    A disturbance only slows a run, so even one fast run shows the earlier level. That is too
    little evidence if the commit stayed the same.
    """
    times_us, commits = track.times_us, [run.commit for run in track.runs[:MIN_NIGHTS]]
    level = later[0].before if later else float(numpy.median(times_us))
    room = later[0].earliest if later else len(times_us)
    for first in range(min(MIN_NIGHTS - 1, room - MIN_NIGHTS), 0, -1):
        if (commit := commits[first]) and commit == commits[0] and not commit.dirty:
            continue
        before = float(times_us[:first].max())
        if before * _EARLY_STEP < min(level, times_us[first : first + MIN_NIGHTS].min()):
            yield Change("step", first, first, first, before, level)
            return


def _series_around(shift: Shift) -> tuple[Series, Series]:
    """The series just outside the change. The detector cannot part two events that are closer."""
    before = max(shift.change.earliest - MIN_NIGHTS, shift.start)
    after = min(shift.change.last + MIN_NIGHTS, shift.end) - 1
    return shift.track.origins[before], shift.track.origins[after]


def _attribute_to_machine(shift: Shift, new_software: bool) -> None:
    """Takes the baseline's share off the change. If only noise is left, it is the machine's."""
    if (baseline := shift.baseline) is None:
        if _came_without_a_commit(shift):
            shift.state, shift.note = "machine", "the commit was the same before and after"
        return
    sign = 1 if shift.ratio > 1 else -1
    size, shared = sign * math.log(shift.ratio), sign * baseline.size
    if shared >= _MAX_BASELINE_FACTOR * size and not new_software:
        return
    if size - shared < min(max(_NEGLIGIBLE, min(baseline.margin, size / 3)), size / 2):
        moved = f"the baseline `{baseline.name}` moved by {math.expm1(baseline.size):+.1%} with it"
        shift.state, shift.note = "machine", moved
    if shift.state == "machine" or shared > max(_NEGLIGIBLE, baseline.margin):
        shift.explained_ratio = math.exp(sign * min(shared, size))


def _came_without_a_commit(shift: Shift) -> bool:
    """The commit from before it must be near the new level too: a later one may have added more."""
    first, last = shift.outer_runs[0].commit, shift.bad.commit
    if not (first and last and first.id == last.id) or first.dirty or last.dirty:
        return False
    later = range(shift.change.last, shift.end)
    same = [at for at in later if shift.track.runs[at].commit == last]
    return bool(shift.change.after < LARGE * shift.track.times_us[same].max())


def _accept(shifts: Sequence[Shift], accepted: Accepted) -> None:
    """A line serves one regression of a track, the latest that it can."""
    used: set[tuple[Track, int]] = set()

    def fits(line: Acceptance, shift: Shift) -> bool:
        unused = (shift.track, id(line)) not in used
        names = {series.name for series in shift.track.origins[shift.change.last :]}
        return unused and any(line.covers(name, "time", shift.own_ratio) for name in names)

    for shift in filter(_is_open, reversed(shifts)):
        lines = accepted.since(shift.outer_runs[0].commit)
        if line := next((line for line in reversed(lines) if fits(line, shift)), None):
            used.add((shift.track, id(line)))
            shift.state, shift.note = "accepted", line.reason


def _fix(shifts: Sequence[Shift]) -> None:
    """A gain undoes the regression of its own size, or else goes to the open ones, latest first."""
    unfixed: list[tuple[Shift, float]] = []
    for shift in shifts:
        if shift.state in ("open", "accepted"):
            unfixed.append((shift, math.log(shift.own_ratio)))
        elif shift.ratio < 1:
            gain = -math.log(shift.own_ratio)
            unfixed.sort(
                key=lambda one: (abs(one[1] - gain) < _fix_tolerance(one[0]), _is_open(one[0]))
            )
            for index in reversed(range(len(unfixed))):
                if gain <= 0 or not _can_fix(shift, unfixed[index][0]):
                    continue
                regression, size = unfixed.pop(index)
                if size - gain > _fix_tolerance(regression):
                    unfixed.insert(index, (regression, size - gain))
                elif _is_open(regression):
                    regression.state, regression.note = "fixed", f"by {shift.bad.label}"
                gain -= size


def _is_later_gain(shift: Shift, ended: Track, newest: Track) -> bool:
    """A gain on the newest track counts for a track that ended too early to show it."""
    end = ended.runs[1 - MIN_NIGHTS :][0]
    return shift.track is newest and shift.ratio < 1 and shift.bad.order >= end.order


def _can_fix(gain: Shift, regression: Shift) -> bool:
    """A gain that came with a change of the machine fixes only a regression that did too."""
    if gain.state == "faster" and not gain.has_new_software:
        return True
    return regression.has_new_software or regression.explained_ratio != 1


def _is_open(shift: Shift) -> bool:
    return shift.state == "open"


def _fix_tolerance(regression: Shift) -> float:
    return min(_NEGLIGIBLE, math.log(regression.own_ratio) / 2)
