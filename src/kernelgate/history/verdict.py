"""The verdict on a history, as findings and as JSON."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy
from pydantic import ValidationError

from kernelgate.compare.accepted import how_to_accept
from kernelgate.compare.measured import Fingerprint
from kernelgate.compare.saved import first_complaint, read_json
from kernelgate.errors import InputError
from kernelgate.git import Commit
from kernelgate.history.series import History, Series
from kernelgate.history.shapes import MIN_NIGHTS
from kernelgate.history.shifts import Shift, State
from kernelgate.record import Finding, Status, Verdict, warn
from kernelgate.value import Value

_FEWEST_RUNS, _EDGE_RUNS, _MOST_LISTED = 8, 5, 10
_NOTABLE_JUMP, _NOTABLE_SPIKE = 1.03, 1.25


class SeriesChange(Value):
    """It came after the commit `good`, and no later than `bad`."""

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


class HistoryCheck(Verdict):
    version: Literal[1] = 1
    runs: int
    series: int
    changes: tuple[SeriesChange, ...]


def judge(history: History, shifts: Sequence[Shift]) -> HistoryCheck:
    regressions = [finding_of(shift) for shift in shifts if shift.state == "open"]
    return HistoryCheck(
        status=Status.REJECTED if regressions else Status.PASSED,
        findings=(*regressions, *remarks(history)),
        runs=len(history.runs),
        series=len(history.series),
        changes=tuple(map(_change, shifts)),
    )


def describe(shift: Shift) -> str:
    change, good, bad = shift.change, shift.good, shift.bad
    how = {"step": "stepped", "drift": "drifted"}[change.kind]
    size = f"by {shift.ratio - 1:+.1%}, from {change.before:.4g} to {change.after:.4g} us"
    span = f"after {good.label} and by {bad.label}"
    if good.commit and bad.commit:
        same = good.commit.id == bad.commit.id
        span = f"with {bad.label} on both sides" if same else f"in {good.label}..{bad.label}"
    return f"{shift.series.name} {how} {size}, {span}, on {shift.series.fingerprint.device}"


def remarks(history: History) -> Iterator[Finding]:
    """What the detector cannot judge."""
    for message in history.damaged:
        yield warn("damaged_file", f"{message}. It was left out.")
    begun = defaultdict[tuple[str, str], list[tuple[Series, Series]]](list)
    for old, new in pairwise(history.series):
        if old.name == new.name and old.fingerprint != new.fingerprint:
            begun[str(new.fingerprint), str(old.fingerprint)].append((old, new))
        elif old.name == new.name and len(new.runs) < _FEWEST_RUNS:
            begun[f"{new.name} with {new.definition}", str(old.definition)].append((old, new))
    for (now, before), pairs in begun.items():
        first = min((new.runs[0] for _, new in pairs), key=lambda run: run.order)
        said = f"{len(pairs)} new series began at {first.label}: {now}, after {before}"
        jumps = {
            new.name: _jump(old, new) for old, new in pairs if old.definition == new.definition
        }
        yield warn("new_series", said + _listed(". Slower since then", jumps, _NOTABLE_JUMP))
    latest = {one.name: one for one in history.series}.values()
    spikes = {one.name: _spike(one) for one in latest if one.runs[-1] is history.runs[-1]}
    if said := _listed("Slower in the last run, which may be a bad night", spikes, _NOTABLE_SPIKE):
        yield warn("slow_night", said)
    if young := sum(len(one.runs) < _FEWEST_RUNS for one in latest):
        said = f"a change may not show yet in {young} series of fewer than {_FEWEST_RUNS} runs"
        yield warn("short_series", said)


def _jump(old: Series, new: Series) -> float:
    return float(numpy.median(new.times_us[:_EDGE_RUNS]) / numpy.median(old.times_us[-_EDGE_RUNS:]))


def _spike(series: Series) -> float:
    """Against all but the runs that are too few for a step."""
    earlier = series.times_us[-_FEWEST_RUNS - MIN_NIGHTS : 1 - MIN_NIGHTS]
    return float(series.times_us[-1] / earlier.max()) if len(earlier) else 1


def _listed(title: str, ratios: Mapping[str, float], least: float) -> str:
    worst = sorted((name for name in ratios if ratios[name] > least), key=lambda n: -ratios[n])
    shown = ", ".join(f"{name} {ratios[name] - 1:+.0%}" for name in worst[:_MOST_LISTED])
    more = f", and {len(worst) - _MOST_LISTED} more" if worst[_MOST_LISTED:] else ""
    return f"{title}: {shown}{more}" if worst else ""


def finding_of(shift: Shift) -> Finding:
    name, good, bad = shift.series.name, shift.good.commit, shift.bad.commit
    sentences = [describe(shift), shift.note, how_to_accept(name, "time", shift.ratio)]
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
    )


def recall(shifts: Sequence[Shift], path: Path) -> None:
    """Takes over what a check found by timing commits again, from its JSON."""
    try:
        check = HistoryCheck.model_validate(read_json(path))
    except ValidationError as error:
        cause = f"not the JSON of `history check`: {first_complaint(error)}"
        raise InputError.at(path, None, cause) from None
    timed = {(c.benchmark, c.fingerprint, c.before_us, c.after_us): c for c in check.changes}
    for shift in (shift for shift in shifts if shift.state == "open"):
        series, change = shift.series, shift.change
        found = timed.get((series.name, series.fingerprint, change.before, change.after))
        if found and found.state in ("open", "not_reproduced"):
            shift.state, shift.note = found.state, found.note
