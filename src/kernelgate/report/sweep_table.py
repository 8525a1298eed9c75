"""Lays out a timed matrix as a table with a column for each key, for the terminal and Markdown."""

import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from kernelgate.record import Timing
from kernelgate.report.sweep import Point, Sweep, described, spaced
from kernelgate.text import NOT_RUN, words

_MOST_ROWS, _FEWEST_CURVES = 24, 3


@dataclass(frozen=True)
class SweepTable:
    """Users' text is in `title`, `heads`, `notes` and the first `key_columns` cells of a row."""

    title: str
    heads: list[str]
    key_columns: int
    rows: list[list[str]]
    notes: list[str]
    is_complete: bool


def sweep_table(spec: str | None, sweep: Sweep, every_case: bool = False) -> SweepTable:
    points = [point for curve in sweep.curves.values() for point in curve]
    shown = points if every_case or len(points) <= _MOST_ROWS else _sample(sweep)
    keys, baselines = [*sweep.others, sweep.axis, *sweep.tied], sweep.baselines
    heads = [*keys, "kernel µs", *(f"{name} µs" for name in baselines)]
    heads += [*(f"vs {name}" for name in baselines), f"kernel {sweep.unit}"]
    count = f"{len(points):,} case{'s' * (len(points) != 1)}"
    count = count if shown is points else f"{len(shown)} of {count}"
    rows = [[*(str(one.values[key]) for key in keys), *_figures(sweep, one)] for one in shown]
    title = f"{spec} {sweep.label}: {count}"
    return SweepTable(title, heads, len(keys), rows, list(sweep_notes(sweep)), shown is points)


def median_text(timing: Timing | None) -> str:
    if timing is None or timing.median_us is None:
        return NOT_RUN if timing else "-"
    return f"{'' if timing.settled else '~'}{timing.median_us:.1f}"


def _sample(sweep: Sweep) -> list[Point]:
    """Returns evenly spaced points of evenly spaced curves. The notes count those not timed."""
    timed = ([p for p in curve if p.time_us("candidate")] for curve in sweep.curves.values())
    curves = list(filter(None, timed))
    curves = spaced(curves, max(_MOST_ROWS // max(map(len, curves)), _FEWEST_CURVES))
    return [point for curve in curves for point in spaced(curve, _MOST_ROWS // len(curves))]


def _figures(sweep: Sweep, point: Point) -> list[str]:
    if not (point.benchmark and point.time_us("candidate")):
        return [words(point.status), *"-" * (2 * len(sweep.baselines) + 1)]
    times = [median_text(point.benchmark.timing(n)) for n in ("candidate", *sweep.baselines)]
    ratios = [f"{ratio:.2f}x" if (ratio := point.speedup(n)) else "-" for n in sweep.baselines]
    rate = sweep.rate(point, "candidate")
    return [*times, *ratios, "-" if not rate else f"{rate:.0f}" if rate >= 99.5 else f"{rate:#.3g}"]


def sweep_notes(sweep: Sweep) -> Iterator[str]:
    """Yields what holds for all the cases, whether they have a row or not."""
    for name in sweep.baselines:
        ratios = {point: ratio for point in sweep.points if (ratio := point.speedup(name))}
        if len(ratios) > 1:
            worst, mean = (
                min(ratios, key=ratios.__getitem__),
                statistics.geometric_mean(ratios.values()),
            )
            yield (
                f"vs {name}: from {ratios[worst]:.2f}x ({described(worst.values)}) to "
                f"{max(ratios.values()):.2f}x, geometric mean {mean:.2f}x"
            )
    if left := Counter(words(p.status) for p in sweep.points if not p.time_us("candidate")):
        yield f"not timed: {', '.join(f'{count:,} {status}' for status, count in left.items())}"
