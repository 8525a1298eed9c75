"""Turns the changes in a history into findings, and into the JSON of `history check`."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy
from pydantic import Field, ValidationError

from kernelgate.compare.accepted import how_to_accept
from kernelgate.compare.measured import Fingerprint
from kernelgate.compare.saved import first_error, read_json
from kernelgate.errors import InputError
from kernelgate.git import Commit
from kernelgate.history.series import History, Series
from kernelgate.history.shapes import LARGE, MIN_NIGHTS
from kernelgate.history.shifts import Shift, State
from kernelgate.history.store import HOW_TO_REPAIR
from kernelgate.history.tracks import Track, tracks_of
from kernelgate.record import Finding, Status, Verdict, warn
from kernelgate.shard import Shard
from kernelgate.text import time_text
from kernelgate.value import Value

_FEWEST_RUNS, _EDGE_RUNS, _MOST_LISTED, _MOST_DAMAGED = 8, 5, 10, 100
_NOTABLE_JUMP = 1.03
ONE_NIGHT = timedelta(days=1)


class SeriesChange(Value):
    """A change as the JSON lists it. It came after the commit `good`, and no later than `bad`."""

    benchmark: str
    fingerprint: Fingerprint
    kind: Literal["step", "drift"]
    state: State
    before_us: float
    after_us: float
    ratio: float
    good: Commit | None
    bad: Commit | None
    note: str | None
    own_ratio: float | None = None  # `ratio` without what the baseline or new sizes explain


class HistoryCheck(Verdict):
    version: Literal[1] = 1
    runs: int
    series: int
    changes: tuple[SeriesChange, ...]
    # If only one part of a suite was judged, these three are from that part's record.
    shard: Shard | None = Field(default=None, exclude_if=lambda value: value is None)
    started: datetime | None = Field(default=None, exclude_if=lambda value: value is None)
    commit: Commit | None = Field(default=None, exclude_if=lambda value: value is None)


def judge(history: History, shifts: Sequence[Shift], finds: Sequence[Finding] = ()) -> HistoryCheck:
    """`finds` has a finding for each open find."""
    regressions = [finding_of(shift) for shift in shifts if shift.state == "open"]
    otherwise = Status.NOT_RUN if history.damaged else Status.PASSED
    return HistoryCheck(
        status=Status.INCORRECT if finds else Status.REJECTED if regressions else otherwise,
        findings=(*finds, *regressions, *remarks(history)),
        runs=len(history.runs),
        series=len(history.series),
        changes=tuple(map(_change, shifts)),
    )


def describe(shift: Shift) -> str:
    change, good, bad = shift.change, shift.good, shift.bad
    how = {"step": "stepped", "drift": "drifted"}[change.kind]
    times = f"from {time_text(change.before)} to {time_text(change.after)} µs"
    size = f"by {shift.ratio - 1:+.1%}, {times}"
    span = f"between {good.label} (good) and {bad.label} (bad)"
    if good.commit and bad.commit:
        same = good.commit.id == bad.commit.id
        commits = f"{good.label}..{bad.label} (good..bad)"
        span = f"with {bad.label} on both sides" if same else f"in {commits}"
    where = f"on {shift.series.fingerprint.device}"
    if shift.earlier_series is not shift.series:
        where += f", with {what_changed(shift.earlier_series, shift.series)}"
    return f"{shift.series.name} {how} {size}, {span}, {where}"


def explained_part(shift: Shift) -> str | None:
    """Returns a sentence on how much of a slowdown the baseline or new sizes explain, if any."""
    if shift.explained_ratio <= 1:
        return None
    cause = "The amount of work"
    if shift.baseline and math.isclose(math.log(shift.explained_ratio), shift.baseline.size):
        cause = f"The baseline `{shift.baseline.name}`"
    moved, left = shift.explained_ratio - 1, shift.own_ratio - 1
    return f"{cause} moved by {moved:+.1%}, which leaves {left:+.1%}"


def what_changed(old: Series, new: Series) -> str:
    before, after = asdict(old.fingerprint), asdict(new.fingerprint)
    changed = [f"{part} {now}" for part, now in after.items() if now and now != before[part]]
    otherwise = "new sizes" if old.name == new.name else "a new name"
    return changed[0].removeprefix("device ") if changed else otherwise


def remarks(history: History) -> Iterator[Finding]:
    """Yields findings on what the detector cannot judge: damaged files, and too few runs."""
    for message in history.damaged[:_MOST_DAMAGED]:
        yield Finding(code="damaged_file", message=message)
    if more := len(history.damaged[_MOST_DAMAGED:]):
        yield Finding(code="damaged_file", message=f"{more} more files cannot be read")
    if history.damaged:
        yield warn("damaged_file", HOW_TO_REPAIR)
    begun = defaultdict[tuple[str, str], list[tuple[Series, Series]]](list)
    for old, new in pairwise(history.series):
        if old.name == new.name and old.fingerprint != new.fingerprint:
            begun[str(new.fingerprint), str(old.fingerprint)].append((old, new))
        elif old.name == new.name and len(new.runs) < _FEWEST_RUNS:
            begun[f"{new.name} with {new.definition}", str(old.definition)].append((old, new))
    for (now, before), pairs in begun.items():
        first = min((new.runs[0] for _, new in pairs), key=lambda run: run.order)
        said = f"{len(pairs)} new series began at {first.label}: {now}, after {before}"
        jumps = {new.name: jump(old, new) for old, new in pairs if old.definition == new.definition}
        yield warn("new_series", said + _listed(". Slower since then", jumps, _NOTABLE_JUMP))
    current = list(current_tracks(history))
    spikes = {track.origins[-1].name: spike(track) for track in sorted(current, key=spike)}
    if said := _listed("Slower in the last run, which may be a bad night", spikes, LARGE):
        yield warn("slow_night", said)
    if young := sum(len(track.runs) < _FEWEST_RUNS for track in current):
        said = f"a change may not show yet in {young} series of fewer than {_FEWEST_RUNS} runs"
        yield warn("short_series", said)


def current_tracks(history: History) -> Iterator[Track]:
    """Yields the tracks that had a run in the history's last night, on any runner."""
    newest = history.newest
    for track in (track for one in history.lineages().values() for track in tracks_of(one)):
        if track.runs[-1] is history.runs[-1] or newest - track.runs[-1].started < ONE_NIGHT:
            yield track


