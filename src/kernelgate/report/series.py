"""Formats the history's series and its verdict as text, Markdown and JSON."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from kernelgate.history.series import Series
from kernelgate.history.shifts import Shift
from kernelgate.history.verdict import HistoryCheck, describe
from kernelgate.report import markdown
from kernelgate.report.terminal import findings_text
from kernelgate.text import harmless, table, words

_MOST_PAST = 20


def check_text(check: HistoryCheck, shifts: Sequence[Shift]) -> str:
    lines = [*_past(shifts), findings_text(check.findings), _totals(check)]
    return harmless("\n".join(filter(None, lines)))


def check_summary(check: HistoryCheck, shifts: Sequence[Shift]) -> str:
    past = "\n".join(f"- {markdown.code(line)}" for line in _past(shifts))
    return markdown.page(_totals(check), check.findings, markdown.folded("Other changes", past))


def overview(series: Sequence[Series], shifts: Sequence[Shift]) -> list[str]:
    latest = {shift.series: shift for shift in shifts if shift.state != "open"}
    latest |= {shift.series: shift for shift in shifts if shift.state == "open"}
    heads = ["benchmark", "machine", "last change", "runs", "first µs", "latest µs"]
    rows = [
        (
            *(one.name, one.fingerprint, _brief(latest[one]) if one in latest else "-"),
            *(len(one.runs), f"{one.times_us[0]:.2f}", f"{one.times_us[-1]:.2f}"),
        )
        for one in series
    ]
    return table(heads, rows, 3)


def runs_text(series: Series, shifts: Sequence[Shift]) -> list[str]:
    own = (shift for shift in shifts if shift.series.lineage == series.lineage)
    marks = {shift.track.runs[shift.change.first]: _brief(shift) for shift in own}
    rows = [
        (
            *(f"{run.started:%F %H:%M}", run.commit.short if run.commit else "-"),
            *(((run.commit and run.commit.subject) or "")[:50], marks.get(run, "")),
            f"{series.times_us[index]:.2f}",
        )
        for index, run in enumerate(series.runs)
    ]
    title = ", ".join(filter(None, [series.name, series.definition, str(series.fingerprint)]))
    return [harmless(title), *table(["started", "commit", "subject", "change", "µs"], rows, 4), ""]


def series_json(series: Sequence[Series]) -> str:
    runs = {
        run: {
            "started": run.started.isoformat(),
            "commit": run.commit and run.commit.model_dump(mode="json"),
        }
        for run in {run for one in series for run in one.runs}
    }

    def point(one: Series, index: int) -> dict[str, object]:
        timed = {n: t[index] for n, t in one.baselines_us.items() if not math.isnan(t[index])}
        return {**runs[one.runs[index]], "time_us": one.times_us[index], "baselines_us": timed}

    listed = [
        {
            "benchmark": one.name,
            "fingerprint": asdict(one.fingerprint),
            "definition": one.definition,
            "runs": [point(one, index) for index in range(len(one.runs))],
        }
        for one in series
    ]
    return json.dumps({"version": 1, "series": listed})


def _past(shifts: Sequence[Shift]) -> list[str]:
    """Returns a line for each of the latest changes, except the open regressions."""
    past = sorted((one for one in shifts if one.state != "open"), key=lambda one: one.bad.order)
    return [
        f"{words(one.state)}: {describe(one)}" + (f" ({one.note})" if one.note else "")
        for one in past[-_MOST_PAST:]
    ]


def _brief(shift: Shift) -> str:
    return f"{shift.change.kind} {shift.ratio - 1:+.1%}, {words(shift.state)}"


def _totals(check: HistoryCheck) -> str:
    states = Counter(words(change.state) for change in check.changes)
    changes = ", ".join(f"{count} {state}" for state, count in states.items()) or "none"
    sizes = f"{check.runs} run{'s' * (check.runs > 1)}, {check.series} series"
    return f"kernelgate history check: {check.status} ({sizes}; changes: {changes})"
