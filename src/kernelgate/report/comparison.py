"""Formats a comparison of two revisions for a terminal and for a job summary."""

import shlex
from collections import Counter

from kernelgate.compare.comparison import Compared, Comparison, Culprit, Side
from kernelgate.record import Status
from kernelgate.report import markdown
from kernelgate.report.terminal import findings_text
from kernelgate.text import harmless, table, time_text, words

_HEADS = ("benchmark", "verdict", "base µs", "head µs", "change", "interval")
_ORDER = ("slower", "cannot_tell", "faster", "not_run", "changed", "new", "removed", "same")


def text(comparison: Comparison) -> str:
    shown = _shown(comparison)
    lines = [
        f"{_side(comparison.head)} against {_side(comparison.base)}",
        *table(_HEADS, [_row(one) for one in shown], 2),
        *(f"{one.name}: {one.note}" for one in shown if one.ratio and one.note),
        findings_text(comparison.findings),
        f"kernelgate compare: {_totals(comparison)}",
    ]
    return harmless("\n".join(filter(None, lines)))


def summary(comparison: Comparison) -> str:
    shown, head, base = _shown(comparison), _side(comparison.head), _side(comparison.base)
    same = [_row(one) for one in shown if one.verdict == "same"]
    return markdown.page(
        f"kernelgate compare: {_totals(comparison)}",
        comparison.findings,
        f"{markdown.code(head)} against {markdown.code(base)}. The intervals hold together at "
        f"{comparison.confidence:.0%}.",
        markdown.table(_HEADS, [_row(one) for one in shown if one.verdict != "same"], 2),
        _how_to_reproduce(comparison),
        markdown.folded(f"{len(same)} the same", markdown.table(_HEADS, same, 2)),
    )


def _how_to_reproduce(comparison: Comparison) -> str:
    if comparison.status is Status.PASSED or not (base := comparison.base.commit):
        return ""
    again = ["kernelgate", "compare", base.id[:10], f"--threshold={comparison.threshold * 100:g}"]
    return f"Reproduce it in a checkout of the change, with {markdown.code(shlex.join(again))}."


def culprit_text(culprit: Culprit) -> str:
    step, several = culprit.step, len(culprit.commits) > 1
    subject = "one of these, which could not be timed separately," if several else "this commit"
    size = step.change or words(step.verdict)
    caveat = (
        ""
        if step.verdict == "slower"
        else ". That alone is not a slowdown: it built up in small steps"
    )
    lines = [f"  {commit.id} {commit.subject}" for commit in culprit.commits]
    return harmless("\n".join([f"{culprit.benchmark}: {subject} is {size}{caveat}", *lines]))


def _shown(comparison: Comparison) -> list[Compared]:
    shown = (one for one in comparison.benchmarks if one.verdict != "skipped")
    return sorted(shown, key=lambda one: _ORDER.index(one.verdict))


def _row(one: Compared) -> tuple[str, ...]:
    figures = ("-",) * 4
    if one.ratio and one.base_us and one.head_us:
        times = time_text(one.base_us), time_text(one.head_us)
        figures = (*times, f"{one.ratio - 1:+.1%}", one.interval)
    return one.name, words(one.verdict), *figures


def _totals(comparison: Comparison) -> str:
    counts = Counter[str](one.verdict for one in comparison.benchmarks)
    parts = (f"{counts[one]} {words(one)}" for one in (*_ORDER, "skipped") if counts[one])
    return f"{words(comparison.status)} ({', '.join(parts)})"


def _side(side: Side) -> str:
    return f"{side.name} ({side.commit.short})" if side.commit else side.name