def jump(old: Series, new: Series) -> float:
    """Returns the median of the first times of `new`, over that of the last times of `old`."""
    return float(numpy.median(new.times_us[:_EDGE_RUNS]) / numpy.median(old.times_us[-_EDGE_RUNS:]))


def spike(track: Track) -> float:
    """Returns the last time over the slowest recent time at the same sizes.

    The run just before the last is left out if there are others, because it may be slow as well.
    """
    recent = range(len(track.runs))[-_FEWEST_RUNS - MIN_NIGHTS : -1]
    same = [at for at in recent if track.origins[at].definition == track.origins[-1].definition]
    earlier = same[: 2 - MIN_NIGHTS] or same
    return float(track.times_us[-1] / track.times_us[earlier].max()) if earlier else 1


def _listed(title: str, ratios: Mapping[str, float], least: float) -> str:
    worst = sorted((name for name in ratios if ratios[name] > least), key=lambda n: -ratios[n])
    shown = ", ".join(f"{name} {ratios[name] - 1:+.0%}" for name in worst[:_MOST_LISTED])
    more = f", and {len(worst) - _MOST_LISTED} more" if worst[_MOST_LISTED:] else ""
    return f"{title}: {shown}{more}" if worst else ""


def finding_of(shift: Shift) -> Finding:
    name, good, bad = shift.series.name, shift.good.commit, shift.bad.commit
    accept = how_to_accept(name, "time", shift.own_ratio)
    sentences = [describe(shift), explained_part(shift), shift.note, accept]
    again = None
    if shift.series.spec and good and bad and good.id != bad.id:
        again = shlex.join(["kernelgate", "bisect", good.id[:10], bad.id[:10], "--benchmark", name])
    return Finding(code="slower", message=". ".join(filter(None, sentences)), reproduce=again)


def _change(shift: Shift) -> SeriesChange:
    return SeriesChange(
        benchmark=shift.series.name,
        fingerprint=shift.series.fingerprint,
        kind=shift.change.kind,
        state=shift.state,
        before_us=shift.change.before,
        after_us=shift.change.after,
        ratio=shift.ratio,
        good=shift.good.commit,
        bad=shift.bad.commit,
        note=shift.note,
        own_ratio=shift.own_ratio,
    )


def recall(shifts: Sequence[Shift], path: Path) -> None:
    """Updates `shifts` with the results of retiming, from the JSON of an earlier check."""
    try:
        check = HistoryCheck.model_validate(read_json(path))
    except ValidationError as error:
        cause = f"not the JSON of `history check`: {first_error(error)}"
        raise InputError.at(path, None, cause) from None
    timed = {(c.benchmark, c.fingerprint, c.before_us, c.after_us): c for c in check.changes}
    for shift in (shift for shift in shifts if shift.state == "open"):
        series, change = shift.series, shift.change
        found = timed.get((series.name, series.fingerprint, change.before, change.after))
        if found and found.state in ("open", "not_reproduced"):
            shift.state, shift.note = found.state, found.note
